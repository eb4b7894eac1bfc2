// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Notes: the ack-only records in which two ends that have agreed on failover talk about it.

use super::header::{Header, FLAG_NOTE};

/// A port's GID.
pub type Gid = [u8; 16];

/// A secret that one end gives the other.
pub type Key = [u8; 16];

const KEY: u8 = 1;
const PORT: u8 = 2;
const PAUSE: u8 = 3;
const PAUSED: u8 = 4;

const ACTIVE: u8 = 1 << 0;
const ON_HOME_ADAPTER: u8 = 1 << 1;

/// A port that can carry the connections of an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    /// Its GID.
    pub gid: Gid,
    /// Its base LID, or 0.
    pub lid: u16,
    /// Its MTU in InfiniBand's encoding, or 0 if that is not known.
    pub mtu: u8,
    /// Whether its state is Active.
    pub is_active: bool,
    /// Whether its adapter is the one that has the address, and so the address's MRs.
    pub is_on_home_adapter: bool,
}

/// What a note says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// The sender's key, and the serial number of its last call. Those up to it are outdated.
    Key(Key, u32),
    /// One of the sender's ports.
    Port {
        /// Its place among them. The first has the address.
        index: u8,
        /// How many there are.
        count: u8,
        /// The port.
        port: Port,
    },
    /// The sender wants to change paths, and asks that no operation be started.
    Pause,
    /// The answer to that.
    Paused {
        /// Whether all of the sender's operations have been acknowledged.
        is_quiet: bool,
    },
}

impl Note {
    /// Its record, but for the acknowledgement and the credits.
    pub fn header(self) -> Header {
        let (fields, body) = match self {
            Self::Key(key, serial) => {
                let [a, b, c, d] = serial.to_be_bytes();
                ([KEY, 0, 0, 0, a, b, c, d], key)
            }
            Self::Port { index, count, port } => {
                let [high, low] = port.lid.to_be_bytes();
                let flags = (if port.is_active { ACTIVE } else { 0 })
                    | (if port.is_on_home_adapter {
                        ON_HOME_ADAPTER
                    } else {
                        0
                    });
                (
                    [PORT, flags, index, count, high, low, port.mtu, 0],
                    port.gid,
                )
            }
            Self::Pause => ([PAUSE, 0, 0, 0, 0, 0, 0, 0], [0; 16]),
            Self::Paused { is_quiet } => ([PAUSED, is_quiet.into(), 0, 0, 0, 0, 0, 0], [0; 16]),
        };
        let mut header = Header::ack_only();
        (header.flags, header.sequence, header.extensions) = (FLAG_NOTE, fields.into(), body);
        header
    }

    /// The note in an ack-only record, if it has one of a known kind.
    pub fn of(header: &Header) -> Option<Self> {
        let body = header.extensions;
        match header.sequence.to_bytes() {
            _ if !header.has(FLAG_NOTE) => None,
            [KEY, _, _, _, serial @ ..] => Some(Self::Key(body, u32::from_be_bytes(serial))),
            [PORT, flags, index, count, high, low, mtu, _] => Some(Self::Port {
                index,
                count,
                port: Port {
                    gid: body,
                    lid: u16::from_be_bytes([high, low]),
                    mtu,
                    is_active: flags & ACTIVE != 0,
                    is_on_home_adapter: flags & ON_HOME_ADAPTER != 0,
                },
            }),
            [PAUSE, ..] => Some(Self::Pause),
            [PAUSED, flags, ..] => Some(Self::Paused {
                is_quiet: flags & 1 != 0,
            }),
            _ => None,
        }
    }
}
