// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The state machines of `proto`, joined to the models as `rust/module/rds` joins them to the kernel.

mod callbacks;
mod connect;
mod link;
mod peer;
mod steering;

pub use peer::{Bug, Peer, PEER_TIMEOUT};
