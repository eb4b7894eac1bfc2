// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The two transports that a host may run.

pub mod queues;
pub mod rds_rdma;
pub mod rust_ib;
