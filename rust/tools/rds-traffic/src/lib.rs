// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! RDS sockets, their tables, and traffic that is verified. It works on any RDS transport.
//!
//! Every protocol is built from the same parts: a [`peer::Peer`] carries messages and RDMA
//! operations, and a [`pattern::Pattern`] makes and checks their contents.

pub mod conform;
pub mod control;
pub mod info;
pub mod memory;
pub mod pattern;
pub mod peer;
pub mod socket;

pub use ib_sys::rds as sys;
