// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The attributes that only a manager uses.

use mad_port::{
    attribute,
    attribute::{node_type, PortInfo},
    bits,
};
use zerocopy::{
    big_endian::{U16, U32, U64},
    FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned,
};

pub use mad_port::attribute::SmInfo;

pub const LINEAR_TABLE: u16 = 0x19;
pub const MULTICAST_TABLE: u16 = 0x1b;
/// In a linear table: the LID has no port.
pub const NO_PATH: u8 = 0xff;

/// The default partition's key, for a full member.
pub const DEFAULT_PARTITION: u16 = 0xffff;
pub const FULL_MEMBER: u16 = 0x8000;

attribute! {
    /// The first of block 0 is the port's own, and the others are aliases.
    GuidInfo = 0x14, 64 bytes {
        pub guids: [U64; 8],
    }
}

attribute! {
    PKeyBlock = 0x16, 64 bytes {
        pub keys: [U16; 32],
    }
}

attribute! {
    /// A VL in each half of a byte, from SL 0 on.
    SlToVlTable = 0x17, 8 bytes {
        pub vls: [u8; 8],
    }
}

attribute! {
    VlArbitrationBlock = 0x18, 64 bytes {
        /// Each is a VL and its weight.
        pub entries: [[u8; 2]; 32],
    }
}

attribute! {
    /// The start of Mellanox's own attribute for FDR10, which `PortInfo` shows as QDR. Bit 0 of
    /// each speed stands for it.
    MlnxExtPortInfo = 0xff90, 16 bytes {
        /// A Set changes the enabled speeds only if this is 1.
        pub state_change_enable: U32,
        pub speed_supported: U32,
        pub speed_enabled: U32,
        pub speed_active: U32,
    }
}

attribute! {
    /// The details are where traps 129 to 131, and 144, have them.
    Notice = 0x02, 22 bytes {
        kind: u8,
        producer: [u8; 3],
        pub number: U16,
        pub issuer: U16,
        count: U16,
        reserved: U16,
        lid: U16,
        pub port: u8,
        has_changes: u8,
        capabilities: U32,
        changes: U16,
    }
}

impl Notice {
    bits! {
        /// 0 for a vendor's own.
        generic: kind[7, 7];
    }

    /// Trap 144 from the manager on this port, which has a master look at its priority.
    pub fn of_priority(port: &PortInfo) -> Self {
        const GENERIC_INFORMATIONAL: u8 = 0x84;
        const SM_PRIORITY: u16 = 1 << 3;
        Self {
            kind: GENERIC_INFORMATIONAL,
            producer: [0, 0, node_type::ADAPTER],
            number: 144.into(),
            issuer: port.lid,
            lid: port.lid,
            has_changes: 1,
            capabilities: port.capabilities,
            changes: SM_PRIORITY.into(),
            ..Self::new_zeroed()
        }
    }
}
