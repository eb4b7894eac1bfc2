// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The functions of `mlx4exp.h` and `verbs_exp.h` in `include/infiniband`, which have their
//! contract.
//!
//! An inline message is written over its own receive WQE, and a bit in the CQE says so. rdma-core
//! ignores that bit, and cannot post masked atomics. So the library takes over a context's verbs,
//! and polls and posts on rdma-core's own queues, under rdma-core's locks.

mod atomics;
mod barrier;
mod batches;
mod calls;
mod completions;
mod context;
mod errno;
mod lock;
pub mod loopback;
mod mr_cache;
mod mrs;
mod objects;
mod ofed;
mod owned;
mod polling;
mod probe;
mod provider;
mod queue_pairs;
mod receives;
mod scatter;
mod table;
mod uverbs;
#[allow(
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    nonstandard_style
)]
mod verbs {
    include!(concat!(env!("OUT_DIR"), "/verbs.rs"));
}
