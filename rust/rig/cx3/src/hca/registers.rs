// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The two BARs: control registers in the first, and a page of doorbells for each user in the
//! second. Both are made of big-endian words.

use std::ops::Range;

use super::command::CommandRegister;
use super::Hca;
use crate::fabric::Fabric;
use crate::layout::{overlay, Field, U32};
use crate::pci::msix;

pub const CONTROL_BYTES: u64 = 1 << 20;
pub const ERROR_BUFFER: Range<u64> = 0x1f020..0x1f060;
pub const CLOCK: u64 = 0x78f08;
pub const CLEAR_INTERRUPT: u64 = 0xf0058;

const CLOCK_LOW: u64 = CLOCK + 4;
const COMMAND: Range<u64> = 0x80680..0x80680 + size_of::<CommandRegister>() as u64;
const OWNERSHIP: u64 = 0x8069c;
const RESET: u64 = 0xf0010;
const RESET_SEMAPHORE: u64 = 0xf03fc;
const MSIX_PENDING: Range<u64> = msix::PENDING_OFFSET as u64..msix::PENDING_OFFSET as u64 + 8;
const INTERNAL_ERROR: u32 = 1 << 24;

const DOORBELL_PAGE_BYTES: u64 = 4096;
const SEND_DOORBELL: u64 = 0x14;
const SEND_QP: Field = Field::bits(31, 8);
const CQ_COMMAND: u64 = 0x20;
const CQ_CONSUMED: u64 = 0x24;
const EQ_DOORBELLS: Range<u64> = 0x800..0x820;
const EQ_DOORBELL_BYTES: u64 = 8;
const EQS_PER_PAGE: u32 = 4;

const WORD: usize = size_of::<U32>();

#[derive(Clone, Copy, Debug)]
pub enum Bar {
    Control,
    Doorbells,
}

impl Hca {
    pub fn read(&mut self, bar: Bar, offset: u64, data: &mut [u8]) {
        data.fill(0);
        if !self.is_by_words(bar, offset, data) {
            return;
        }
        for (offset, bytes) in (offset..).step_by(WORD).zip(data.chunks_exact_mut(WORD)) {
            match (bar, self.read_control(offset)) {
                (Bar::Control, Some(word)) => bytes.copy_from_slice(&word.to_be_bytes()),
                _ => self
                    .chip
                    .ignore(format_args!("a read of {bar:?} at {offset:#x}")),
            }
        }
    }

    pub fn write(&mut self, fabric: &mut Fabric, bar: Bar, offset: u64, data: &[u8]) {
        if !self.is_by_words(bar, offset, data) {
            return;
        }
        for (offset, bytes) in (offset..).step_by(WORD).zip(data.chunks_exact(WORD)) {
            let word = overlay::<U32>(bytes).get();
            match bar {
                Bar::Control => self.write_control(fabric, offset, word),
                Bar::Doorbells => self.ring_doorbell(fabric, offset, word),
            }
        }
    }

    fn is_by_words(&mut self, bar: Bar, offset: u64, data: &[u8]) -> bool {
        let aligned =
            offset % WORD as u64 == 0 && data.len() % WORD == 0 && offset < self.bar_bytes(bar);
        if !aligned {
            self.chip.ignore(format_args!(
                "an access of {} bytes to {bar:?} at {offset:#x}",
                data.len()
            ));
        }
        aligned
    }

    pub fn bar_bytes(&self, bar: Bar) -> u64 {
        match bar {
            Bar::Control => CONTROL_BYTES,
            Bar::Doorbells => self.chip.capabilities.doorbell_bytes(),
        }
    }

    fn read_control(&self, offset: u64) -> Option<u32> {
        Some(match offset {
            _ if COMMAND.contains(&offset) => {
                self.command_words[(offset - COMMAND.start) as usize / WORD].get()
            }
            _ if offset == ERROR_BUFFER.start && self.chip.halted => INTERNAL_ERROR,
            _ if ERROR_BUFFER.contains(&offset) || MSIX_PENDING.contains(&offset) => 0,
            CLOCK => (self.chip.clock() >> u32::BITS) as u32,
            CLOCK_LOW => self.chip.clock() as u32,
            // There is no other function to contend for these.
            OWNERSHIP | RESET_SEMAPHORE => 0,
            _ => return None,
        })
    }

    fn write_control(&mut self, fabric: &mut Fabric, offset: u64, word: u32) {
        match (offset, word) {
            _ if COMMAND.contains(&offset) => {
                self.command_words[(offset - COMMAND.start) as usize / WORD].set(word);
                self.run_posted_command(fabric);
            }
            (RESET, 1) => self.reset(fabric),
            (OWNERSHIP, 0) => {}
            _ => self
                .chip
                .ignore(format_args!("a write of {word:#x} to register {offset:#x}")),
        }
    }

    fn ring_doorbell(&mut self, fabric: &mut Fabric, offset: u64, word: u32) {
        if self.chip.halted {
            return;
        }
        let page = (offset / DOORBELL_PAGE_BYTES) as u32;
        let chip = &mut self.chip;
        match offset % DOORBELL_PAGE_BYTES {
            SEND_DOORBELL => {
                chip.counters.send_doorbells += 1;
                self.qps
                    .ring_doorbell(chip, fabric, page, SEND_QP.get(word));
            }
            CQ_COMMAND => _ = self.half_written_arms.insert(page, word),
            CQ_CONSUMED => {
                chip.counters.cq_doorbells += 1;
                chip.arm_cq(
                    page,
                    self.half_written_arms.remove(&page).unwrap_or(0),
                    word,
                );
            }
            within if EQ_DOORBELLS.contains(&within) && within % EQ_DOORBELL_BYTES == 0 => {
                chip.counters.eq_doorbells += 1;
                let slot = (within - EQ_DOORBELLS.start) / EQ_DOORBELL_BYTES;
                chip.ring_eq_doorbell(page * EQS_PER_PAGE + slot as u32, word);
            }
            _ => chip.ignore(format_args!("a write of {word:#x} to doorbell {offset:#x}")),
        }
    }
}
