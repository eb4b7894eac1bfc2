// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Models of what the transport stands on. Each rule names its place in the source of Linux 7.3.

pub mod calls;
pub mod cm;
pub mod fabric;
pub mod machine;
pub mod message;
pub mod qp;
pub mod rds_ko;
