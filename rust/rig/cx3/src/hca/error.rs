// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The ways in which the adapter refuses what a driver asks of it.

use crate::pci::dma::DmaError;

/// An access to the host's memory that cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Dma(#[from] DmaError),
    #[error("context memory at {0:#x} is not mapped")]
    IcmNotMapped(u64),
    #[error("the translation entry at offset {0:#x} is not present")]
    PageNotPresent(u64),
    #[error("key {0:#x}: {1}")]
    Key(u32, &'static str),
}

/// The status of a failed command.
#[derive(Clone, Copy, Debug)]
pub enum Status {
    Internal = 0x01,
    BadOpcode = 0x02,
    BadParameter = 0x03,
    BadSystemState = 0x04,
    BadResource = 0x05,
    ResourceBusy = 0x06,
    ExceedsLimit = 0x08,
    BadResourceState = 0x09,
    BadIndex = 0x0a,
    IcmError = 0x0c,
    BadQpState = 0x10,
    BadPacket = 0x30,
    BadSize = 0x40,
}

#[derive(Debug)]
pub struct CommandError {
    pub status: Status,
    pub reason: String,
}

pub type CommandResult<T = ()> = Result<T, CommandError>;

impl Status {
    pub fn because(self, reason: impl Into<String>) -> CommandError {
        CommandError {
            status: self,
            reason: reason.into(),
        }
    }

    /// Fails with this status, and with `reason`, if `wrong` holds.
    pub fn when(self, wrong: bool, reason: &str) -> CommandResult {
        if wrong {
            Err(self.because(reason))
        } else {
            Ok(())
        }
    }
}

impl From<Fault> for CommandError {
    fn from(fault: Fault) -> Self {
        let status = if let Fault::IcmNotMapped(_) = fault {
            Status::IcmError
        } else {
            Status::BadParameter
        };
        status.because(fault.to_string())
    }
}

impl From<DmaError> for CommandError {
    fn from(error: DmaError) -> Self {
        Fault::from(error).into()
    }
}

/// The reason in an error completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Syndrome {
    LocalLength = 0x01,
    LocalOperation = 0x02,
    LocalProtection = 0x04,
    Flushed = 0x05,
    MemoryManagement = 0x06,
    BadResponse = 0x10,
    RemoteInvalidRequest = 0x12,
    RemoteAccess = 0x13,
    RemoteOperation = 0x14,
    RetriesExceeded = 0x15,
    RnrRetriesExceeded = 0x16,
}

/// A work request that failed.
#[derive(Clone, Debug)]
pub struct WorkError {
    pub syndrome: Syndrome,
    pub reason: String,
}

impl Syndrome {
    pub fn because(self, reason: impl ToString) -> WorkError {
        WorkError {
            syndrome: self,
            reason: reason.to_string(),
        }
    }
}

impl From<Fault> for WorkError {
    fn from(fault: Fault) -> Self {
        Syndrome::LocalProtection.because(fault)
    }
}
