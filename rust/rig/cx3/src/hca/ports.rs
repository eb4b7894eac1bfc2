// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The commands that reach the adapter's ports and management agents, which the fabric keeps.

use super::capabilities::PortCapabilities;
use super::chip::Chip;
use super::command::CommandRegister;
use super::error::{CommandResult, Status};
use crate::fabric::burst::Trap;
use crate::fabric::mad::{method, Mad, PortInfo};
use crate::fabric::port::{State, EIGHT_VLS, MTU_4096};
use crate::fabric::{Fabric, PortId};
use crate::layout::{layout, Field, FromZeros, U16, U32};

const PORT: Field = Field::bits(7, 0);
const GUID_PORT: Field = Field::bits(15, 8);
const IGNORE_M_KEY: u8 = 1;

const RESET_QKEY_VIOLATIONS: Field = Field::bit(0);
const LANES: Field = Field::bits(7, 4);
const MTU: Field = Field::bits(15, 12);
const CHANGE_PKEY_TABLE_SIZE: Field = Field::bit(20);
const CHANGE_VLS: Field = Field::bit(21);
const CHANGE_MTU: Field = Field::bit(22);

layout! {
    /// The mailbox of SET_PORT.
    struct PortSettings: 8 bytes {
        flags: U32,
        capabilities: U32,
    }
}

layout! {
    struct PortGuid: 0x20 bytes {
        _00: [u8; 0x14],
        high: U32,
        _18: U32,
        low: U32,
    }
}

impl Chip {
    fn port(&self, fabric: &Fabric, number: u8) -> CommandResult<PortId> {
        fabric
            .physical_port(self.node, number)
            .ok_or_else(|| Status::BadParameter.because("there is no such port"))
    }

    pub(super) fn query_port(&self, fabric: &Fabric, command: &CommandRegister) -> CommandResult {
        let port = self.port(fabric, PORT.byte(command.modifier))?;
        command.reply(
            &self.memory.dma,
            &PortCapabilities::new(fabric[port].state != State::Down),
        )
    }

    pub(super) fn query_port_guid(
        &self,
        fabric: &Fabric,
        command: &CommandRegister,
    ) -> CommandResult {
        let guid = fabric[self.port(fabric, GUID_PORT.byte(command.modifier))?].guid();
        let (high, low) = ((guid >> u32::BITS) as u32, guid as u32);
        command.reply(
            &self.memory.dma,
            &PortGuid {
                high: high.into(),
                low: low.into(),
                ..PortGuid::new_zeroed()
            },
        )
    }

    pub(super) fn open_port(
        &self,
        fabric: &mut Fabric,
        command: &CommandRegister,
        opened: bool,
    ) -> CommandResult {
        fabric.set_opened(self.port(fabric, PORT.byte(command.modifier))?, opened);
        Ok(())
    }

    pub(super) fn set_port(&self, fabric: &mut Fabric, command: &CommandRegister) -> CommandResult {
        let port = self.port(fabric, PORT.byte(command.modifier))?;
        let PortSettings {
            flags,
            capabilities,
        } = command.inbox(&self.memory.dma)?;
        let mtu = CHANGE_MTU.is_set(flags).then(|| MTU.byte(flags));
        // PortInfo encodes 1, 2, 4 and 8 VLs as 1 to 4.
        let vls = CHANGE_VLS
            .is_set(flags)
            .then(|| (u32::BITS - LANES.get(flags).leading_zeros()) as u8);
        let possible = mtu.is_none_or(|mtu| (1..=MTU_4096).contains(&mtu))
            && vls.is_none_or(|vls| (1..=EIGHT_VLS).contains(&vls))
            && !CHANGE_PKEY_TABLE_SIZE.is_set(flags);
        Status::BadParameter.when(!possible, "the port cannot be set up that way")?;

        let info = &mut fabric[port].info;
        info.mtu_capacity = mtu.unwrap_or(info.mtu_capacity);
        if let Some(vls) = vls {
            PortInfo::VL_CAPACITY.set_in_byte(&mut info.vl_capacity, vls);
        }
        if RESET_QKEY_VIOLATIONS.is_set(flags) {
            info.qkey_violations = U16::ZERO;
        }
        if std::mem::replace(&mut info.capabilities, capabilities) != capabilities {
            fabric.raise_trap(port, Trap::Capabilities);
        }
        Ok(())
    }

    pub(super) fn set_description(
        &self,
        fabric: &mut Fabric,
        command: &CommandRegister,
    ) -> CommandResult {
        fabric.nodes[self.node].description = command.inbox(&self.memory.dma)?;
        for number in 1..=fabric.nodes[self.node].record.ports {
            fabric.raise_trap(
                PortId {
                    node: self.node,
                    number,
                },
                Trap::Description,
            );
        }
        Ok(())
    }

    /// MAD_IFC: the driver's own queries, and those that it passes on from the subnet.
    pub(super) fn serve_mad(
        &self,
        fabric: &mut Fabric,
        command: &CommandRegister,
    ) -> CommandResult {
        let port = self.port(fabric, PORT.byte(command.modifier))?;
        let request: Mad = command.inbox(&self.memory.dma)?;
        let response = match fabric.serve(port, &request, command.variant() & IGNORE_M_KEY == 0) {
            Some(response) => response,
            None if request.method == method::TRAP_REPRESS => request,
            None => return Err(Status::BadPacket.because("the agent drops this datagram")),
        };
        command.reply(&self.memory.dma, &response)
    }
}
