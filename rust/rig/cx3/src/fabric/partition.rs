// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! P_Key tables, and the checks that end ports and switches make against them.

use super::mad::{Block, Mad, PortInfo, Status};
use super::port::{count_violation, Port};
use super::{Fabric, PortId};
use crate::layout::{overlay, Field, U16};
use crate::packet::{Packet, DEFAULT_PKEY};

const FULL_MEMBER: u16 = 1 << 15;
const PKEYS_PER_BLOCK: usize = size_of::<Block>() / size_of::<U16>();
const TABLE_PORT: Field = Field::bits(31, 16);
const TABLE_BLOCK: Field = Field::bits(15, 0);

/// Partition 0 is invalid, and marks an unused entry.
fn same_partition(entry: u16, pkey: u16) -> bool {
    entry & !FULL_MEMBER != 0 && (entry ^ pkey) & !FULL_MEMBER == 0
}

impl Port {
    fn entries(&self) -> impl Iterator<Item = u16> + '_ {
        self.pkeys.iter().map(|entry| entry.get())
    }

    /// Whether the partition at `index` may talk to a sender that holds `pkey`.
    pub fn admits(&self, index: usize, pkey: u16) -> bool {
        let entry = self.pkeys.get(index).map_or(0, |entry| entry.get());
        same_partition(entry, pkey) && (entry | pkey) & FULL_MEMBER != 0
    }

    pub fn index_admitting(&self, pkey: u16) -> Option<usize> {
        (0..self.pkey_capacity).find(|&index| self.admits(index, pkey))
    }

    /// The port's key for the default partition, if it is a member.
    pub(super) fn default_pkey(&self) -> Option<u16> {
        self.entries()
            .filter(|&entry| same_partition(entry, DEFAULT_PKEY))
            .max()
    }

    /// A switch port's table stands for the node at the far end, which may not claim more than it.
    fn lets_in(&self, pkey: u16) -> bool {
        !PortInfo::ENFORCE_INBOUND.is_set(self.info.vls_and_enforcement)
            || self
                .entries()
                .any(|entry| same_partition(entry, pkey) && entry >= pkey)
    }

    fn lets_out(&self, pkey: u16) -> bool {
        !PortInfo::ENFORCE_OUTBOUND.is_set(self.info.vls_and_enforcement)
            || self.index_admitting(pkey).is_some()
    }
}

impl Fabric {
    pub(super) fn serve_pkey_table(
        &mut self,
        arrival: PortId,
        request: &Mad,
    ) -> Result<Block, Status> {
        let port = if self.nodes[arrival.node].switch.is_some() {
            let number = u8::try_from(TABLE_PORT.get(request.modifier));
            self.selected_port(arrival, number.map_err(|_| Status::InvalidValue)?)?
        } else {
            arrival
        };
        let port = &mut self[port];
        let block = port.pkeys[..port.pkey_capacity]
            .chunks_mut(PKEYS_PER_BLOCK)
            .nth(TABLE_BLOCK.get(request.modifier) as usize)
            .ok_or(Status::InvalidValue)?;
        if let Some(new) = request.new_value::<[U16; PKEYS_PER_BLOCK]>() {
            block.copy_from_slice(&new[..block.len()]);
        }
        Ok(overlay(block))
    }

    /// Whether inbound enforcement at `port` discards the packet, which is then counted.
    pub(super) fn stops_inbound(&mut self, port: PortId, packet: &Packet) -> bool {
        let stops = !packet.route.management && !self[port].lets_in(packet.pkey);
        self[port].counters.receive_constraint_errors += u64::from(stops);
        self.nodes[port.node].counters.packets_constrained += u64::from(stops);
        stops
    }

    /// Whether outbound enforcement at `port` discards the packet, which is then counted.
    pub(super) fn stops_outbound(&mut self, port: PortId, packet: &Packet) -> bool {
        let stops = !packet.route.management && !self[port].lets_out(packet.pkey);
        self[port].counters.transmit_constraint_errors += u64::from(stops);
        self.nodes[port.node].counters.packets_constrained += u64::from(stops);
        stops
    }

    /// The key with which an agent answers `request`. None means a violation, which is counted.
    pub(super) fn answering_pkey(&mut self, arrival: PortId, request: &Packet) -> Option<u16> {
        if request.route.management {
            return Some(DEFAULT_PKEY);
        }
        let end_port = self.end_port(arrival);
        let port = &mut self[end_port];
        let index = port.index_admitting(request.pkey);
        if index.is_none() {
            count_violation(&mut port.info.pkey_violations);
        }
        index.map(|index| port.pkeys[index].get())
    }
}
