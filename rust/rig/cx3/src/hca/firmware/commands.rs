// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The commands that query the firmware, and that take it through its life.

use super::{Stage, AUXILIARY_PAGES, FIRMWARE_PAGES};
use crate::fabric::{Fabric, PortId};
use crate::hca::command::CommandRegister;
use crate::hca::error::{CommandResult, Status};
use crate::hca::icm::{Chunk, HcaConfig};
use crate::hca::registers::{CLEAR_INTERRUPT, CLOCK, ERROR_BUFFER};
use crate::hca::Hca;
use crate::layout::{layout, overlay, FromZeros, U16, U32, U64};

const VERSION: [u16; 3] = [2, 42, 5000];
const COMMAND_INTERFACE: u16 = 3;
const LOG_MAX_COMMANDS: u8 = 4;
const BOARD: &[u8] = b"CX3_MODEL";
const CHUNKS_PER_MAILBOX: usize = 256;

layout! {
    /// The answer to QUERY_FW. Every register that it locates is in BAR 0, which a zero selects.
    struct FirmwareInfo: 0x60 bytes {
        pages: U16,
        major: U16,
        subminor: U16,
        minor: U16,
        _08: U16,
        command_interface: U16,
        _0c: [u8; 3],
        log_max_commands: u8,
        _10: [u8; 0x10],
        clear_interrupt: U64,
        _28: [u8; 8],
        error_buffer: U64,
        error_buffer_words: U32,
        _3c: [u8; 0x14],
        clock: U64,
        _58: [u8; 8],
    }
}

layout! {
    /// The answer to QUERY_ADAPTER.
    struct AdapterInfo: 0x100 bytes {
        _00: [u8; 0xf0],
        /// Text, with the bytes of each word reversed.
        board: [U32; 4],
    }
}

layout! {
    /// The mailbox of MOD_STAT_CFG.
    struct StaticConfig: 4 bytes {
        _00: [u8; 3],
        log_pages_per_icm_page: u8,
    }
}

impl Hca {
    pub(in crate::hca) fn query_firmware(&self, command: &CommandRegister) -> CommandResult {
        let [major, minor, subminor] = VERSION.map(U16::new);
        let info = FirmwareInfo {
            pages: FIRMWARE_PAGES.into(),
            major,
            subminor,
            minor,
            command_interface: COMMAND_INTERFACE.into(),
            log_max_commands: LOG_MAX_COMMANDS,
            clear_interrupt: CLEAR_INTERRUPT.into(),
            error_buffer: ERROR_BUFFER.start.into(),
            error_buffer_words: (ERROR_BUFFER.step_by(size_of::<U32>()).count() as u32).into(),
            clock: CLOCK.into(),
            ..FirmwareInfo::new_zeroed()
        };
        command.reply(&self.chip.memory.dma, &info)
    }

    pub(in crate::hca) fn query_adapter(&self, command: &CommandRegister) -> CommandResult {
        let board = overlay::<[[u8; 4]; 4]>(BOARD).map(|word| u32::from_le_bytes(word).into());
        command.reply(
            &self.chip.memory.dma,
            &AdapterInfo {
                board,
                ..AdapterInfo::new_zeroed()
            },
        )
    }

    pub(in crate::hca) fn set_page_size(&self, command: &CommandRegister) -> CommandResult {
        let config: StaticConfig = command.inbox(&self.chip.memory.dma)?;
        Status::BadParameter.when(
            config.log_pages_per_icm_page != 0,
            "context memory has 4 KiB pages",
        )
    }

    fn chunks(&self, command: &CommandRegister) -> CommandResult<Vec<Chunk>> {
        let mailbox: [Chunk; CHUNKS_PER_MAILBOX] = command.inbox(&self.chip.memory.dma)?;
        let chunks = mailbox.get(..command.modifier.get() as usize);
        Ok(chunks
            .ok_or_else(|| Status::BadParameter.because("more chunks than a mailbox holds"))?
            .to_vec())
    }

    fn count_pages(&self, command: &CommandRegister) -> CommandResult<u64> {
        self.chunks(command)?.iter().map(Chunk::pages).sum()
    }

    pub(in crate::hca) fn map_firmware_area(&mut self, command: &CommandRegister) -> CommandResult {
        self.firmware.pages += self.count_pages(command)?;
        Ok(())
    }

    pub(in crate::hca) fn map_auxiliary(&mut self, command: &CommandRegister) -> CommandResult {
        self.firmware.auxiliary_pages += self.count_pages(command)?;
        Ok(())
    }

    pub(in crate::hca) fn map_icm(&mut self, command: &CommandRegister) -> CommandResult {
        Status::BadSystemState.when(
            self.firmware.auxiliary_pages < AUXILIARY_PAGES,
            "too few auxiliary pages",
        )?;
        self.chunks(command)?
            .iter()
            .try_for_each(|chunk| self.chip.memory.icm.map(chunk))
    }

    pub(in crate::hca) fn open(&mut self, command: &CommandRegister) -> CommandResult {
        let mut config: HcaConfig = command.inbox(&self.chip.memory.dma)?;
        config.check()?;
        config.clock_mhz.set(self.chip.capabilities.clock_mhz);
        self.chip.memory.icm.config = config;
        self.firmware.stage = Stage::Open;
        Ok(())
    }

    pub(in crate::hca) fn close(&mut self, fabric: &mut Fabric) {
        self.forget_queues();
        self.close_ports(fabric);
        self.firmware.stage = Stage::Running;
    }

    pub(in crate::hca) fn close_ports(&self, fabric: &mut Fabric) {
        let node = self.chip.node;
        for number in 1..=fabric.nodes[node].record.ports {
            fabric.set_opened(PortId { node, number }, false);
        }
    }
}
