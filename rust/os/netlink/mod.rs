// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Generic netlink families with commands, which `kernel::net::netlink` lacks.
//!
//! C header: [`include/net/genetlink.h`](srctree/include/net/genetlink.h)

mod family;
mod message;

pub use family::{Family, Handler, Kind, Operation, Type};
pub use message::{Attributes, Dump, Request};
