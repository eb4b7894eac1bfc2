// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The kinds of message that a node can be made to send to the subnet manager.

use std::time::Duration;

use super::PortId;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Trap {
    /// A link of a switch went up or down
    #[value(name = "128")]
    LinkState,
    /// Too many link integrity errors
    #[value(name = "129")]
    LinkIntegrity,
    /// Too many buffer overruns
    #[value(name = "130")]
    BufferOverrun,
    /// The flow control watchdog expired
    #[value(name = "131")]
    FlowControl,
    /// The capability mask changed
    #[value(name = "144")]
    Capabilities,
    #[value(skip)]
    Description,
}

impl Trap {
    pub(super) fn number(self) -> u16 {
        match self {
            Self::LinkState => 128,
            Self::LinkIntegrity => 129,
            Self::BufferOverrun => 130,
            Self::FlowControl => 131,
            Self::Capabilities | Self::Description => 144,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Message {
    Trap(Trap),
    PathQuery,
}

/// A run of equal messages from one port.
pub struct Burst {
    pub port: PortId,
    pub message: Message,
    pub count: u64,
    pub gap: Duration,
}
