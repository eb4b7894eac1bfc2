// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The fields of `rds.h` that Rust touches. Those that C touches are in `rds_shims.h`.
//!
//! Each has a function of its name, in a module named as the core names such a variable. A field
//! that goes, or changes its type, stops the build here. `scripts/compare-kernels` shows the rest.

pub(crate) use os::bindings::{
    rds_message__bindgen_ty_1_rm_atomic_op as AtomicOp,
    rds_message__bindgen_ty_1_rm_data_op as DataOp, rds_message__bindgen_ty_1_rm_rdma_op as RdmaOp,
};

use core::mem::offset_of;
use kernel::ffi::{c_int, c_uint, c_ulong, c_void};
use os::bindings::*;

/// A field `in` another lies in an anonymous struct or union, which bindgen has given that name.
macro_rules! fields {
    ($(
        mod $module:ident: $owner:ty {
            $($field:ident $(in $anonymous:ident)?: $type:ty,)*
            $(; bits $($bit:ident),*)?
            $(; set $($settable:ident),*)?
        }
    )*) => {$(
        pub(crate) mod $module {
            use super::*;
            $(
                /// # Safety
                ///
                /// `of` must point to a live structure.
                #[inline(always)]
                pub(crate) unsafe fn $field(of: *mut $owner) -> *mut $type {
                    // SAFETY: The caller vouches for the structure.
                    unsafe { &raw mut (*of)$(.$anonymous)?.$field }
                }
            )*
            kernel::macros::paste! {
                $($(
                    /// # Safety
                    ///
                    /// `of` must be valid for reads.
                    #[inline(always)]
                    pub(crate) unsafe fn $bit(of: *mut $owner) -> bool {
                        // SAFETY: The caller vouches for the structure.
                        unsafe { <$owner>::[<$bit _raw>](of) != 0 }
                    }
                )*)?
                $($(
                    /// # Safety
                    ///
                    /// `of` must be valid, and nothing else may be writing the word of the bit.
                    #[inline(always)]
                    pub(crate) unsafe fn [<set_ $settable>](of: *mut $owner) {
                        // SAFETY: The caller vouches for the structure.
                        unsafe { <$owner>::[<set_ $settable _raw>](of, 1) }
                    }
                )*)?
            }
        }
    )*};
}

fields! {
    mod conn: rds_connection {
        c_dev_if: c_int,
        c_faddr: in6_addr,
        c_fcong: *mut rds_cong_map,
        c_laddr: in6_addr,
        c_lcong: *mut rds_cong_map,
        c_path: *mut rds_conn_path,
        c_tos: u8,
        c_trans: *mut rds_transport,
        ; set c_loopback
    }
    mod cp: rds_conn_path {
        cp_conn: *mut rds_connection,
        cp_next_rx_seq: u64,
        cp_transport_data: *mut c_void,
        cp_xmit_rm: *mut rds_message,
    }
    mod map: rds_cong_map {
        m_page_addrs: [c_ulong; CONGESTION_PAGES],
    }
    mod hdr: rds_header {
        h_dport: u16,
        h_sequence: u64,
        h_sport: u16,
    }
    mod inc: rds_incoming {
        i_hdr: rds_header,
        i_item: list_head,
        i_refcount: refcount_t,
        i_rx_lat_trace: [u64; RDS_MSG_RX_CMSG as usize + 1],
    }
    mod rm: rds_message {
        atomic in __bindgen_anon_1: AtomicOp,
        data in __bindgen_anon_1: DataOp,
        m_flags: c_ulong,
        m_inc: rds_incoming,
        m_rdma_cookie: u64,
        m_refcount: refcount_t,
        rdma in __bindgen_anon_1: RdmaOp,
    }
    mod data: DataOp {
        op_nents: c_uint,
        op_sg: *mut scatterlist,
    }
    mod ro: RdmaOp {
        op_bytes: c_uint,
        op_nents: c_uint,
        op_rdma_mr: *mut rds_mr,
        op_remote_addr: u64,
        op_rkey: u32,
        op_sg: *mut scatterlist,
        ; bits op_active, op_fence, op_mapped, op_notify, op_recverr, op_silent, op_write
        ; set op_mapped, op_notify
    }
    mod ao: AtomicOp {
        op_m_cswp in __bindgen_anon_1:
            rds_message__bindgen_ty_1_rm_atomic_op__bindgen_ty_1__bindgen_ty_1,
        op_m_fadd in __bindgen_anon_1:
            rds_message__bindgen_ty_1_rm_atomic_op__bindgen_ty_1__bindgen_ty_2,
        op_remote_addr: u64,
        op_rkey: u32,
        op_sg: *mut scatterlist,
        op_type: c_int,
        ; bits op_active, op_mapped, op_recverr, op_silent
        ; set op_mapped, op_notify
    }
}

const CONGESTION_PAGES: usize = (RDS_CONG_MAP_BYTES as usize).div_ceil(kernel::page::PAGE_SIZE);

/// Where a message has its read or write, and its atomic.
pub(crate) const RDMA_OFFSET: usize = offset_of!(rds_message, __bindgen_anon_1.rdma);
pub(crate) const ATOMIC_OFFSET: usize = offset_of!(rds_message, __bindgen_anon_1.atomic);

/// Where the part of a received message starts that the core copies to processes.
pub(crate) const USERCOPY_OFFSET: usize = offset_of!(rds_incoming, i_usercopy);

/// The header of a message that is being sent.
///
/// # Safety
///
/// `message` must be live.
#[inline(always)]
pub(crate) unsafe fn header_of(message: *mut rds_message) -> *mut rds_header {
    // SAFETY: The caller vouches for the message.
    unsafe { inc::i_hdr(rm::m_inc(message)) }
}
