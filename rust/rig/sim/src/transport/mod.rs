// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The two transports that a host may run.

pub mod rds_rdma;
pub mod rq;
pub mod rust_ib;
pub mod sq;
