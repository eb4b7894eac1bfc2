// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What a port counts.

use crate::packet::Packet;

#[derive(Default)]
pub struct Volume {
    pub(super) words: u64,
    pub(super) packets: u64,
}

impl Volume {
    pub fn add(&mut self, packet: &Packet) {
        self.words += packet.words();
        self.packets += 1;
    }
}

#[derive(Default)]
pub struct PortCounters {
    pub symbol_errors: u64,
    pub link_downed: u64,
    pub receive_errors: u64,
    pub relay_errors: u64,
    pub transmit_discards: u64,
    pub transmit_constraint_errors: u64,
    pub receive_constraint_errors: u64,
    pub management_dropped: u64,
    pub transmitted: Volume,
    pub received: Volume,
}
