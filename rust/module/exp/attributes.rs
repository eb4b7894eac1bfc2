// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A device's attributes, between the kernel's structs and the user ABI's.

use kernel::prelude::*;
use proto::exp::{
    abi::{self, BaseAttributes, Command, DeviceAttributes},
    capabilities::{self, CoreCapabilities},
};
use rdma::{
    device::{Device, DeviceAttr},
    exp::{self, ExpDeviceAttr},
    mlx4::Mlx4,
};

// The Rust side of the user ABI must agree with the header.
static_assert!(size_of::<abi::Query>() == exp::QUERY_SIZE);
static_assert!(size_of::<abi::SizeReceive>() == exp::SIZE_RECV_SIZE);
static_assert!(abi::Query::NUMBER == kernel::ioctl::_IOWR::<abi::Query>(0x1b, 0xa0));

pub(super) fn of(device: &Device, mlx4: &Mlx4<'_>) -> DeviceAttributes {
    let caps = mlx4.core_caps();
    let core = CoreCapabilities {
        max_rq_sg: caps.max_rq_sg,
        doorbell_pages: caps.num_uars,
        reserved_pages: caps.reserved_uars,
    };
    capabilities::describe(base(device.attributes()), core)
}

#[expect(clippy::as_underscore, reason = "the counts are signed in some series")]
fn base(raw: &DeviceAttr) -> BaseAttributes {
    macro_rules! with_copies_of {
        ($($field:ident)*) => {
            BaseAttributes {
                sys_image_guid: u64::from_be(raw.sys_image_guid),
                max_pkeys: raw.max_pkeys.into(),
                local_ca_ack_delay: raw.local_ca_ack_delay.into(),
                $($field: raw.$field as _,)*
            }
        };
    }
    with_copies_of! {
        fw_ver max_mr_size page_size_cap device_cap_flags timestamp_mask hca_core_clock
        vendor_id vendor_part_id hw_ver max_qp max_qp_wr max_send_sge max_recv_sge max_sge_rd
        max_cq max_cqe max_mr max_pd max_qp_rd_atom max_res_rd_atom max_qp_init_rd_atom
        atomic_cap masked_atomic_cap max_mcast_grp max_mcast_qp_attach
        max_total_mcast_qp_attach max_ah max_srq max_srq_wr max_srq_sge
        max_fast_reg_page_list_len max_mw
    }
}

/// All but the base.
pub(super) fn for_kernel(all: &DeviceAttributes) -> ExpDeviceAttr {
    let mut answer = ExpDeviceAttr {
        exp_comp_mask: all.exp_comp_mask,
        device_cap_flags2: all.device_cap_flags2,
        inline_recv_sz: all.inline_recv_sz,
        atomic_arg_sizes: all.atomic_arg_sizes,
        max_fa_bit_boudary: all.max_fa_bit_boudary,
        log_max_atomic_inline_arg: all.log_max_atomic_inline_arg,
        max_device_ctx: all.max_device_ctx,
        ..Default::default()
    };
    let (to, from) = (&mut answer.masked_atomic_caps, all.masked_atomic_caps);
    to.max_fa_bit_boudary = from.max_fa_bit_boudary;
    to.log_max_atomic_inline_arg = from.log_max_atomic_inline_arg;
    to.masked_log_atomic_arg_sizes = from.masked_log_atomic_arg_sizes;
    to.masked_log_atomic_arg_sizes_network_endianness =
        from.masked_log_atomic_arg_sizes_network_endianness;
    answer
}
