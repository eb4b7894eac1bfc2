// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! KUnit suites, built into the module by `make RUST_IB_KUNIT=y`.
//!
//! `events.rs` is built into the `rdma` crate.

mod adapter;
#[path = "../../rust/rdma/example.rs"]
mod example;
mod exp;
mod mad;
mod os;
#[cfg(CONFIG_RUST_IB_RDS)]
mod payload;
mod queues;
mod verbs;
#[cfg(CONFIG_RUST_IB_RDS)]
mod wire;
