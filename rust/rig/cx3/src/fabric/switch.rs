// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A switch's forwarding tables, which start empty, and its buffer for management packets.

use std::collections::HashMap;

use super::mad::{Block, Mad, Status, SwitchInfo};
use super::port::EXTERNAL_PORT_PKEYS;
use crate::agenda::Time;
use crate::layout::{overlay, Field, FromZeros, U16};
use crate::packet::{Lid, FIRST_MULTICAST_LID};

/// How many subnet management packets a switch holds in strict mode.
pub const SMP_BUFFER: usize = 8;

const NO_PATH: u8 = 0xff;
const LIDS_PER_BLOCK: u32 = 64;
const MULTICAST_CAPACITY: u16 = 1024;
const GROUPS_PER_BLOCK: u32 = 32;
const PORTS_PER_MASK: u8 = 16;
const MULTICAST_BLOCK: Field = Field::bits(8, 0);
const MULTICAST_POSITION: Field = Field::bits(31, 28);

type PortMasks = [U16; GROUPS_PER_BLOCK as usize];

pub struct Switch {
    info: SwitchInfo,
    linear: HashMap<u32, Block>,
    /// By block, and by which sixteen ports the masks stand for.
    multicast: HashMap<(u32, u8), PortMasks>,
    pub buffered_smps: usize,
    pub busy_until: Time,
}

impl Default for Switch {
    fn default() -> Self {
        let mut info = SwitchInfo::new_zeroed();
        info.linear_capacity.set(FIRST_MULTICAST_LID);
        info.multicast_capacity.set(MULTICAST_CAPACITY);
        info.enforcement_capacity.set(EXTERNAL_PORT_PKEYS as u16);
        SwitchInfo::INBOUND_ENFORCEMENT.set_in_byte(&mut info.capabilities, true);
        SwitchInfo::OUTBOUND_ENFORCEMENT.set_in_byte(&mut info.capabilities, true);
        Self {
            info,
            linear: HashMap::new(),
            multicast: HashMap::new(),
            buffered_smps: 0,
            busy_until: Time::ZERO,
        }
    }
}

impl Switch {
    pub fn note_port_state_change(&mut self) {
        SwitchInfo::PORT_STATE_CHANGE.set_in_byte(&mut self.info.lifetime_and_change, true);
    }

    pub fn unicast_port(&self, lid: Lid) -> Option<u8> {
        let block = self.linear.get(&(u32::from(lid) / LIDS_PER_BLOCK))?;
        let port = block[usize::from(lid) % block.len()];
        (lid <= self.info.linear_top.get() && port != NO_PATH).then_some(port)
    }

    pub fn multicasts_to(&self, lid: Lid, port: u8) -> bool {
        let group = u32::from(lid - FIRST_MULTICAST_LID);
        let masks = self
            .multicast
            .get(&(group / GROUPS_PER_BLOCK, port / PORTS_PER_MASK));
        masks.is_some_and(|masks| {
            (masks[(group % GROUPS_PER_BLOCK) as usize].get() >> (port % PORTS_PER_MASK)) & 1 != 0
        })
    }

    pub fn serve_info(&mut self, request: &Mad) -> Result<Block, Status> {
        if let Some(new) = request.new_value::<SwitchInfo>() {
            if new.linear_top >= self.info.linear_capacity {
                return Err(Status::InvalidValue);
            }
            self.info.linear_top = new.linear_top;
            self.info.default_ports = new.default_ports;
            let own = &mut self.info.lifetime_and_change;
            SwitchInfo::LIFETIME
                .set_in_byte(own, SwitchInfo::LIFETIME.get(new.lifetime_and_change));
            // Writing a one acknowledges the change.
            if SwitchInfo::PORT_STATE_CHANGE.is_set(new.lifetime_and_change) {
                SwitchInfo::PORT_STATE_CHANGE.set_in_byte(own, false);
            }
        }
        Ok(overlay(&self.info))
    }

    pub fn serve_linear_table(&mut self, request: &Mad) -> Result<Block, Status> {
        let index = request.modifier.get();
        if index >= u32::from(FIRST_MULTICAST_LID) / LIDS_PER_BLOCK {
            return Err(Status::InvalidValue);
        }
        let block = self
            .linear
            .entry(index)
            .or_insert([NO_PATH; LIDS_PER_BLOCK as usize]);
        *block = request.new_value().unwrap_or(*block);
        Ok(*block)
    }

    pub fn serve_multicast_table(&mut self, request: &Mad, ports: u8) -> Result<Block, Status> {
        let index = MULTICAST_BLOCK.get(request.modifier);
        let position = MULTICAST_POSITION.byte(request.modifier);
        if index >= u32::from(MULTICAST_CAPACITY) / GROUPS_PER_BLOCK
            || position > ports / PORTS_PER_MASK
        {
            return Err(Status::InvalidValue);
        }
        let masks = self
            .multicast
            .entry((index, position))
            .or_insert_with(PortMasks::new_zeroed);
        *masks = request.new_value().unwrap_or(*masks);
        Ok(overlay(masks))
    }
}
