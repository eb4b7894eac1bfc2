// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Which part of the adapter carries out each command.

use super::CommandRegister;
use crate::fabric::Fabric;
use crate::hca::eq::Event;
use crate::hca::error::{CommandResult, Status};
use crate::hca::firmware::Stage;
use crate::hca::qp::Transition;
use crate::hca::{firmware, multicast, Hca};
use crate::layout::{overlay, Field, IntoBytes, LOW_24};

const STATUS: Field = Field::bits(31, 24);
const GO: Field = Field::bit(23);
const WANTS_EVENT: Field = Field::bit(22);
const OPCODE: Field = Field::bits(11, 0);

/// In the modifier: unmap for MAP_EQ, and report the draining for RTS2SQD_QP.
const MODIFIER_FLAG: Field = Field::bit(31);

/// The variants of the commands that have any.
mod variant {
    pub const NO_MAILBOX: u8 = 1;
    pub const RESIZE_CQ: u8 = 0;
    pub const MODERATE_CQ: u8 = 1;
    pub const RESET_WITHOUT_MAILBOX: u8 = 2;
    pub const QUERY_PORT_GUID: u8 = 2;
    pub const TRANSPORT_ERRORS: u8 = 2;
}

#[derive(Clone, Copy, Debug, enumn::N)]
#[repr(u32)]
enum Opcode {
    QueryDevCap = 0x03,
    QueryFw = 0x04,
    QueryAdapter = 0x06,
    InitHca = 0x07,
    CloseHca = 0x08,
    InitPort = 0x09,
    ClosePort = 0x0a,
    QueryHca = 0x0b,
    SetPort = 0x0c,
    Sw2HwMpt = 0x0d,
    Hw2SwMpt = 0x0f,
    MapEq = 0x12,
    Sw2HwEq = 0x13,
    Hw2SwEq = 0x14,
    Sw2HwCq = 0x16,
    Hw2SwCq = 0x17,
    Rst2InitQp = 0x19,
    Init2RtrQp = 0x1a,
    Rtr2RtsQp = 0x1b,
    Rts2RtsQp = 0x1c,
    SqErr2RtsQp = 0x1d,
    ToErrQp = 0x1e,
    Rts2SqdQp = 0x1f,
    Sqd2RtsQp = 0x20,
    ToRstQp = 0x21,
    QueryQp = 0x22,
    ConfSpecialQp = 0x23,
    MadIfc = 0x24,
    ReadMcg = 0x25,
    WriteMcg = 0x26,
    MgidHash = 0x27,
    ModifyCq = 0x2c,
    Init2InitQp = 0x2d,
    SyncTpt = 0x2f,
    DiagRprt = 0x30,
    Nop = 0x31,
    ModStatCfg = 0x34,
    Sw2HwSrq = 0x35,
    Hw2SwSrq = 0x36,
    QuerySrq = 0x37,
    Sqd2SqdQp = 0x38,
    ArmSrq = 0x40,
    QueryPort = 0x43,
    SetNode = 0x5a,
    RunFw = 0xff6,
    UnmapIcm = 0xff9,
    MapIcm = 0xffa,
    UnmapIcmAux = 0xffb,
    MapIcmAux = 0xffc,
    SetIcmSize = 0xffd,
    UnmapFa = 0xffe,
    MapFa = 0xfff,
}

impl Opcode {
    fn is_allowed_in(self, stage: Stage) -> bool {
        use Opcode::*;
        match self {
            QueryFw | Nop => true,
            MapFa | RunFw => stage == Stage::Reset,
            UnmapFa => stage != Stage::Open,
            SetIcmSize | MapIcmAux | UnmapIcmAux | InitHca => stage == Stage::Running,
            QueryDevCap | QueryPort | QueryAdapter | ModStatCfg | MapIcm | UnmapIcm => {
                stage != Stage::Reset
            }
            _ => stage == Stage::Open,
        }
    }

    fn transition(self) -> Option<Transition> {
        Some(match self {
            Self::Rst2InitQp => Transition::ResetToInit,
            Self::Init2InitQp => Transition::InitToInit,
            Self::Init2RtrQp => Transition::InitToReceive,
            Self::Rtr2RtsQp => Transition::ReceiveToSend,
            Self::Rts2RtsQp => Transition::SendToSend,
            Self::SqErr2RtsQp => Transition::SendErrorToSend,
            Self::Rts2SqdQp => Transition::SendToDrain,
            Self::Sqd2SqdQp => Transition::DrainedToDrained,
            Self::Sqd2RtsQp => Transition::DrainedToSend,
            _ => return None,
        })
    }
}

impl Hca {
    /// Carries out the command in the register, if the driver has set its go bit.
    pub(in crate::hca) fn run_posted_command(&mut self, fabric: &mut Fabric) {
        let mut command: CommandRegister = overlay(&self.command_words);
        if !GO.is_set(command.control) {
            return;
        }
        self.chip.counters.commands += 1;
        let code = OPCODE.get(command.control);
        let opcode = Opcode::n(code);
        let outcome = match opcode {
            _ if self.chip.halted => Err(Status::Internal.because("the firmware has stopped")),
            Some(opcode) => self.execute(fabric, opcode, &command),
            None => Err(Status::BadOpcode.because("the model does not know it")),
        };
        let mut status = 0;
        match outcome {
            Ok(Some(immediate)) => command.output.set(immediate),
            Ok(None) => {}
            Err(error) => {
                let name = opcode.map_or_else(
                    || format!("command {code:#x}"),
                    |opcode| format!("{opcode:?}"),
                );
                log::warn!(
                    "{}: {name} on {:#x} fails with {:?}: {}",
                    self.chip.name,
                    command.modifier,
                    error.status,
                    error.reason
                );
                self.chip.counters.commands_refused += u64::from(!self.chip.halted);
                status = error.status as u8;
            }
        }
        GO.set(&mut command.control, false);
        STATUS.set(&mut command.control, status);
        self.command_words = overlay(&command);
        if WANTS_EVENT.is_set(command.control) && !self.chip.halted {
            self.chip.raise(Event::Command {
                token: command.token.get(),
                status,
                output: command.output.get(),
            });
        }
    }

    /// Returns the immediate result of the few commands that have one.
    fn execute(
        &mut self,
        fabric: &mut Fabric,
        opcode: Opcode,
        command: &CommandRegister,
    ) -> CommandResult<Option<u64>> {
        Status::BadSystemState.when(
            !opcode.is_allowed_in(self.firmware.stage),
            "it comes out of order",
        )?;
        let memory = &self.chip.memory;
        match (opcode, command.variant()) {
            (Opcode::SetIcmSize, 0) => firmware::auxiliary_pages_for(command.input.get()).map(Some),
            (Opcode::MgidHash, 0) => Ok(Some(
                multicast::bucket(&memory.icm.config, &command.inbox(&memory.dma)?).into(),
            )),
            _ => self
                .execute_on_adapter(fabric, opcode, command)
                .map(|()| None),
        }
    }

    fn execute_on_adapter(
        &mut self,
        fabric: &mut Fabric,
        opcode: Opcode,
        command: &CommandRegister,
    ) -> CommandResult {
        let dma = &self.chip.memory.dma;
        match (opcode, command.variant()) {
            // The model caches no translation, so it has none to synchronise.
            (Opcode::Nop | Opcode::SyncTpt, 0) => Ok(()),
            (Opcode::QueryFw, 0) => self.query_firmware(command),
            (Opcode::QueryAdapter, 0) => self.query_adapter(command),
            (Opcode::QueryDevCap, 0) => command.reply(
                dma,
                &self
                    .chip
                    .capabilities
                    .report(fabric.nodes[self.chip.node].record.ports),
            ),
            (Opcode::MapFa, 0) => self.map_firmware_area(command),
            (Opcode::RunFw, 0) => self.firmware.run(),
            (Opcode::UnmapFa, 0) => self.firmware.stop(),
            (Opcode::ModStatCfg, 0) => self.set_page_size(command),
            (Opcode::MapIcmAux, 0) => self.map_auxiliary(command),
            (Opcode::UnmapIcmAux, 0) => self.firmware.unmap_auxiliary(),
            (Opcode::MapIcm, 0) => self.map_icm(command),
            (Opcode::UnmapIcm, 0) => self
                .chip
                .memory
                .icm
                .unmap(command.input.get(), command.modifier.get()),
            (Opcode::InitHca, 0) => self.open(command),
            (Opcode::QueryHca, 0) => command.reply(dma, &self.chip.memory.icm.config),
            (Opcode::CloseHca, 0) => {
                self.close(fabric);
                Ok(())
            }
            (Opcode::DiagRprt, variant::TRANSPORT_ERRORS) => {
                command.reply(dma, &self.chip.counters.diagnostics())
            }
            (Opcode::ModStatCfg, variant::QUERY_PORT_GUID) => {
                self.chip.query_port_guid(fabric, command)
            }
            (Opcode::QueryPort, 0) => self.chip.query_port(fabric, command),
            (Opcode::SetPort, 0) => self.chip.set_port(fabric, command),
            (Opcode::InitPort, 0) => self.chip.open_port(fabric, command, true),
            (Opcode::ClosePort, 0) => self.chip.open_port(fabric, command, false),
            (Opcode::SetNode, 0) => self.chip.set_description(fabric, command),
            (Opcode::MadIfc, _) => self.chip.serve_mad(fabric, command),
            _ => self.execute_on_object(fabric, opcode, command),
        }
    }

    /// The commands whose modifier is the number of a queue or of a table's entry.
    fn execute_on_object(
        &mut self,
        fabric: &mut Fabric,
        opcode: Opcode,
        command: &CommandRegister,
    ) -> CommandResult {
        let Self { chip, qps, .. } = self;
        let dma = &chip.memory.dma;
        let number = LOW_24.get(command.modifier);
        let flag = MODIFIER_FLAG.is_set(command.modifier);
        if let (Some(transition), 0) = (opcode.transition(), command.variant()) {
            let request = command.inbox(dma)?;
            return qps.modify(chip, fabric, number, transition, &request, flag);
        }
        match (opcode, command.variant()) {
            (Opcode::Sw2HwMpt, 0) => chip.memory.enable_mr(number, command.inbox(dma)?),
            (Opcode::Hw2SwMpt, variant::NO_MAILBOX) => chip.memory.disable_mr(number),
            (Opcode::Sw2HwEq, 0) => chip.create_eq(number, &command.inbox(dma)?),
            (Opcode::MapEq, 0) => chip.eqs.subscribe(number, command.input.get(), !flag),
            (Opcode::Hw2SwEq, variant::NO_MAILBOX) => chip.eqs.destroy(number),
            (Opcode::Sw2HwCq, 0) => chip.create_cq(number, command.inbox(dma)?),
            (Opcode::ModifyCq, variant::RESIZE_CQ) => chip.resize_cq(number, &command.inbox(dma)?),
            (Opcode::ModifyCq, variant::MODERATE_CQ) => {
                chip.cqs.moderate(number, &command.inbox(dma)?)
            }
            (Opcode::Hw2SwCq, variant::NO_MAILBOX) => {
                Status::ResourceBusy.when(
                    !qps.users_of_cq(number).is_empty(),
                    "a QP still uses the CQ",
                )?;
                chip.cqs.destroy(number)
            }
            (Opcode::Sw2HwSrq, 0) => chip.create_srq(number, command.inbox(dma)?),
            (Opcode::ArmSrq, 0) => chip.srqs.arm(number, command.input.get() as u16),
            (Opcode::QuerySrq, 0) => command.reply(dma, chip.srqs.context(number)?),
            (Opcode::Hw2SwSrq, variant::NO_MAILBOX) => chip.srqs.destroy(number),
            (Opcode::ConfSpecialQp, 0) => qps.set_special_base(number),
            (Opcode::ToErrQp, 0) => qps.force_error(chip, fabric, number),
            (Opcode::ToRstQp, variant::RESET_WITHOUT_MAILBOX) => qps.reset(chip, number),
            (Opcode::QueryQp, 0) => command.reply(dma, &qps.query(chip, number)?),
            (Opcode::ReadMcg, 0) => {
                let entry = chip.groups.entry(&chip.memory.icm.config, number)?;
                Ok(dma.write(command.output.get(), entry.as_bytes())?)
            }
            (Opcode::WriteMcg, 0) => Ok(dma.read(
                command.input.get(),
                chip.groups.entry(&chip.memory.icm.config, number)?,
            )?),
            (_, variant) => {
                Err(Status::BadOpcode.because(format!("the model does not know variant {variant}")))
            }
        }
    }
}
