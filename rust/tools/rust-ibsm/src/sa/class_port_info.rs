// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What an SA says that it can do.

use super::{
    header::VERSION,
    query::{record, Record},
};
use zerocopy::big_endian::{U16, U32};

record! {
    ClassPortInfo = 0x01, [576] {
        versions: [u8; 2],
        capabilities: U16,
        more_and_response_time: U32,
        redirection_and_traps: [u8; 64],
    }
}

const MULTICAST: u16 = 1 << 9;
const MULTIPATH: u16 = 1 << 10;
const MATCHES_CAPABILITIES: u16 = 1 << 13;

// The second mask.
const QOS: u32 = 1 << 1;
const MULTICAST_TOP: u32 = 1 << 3;
const ALIAS_GUIDS: u32 = 1 << 5;
const FULL_PORT_INFO: u32 = 1 << 6;
const EXTENDED_SPEEDS: u32 = 1 << 7;
const MULTICAST_SERVICES: u32 = 1 << 8;
const FULL_SENDERS: u32 = 1 << 12;
const WIDTH_2X: u32 = 1 << 13;
const SPEED_HDR: u32 = 1 << 15;
/// 4.096 us times two to this power.
const RESPONSE_TIME: u32 = 18;

impl ClassPortInfo {
    pub fn has_qos(&self) -> bool {
        (self.more_and_response_time.get() >> 5) & QOS != 0
    }

    pub fn ours(has_qos: bool) -> Self {
        let more = (MULTICAST_TOP | ALIAS_GUIDS | FULL_PORT_INFO | MULTICAST_SERVICES)
            | (FULL_SENDERS | EXTENDED_SPEEDS | WIDTH_2X | SPEED_HDR)
            | (QOS * u32::from(has_qos));
        Self {
            versions: [1, VERSION],
            capabilities: (MULTICAST | MULTIPATH | MATCHES_CAPABILITIES).into(),
            more_and_response_time: ((more << 5) | RESPONSE_TIME).into(),
            redirection_and_traps: [0; 64],
        }
    }
}
