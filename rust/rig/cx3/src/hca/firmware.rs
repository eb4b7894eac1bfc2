// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The firmware's life: it is given memory, started, opened for work, and closed again.

mod commands;

use super::capabilities::MAX_ICM_BYTES;
use super::error::{CommandResult, Status};

const FIRMWARE_PAGES: u16 = 64;
const AUXILIARY_PAGES: u64 = 16;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Reset,
    Running,
    Open,
}

#[derive(Default)]
pub struct Firmware {
    pub stage: Stage,
    pages: u64,
    auxiliary_pages: u64,
}

impl Firmware {
    pub fn run(&mut self) -> CommandResult {
        Status::BadSystemState.when(
            self.pages < FIRMWARE_PAGES.into(),
            "the firmware area is too small",
        )?;
        self.stage = Stage::Running;
        Ok(())
    }

    pub fn stop(&mut self) -> CommandResult {
        Status::BadSystemState.when(self.pages == 0, "no firmware area is mapped")?;
        *self = Self::default();
        Ok(())
    }

    pub fn unmap_auxiliary(&mut self) -> CommandResult {
        Status::BadSystemState.when(
            std::mem::take(&mut self.auxiliary_pages) == 0,
            "no auxiliary pages are mapped",
        )
    }
}

/// The answer to SET_ICM_SIZE.
pub fn auxiliary_pages_for(icm_bytes: u64) -> CommandResult<u64> {
    Status::ExceedsLimit.when(icm_bytes > MAX_ICM_BYTES, "context memory is too large")?;
    Ok(AUXILIARY_PAGES)
}
