// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A packet on its way.

use super::PortId;
use crate::packet::Packet;

/// A packet and the port it is about to enter.
pub struct Transit {
    pub(super) port: PortId,
    pub(super) packet: Packet,
    pub(super) hops: u8,
}
