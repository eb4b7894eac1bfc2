// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Raw bindings to the verbs, the RDMA connection manager and the RDS core.
//!
//! Only the wrapper crates use them. The few types that `kernel::bindings` has too are distinct
//! here, and pointers to them are cast at the boundary.

#![allow(
    clippy::all,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unknown_lints,
    unnecessary_transmutes,
    unsafe_op_in_unsafe_fn
)]

include!(env!("RUST_IB_BINDINGS"));
