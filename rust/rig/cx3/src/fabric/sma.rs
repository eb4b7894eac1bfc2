// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The subnet management agent, the same for switches, passive hosts and modelled adapters.

use super::mad::{method, Block, Mad, PortInfo, Status};
use super::port::{count_violation, LinkRequest};
use super::{Fabric, PortId};
use crate::layout::{overlay, Field, FromZeros, U64};

#[derive(Clone, Copy, enumn::N)]
#[repr(u16)]
pub enum Attribute {
    NodeDescription = 0x10,
    NodeInfo = 0x11,
    SwitchInfo = 0x12,
    GuidInfo = 0x14,
    PortInfo = 0x15,
    PartitionTable = 0x16,
    LaneMapping = 0x17,
    LaneArbitration = 0x18,
    LinearTable = 0x19,
    MulticastTable = 0x1b,
    /// Mellanox's own, which tells of the FDR10 speed.
    ExtendedPortInfo = 0xff90,
}

const PORT: Field = Field::bits(7, 0);
const MAPPING_INPUT_PORT: Field = Field::bits(15, 8);
const ARBITRATION_BLOCK: Field = Field::bits(31, 16);
const LOW_PRIORITY_BLOCK: u32 = 1;
const HIGH_PRIORITY_BLOCK: u32 = 3;

/// From this protection level on, a Get with the wrong M_Key reads the key as zero.
const HIDES_KEY: u32 = 1;
/// From this one on, it gets no answer.
const IGNORES_GET: u32 = 2;

impl Fabric {
    /// Serves a Get or a Set. One that fails the M_Key check has no outcome at all.
    pub(super) fn serve_subnet(
        &mut self,
        arrival: PortId,
        request: &Mad,
        check_key: bool,
    ) -> Option<Result<Block, Status>> {
        let end_port = self.end_port(arrival);
        let guard = &mut self[end_port].info;
        let stranger = check_key && guard.m_key != 0 && guard.m_key != request.m_key;
        let protection = PortInfo::PROTECTION.get(guard.protection_and_lmc);
        if stranger && (request.method == method::SET || protection >= IGNORES_GET) {
            count_violation(&mut guard.m_key_violations);
            return None;
        }
        Some(self.serve_attribute(arrival, request, stranger && protection >= HIDES_KEY))
    }

    fn serve_attribute(
        &mut self,
        arrival: PortId,
        request: &Mad,
        hide_key: bool,
    ) -> Result<Block, Status> {
        let attribute =
            Attribute::n(request.attribute.get()).ok_or(Status::UnsupportedAttribute)?;
        let is_get = request.method == method::GET;
        let end_port = self.end_port(arrival);
        let node = &mut self.nodes[arrival.node];
        match (attribute, &mut node.switch) {
            (Attribute::NodeDescription, _) if is_get => Ok(node.description),
            (Attribute::NodeInfo, _) if is_get => Ok(overlay(&node.info(arrival.number))),
            (Attribute::SwitchInfo, Some(switch)) => switch.serve_info(request),
            (Attribute::LinearTable, Some(switch)) => switch.serve_linear_table(request),
            (Attribute::MulticastTable, Some(switch)) => {
                switch.serve_multicast_table(request, node.record.ports)
            }
            (Attribute::GuidInfo, _) => self.serve_guids(end_port, request),
            (Attribute::PartitionTable, _) => self.serve_pkey_table(arrival, request),
            (Attribute::PortInfo, _) => self.serve_port_info(arrival, request, hide_key),
            (Attribute::LaneMapping | Attribute::LaneArbitration, _) => {
                self.serve_vl_table(arrival, attribute, request)
            }
            // All zeroes: no port offers that speed.
            (Attribute::ExtendedPortInfo, _) if is_get => self
                .selected_port(arrival, PORT.byte(request.modifier))
                .map(|_| Block::new_zeroed()),
            _ => Err(Status::UnsupportedAttribute),
        }
    }

    fn serve_port_info(
        &mut self,
        arrival: PortId,
        request: &Mad,
        hide_key: bool,
    ) -> Result<Block, Status> {
        let port = self.selected_port(arrival, PORT.byte(request.modifier))?;
        if let Some(new) = request.new_value() {
            let is_end_port = port == self.end_port(port);
            match self[port].configure(&new, is_end_port)? {
                LinkRequest::None => {}
                LinkRequest::Advance(state) => self.set_port_state(port, state),
                LinkRequest::Retrain => self.retrain(port),
            }
        }
        let mut info = self[port].report(arrival.number);
        if hide_key {
            info.m_key = U64::ZERO;
        }
        Ok(overlay(&info))
    }

    fn serve_guids(&mut self, port: PortId, request: &Mad) -> Result<Block, Status> {
        if request.modifier != 0 {
            return Err(Status::InvalidValue);
        }
        let guids = &mut self[port].guids;
        let burnt_in = guids[0];
        *guids = request.new_value().unwrap_or(*guids);
        guids[0] = burnt_in;
        Ok(overlay(guids))
    }

    fn serve_vl_table(
        &mut self,
        arrival: PortId,
        attribute: Attribute,
        request: &Mad,
    ) -> Result<Block, Status> {
        let is_switch = self.nodes[arrival.node].switch.is_some();
        let port = if is_switch {
            self.selected_port(arrival, PORT.byte(request.modifier))?
        } else {
            arrival
        };
        let selector = match (attribute, ARBITRATION_BLOCK.get(request.modifier)) {
            (Attribute::LaneMapping, _) if is_switch => MAPPING_INPUT_PORT.get(request.modifier),
            (Attribute::LaneMapping, _) => 0,
            (_, block @ (LOW_PRIORITY_BLOCK | HIGH_PRIORITY_BLOCK)) => block,
            _ => return Err(Status::InvalidValue),
        };
        let table = self[port]
            .vl_tables
            .entry((attribute as u16, selector))
            .or_insert_with(Block::new_zeroed);
        *table = request.new_value().unwrap_or(*table);
        Ok(*table)
    }
}
