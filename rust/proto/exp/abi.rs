// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The structs and constants of `include/uapi/rdma/mlx4_exp_abi.h`, under its field names.

use crate::mad::ioctl::read_write;
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

/// The device node, below `/dev`.
pub const NODE: &core::ffi::CStr = c"infiniband/mlx4_exp";
/// The room for a device's name and its terminating zero.
pub const NAME_SIZE: usize = 64;

/// The flag of a [`SizeReceive`] for a QP that has no receive queue of its own.
pub const SIZE_NO_RQ: u32 = 1 << 0;

/// The bits of [`DeviceAttributes::exp_comp_mask`] that can be set.
pub mod valid {
    /// `base.timestamp_mask`.
    pub const TIMESTAMP_MASK: u32 = 1 << 1;
    /// `base.hca_core_clock`.
    pub const CORE_CLOCK: u32 = 1 << 2;
    /// `device_cap_flags2`.
    pub const CAP_FLAGS2: u32 = 1 << 3;
    /// `inline_recv_sz`.
    pub const INLINE_RECV_SZ: u32 = 1 << 6;
    /// `atomic_arg_sizes` and the two fields after it.
    pub const EXT_ATOMIC_ARGS: u32 = 1 << 8;
    /// `max_device_ctx`.
    pub const MAX_DEVICE_CTX: u32 = 1 << 15;
    /// `masked_atomic_caps`.
    pub const EXT_MASKED_ATOMICS: u32 = 1 << 19;
}

/// The one bit of [`DeviceAttributes::device_cap_flags2`] that can be set.
pub const CAP_EXT_ATOMICS: u64 = 1 << 4;

/// Is shown the fields of a struct, in order.
pub trait Visitor {
    /// A number.
    fn number(&mut self, name: &'static str, value: u64);
    /// A struct within the struct.
    fn group(&mut self, name: &'static str, fields: &dyn Fn(&mut Self));
}

trait Field {
    fn show(&self, name: &'static str, visitor: &mut impl Visitor);
}

impl Field for u32 {
    fn show(&self, name: &'static str, visitor: &mut impl Visitor) {
        visitor.number(name, u64::from(*self));
    }
}

impl Field for u64 {
    fn show(&self, name: &'static str, visitor: &mut impl Visitor) {
        visitor.number(name, *self);
    }
}

/// Reserved words.
impl<const N: usize> Field for [u32; N] {
    fn show(&self, _: &'static str, _: &mut impl Visitor) {}
}

macro_rules! attributes {
    ($(#[$doc:meta])* $name:ident: $size:literal bytes { $($field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        pub struct $name {
            $(#[doc = "See the C header."] pub $field: $type,)*
        }

        const _: () = assert!(size_of::<$name>() == $size);

        impl $name {
            /// Shows `visitor` each field.
            pub fn visit(&self, visitor: &mut impl Visitor) {
                $(self.$field.show(stringify!($field), visitor);)*
            }
        }

        impl Field for $name {
            fn show(&self, name: &'static str, visitor: &mut impl Visitor) {
                visitor.group(name, &|visitor| self.visit(visitor));
            }
        }
    };
}

attributes! {
    /// `struct mlx4_exp_base_attr`.
    BaseAttributes: 168 bytes {
        fw_ver: u64,
        sys_image_guid: u64,
        max_mr_size: u64,
        page_size_cap: u64,
        device_cap_flags: u64,
        timestamp_mask: u64,
        hca_core_clock: u64,
        vendor_id: u32,
        vendor_part_id: u32,
        hw_ver: u32,
        max_qp: u32,
        max_qp_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_sge_rd: u32,
        max_cq: u32,
        max_cqe: u32,
        max_mr: u32,
        max_pd: u32,
        max_qp_rd_atom: u32,
        max_res_rd_atom: u32,
        max_qp_init_rd_atom: u32,
        atomic_cap: u32,
        masked_atomic_cap: u32,
        max_mcast_grp: u32,
        max_mcast_qp_attach: u32,
        max_total_mcast_qp_attach: u32,
        max_ah: u32,
        max_srq: u32,
        max_srq_wr: u32,
        max_srq_sge: u32,
        max_fast_reg_page_list_len: u32,
        max_pkeys: u32,
        local_ca_ack_delay: u32,
        max_mw: u32,
    }
}

attributes! {
    /// `struct ib_exp_masked_atomic_caps`.
    MaskedAtomics: 24 bytes {
        max_fa_bit_boudary: u32,
        log_max_atomic_inline_arg: u32,
        masked_log_atomic_arg_sizes: u64,
        masked_log_atomic_arg_sizes_network_endianness: u64,
    }
}

attributes! {
    /// `struct mlx4_exp_device_attr`.
    DeviceAttributes: 296 bytes {
        base: BaseAttributes,
        exp_comp_mask: u32,
        inline_recv_sz: u32,
        device_cap_flags2: u64,
        atomic_arg_sizes: u64,
        max_fa_bit_boudary: u32,
        log_max_atomic_inline_arg: u32,
        masked_atomic_caps: MaskedAtomics,
        max_device_ctx: u32,
        reserved: [u32; 17],
    }
}

/// A device's name, ended by a zero.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Name([u8; NAME_SIZE]);

impl Name {
    /// Returns `None` if `name` is too long or holds a zero.
    pub fn new(name: &[u8]) -> Option<Self> {
        let mut this = Self([0; NAME_SIZE]);
        this.0.get_mut(..name.len())?.copy_from_slice(name);
        (this.bytes()? == name).then_some(this)
    }

    /// Returns `None` if it has no end.
    pub fn bytes(&self) -> Option<&[u8]> {
        let name = core::ffi::CStr::from_bytes_until_nul(&self.0).ok()?;
        Some(name.to_bytes())
    }
}

/// The argument of an ioctl, which the kernel reads and writes.
pub trait Command: zerocopy::FromBytes + zerocopy::IntoBytes + zerocopy::Immutable {
    /// The ioctl's number.
    const NUMBER: u32;
}

/// `struct mlx4_exp_query`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Query {
    /// In.
    pub device: Name,
    /// Out.
    pub attr: DeviceAttributes,
}

impl Command for Query {
    const NUMBER: u32 = read_write::<Self>(0xa0);
}

/// `struct mlx4_exp_size_recv`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SizeReceive {
    /// In.
    pub device: Name,
    /// [`SIZE_NO_RQ`], or 0.
    pub flags: u32,
    /// In and out.
    pub max_recv_sge: u32,
    /// In and out.
    pub max_inl_recv: u32,
    /// Must be 0.
    pub reserved: u32,
}

impl Command for SizeReceive {
    const NUMBER: u32 = read_write::<Self>(0xa1);
}
