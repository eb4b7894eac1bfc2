// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Safe wrappers for the verbs, the RDMA connection manager and the MAD core.
//!
//! A connection is made in these steps:
//!
//! 1. A [`device::Client`] is lent each adapter, and makes a [`pd::ProtectionDomain`] on it.
//! 2. A [`cm::Id`] resolves a route, or a [`cm::Listener`] gets a request.
//! 3. [`qp::QueuePair::create`] makes the queues, and the id's handler connects them. Each
//!    half gets its buffers once it is known what the peer wants.
//! 4. A [`cq::Poller`] handles completions, and an [`mr::Registrar`] lets the peer reach memory.
//!
//! Each object holds what it was made from, so dropping them in any order destroys them in a
//! valid one. Unless a function says otherwise it may sleep, and so may a type's `Drop`.
//!
//! # Examples
//!
//! This is `example.rs`, which the KUnit suite `rust_ib_verbs` compiles and runs.
//!
//! ```ignore
#![doc = include_str!("example.rs")]
//! ```

#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::unreachable,
    clippy::unwrap_used
)]

pub mod changes;
pub mod cm;
pub mod cq;
pub mod device;
mod dma;
pub mod event;
pub mod exp;
pub mod gid;
pub mod mad;
pub mod mlx4;
pub mod mr;
pub mod pd;
pub mod port;
pub mod qp;
mod trace;

pub use dma::{ChunkSize, Growth};

/// What `pr_err!` starts with. `module!` defines it only for its own crate.
const __LOG_PREFIX: &[u8] = b"rust_ib\0";

#[cfg(RUST_IB_KUNIT)]
extern crate self as rdma;

/// It stands in for a driver, which takes `unsafe`, and so cannot be with the module's suites.
#[cfg(RUST_IB_KUNIT)]
#[path = "../../kunit/suites/events.rs"]
mod suite;
