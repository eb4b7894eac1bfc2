// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! RDS over a reliable connection, as `rds_rdma` speaks it.
//!
//! A connection starts with an exchange of [`connect`] data. After that each SEND is one frame.
//! A frame holds records, each a [`header::Header`] and a fragment of one message. How many, and
//! how long, is a matter of the connection's [`Framing`].
//!
//! Five state machines make all of the transport's decisions:
//!
//! - [`connector::Connector`] takes CM events and says which CM call comes next.
//! - [`remote::Remote`] follows the peer's address from host to host.
//! - [`failover::Failover`] moves the connection from one pair of ports to another.
//! - [`sender::Sender`] turns messages and acknowledgements into work requests.
//! - [`receiver::Receiver`] turns completions into messages.
//!
//! They see a queue pair through the traits of [`queue`], and `rds.ko` through those of
//! [`connection`]. Time reaches them as a call of `tick` each second, and failover as an argument.
//! The module implements the traits with the kernel's objects, and the simulator with models.

pub mod ack;
pub mod congestion;
pub mod connect;
pub mod connection;
pub mod connector;
pub mod counters;
pub mod credit;
pub mod failover;
mod framing;
pub mod header;
pub mod history;
pub mod holding;
pub mod idle;
pub mod inbox;
pub mod keys;
pub mod liveness;
pub mod netlink;
pub mod note;
pub mod operations;
pub mod pacing;
pub mod queue;
pub mod quota;
pub mod reassembly;
pub mod receiver;
pub mod remote;
pub mod reset;
pub mod sender;
pub mod service_level;
pub mod sizing;
pub mod supply;

pub use framing::{
    Frame, Framing, CONGESTION_MAP_SIZE, FRAGMENT_SIZE, FRAME_SIZE, MAX_MESSAGE_SIZE,
    MAX_RECEIVE_SIZE,
};
