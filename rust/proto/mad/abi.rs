// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What crosses the device's boundary: `<rdma/ib_user_mad.h>` and `include/uapi/rust_ib_mad.h`.

use zerocopy::big_endian::{U16, U32};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

/// The version of `ib_umad`'s ABI that the device speaks.
pub const VERSION: u32 = 5;
/// The agents that one file may register.
pub const MAX_AGENTS: usize = 32;

/// The size of a [`Header`].
pub const HEADER_SIZE: usize = size_of::<Header>();
/// The size of a [`Header`] for a file that has not asked for P_Key indices.
pub const OLD_HEADER_SIZE: usize = core::mem::offset_of!(Header, pkey_index);

const _: () = {
    assert!(HEADER_SIZE == 64 && OLD_HEADER_SIZE == 56);
    assert!(size_of::<RegisterAgent>() == 28 && size_of::<RegisterAgent2>() == 40);
    assert!(size_of::<Batch>() == 32 && size_of::<QueueSizes>() == 32);
};

/// What comes before each MAD that is read or written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    /// The agent's number in its file.
    pub id: u32,
    /// 0, or `ETIMEDOUT` in the report of a timeout.
    pub status: u32,
    /// How long each try waits for a reply. With 0, no reply is expected.
    pub timeout_ms: u32,
    /// The tries after the first.
    pub retries: u32,
    /// The size of the header and the whole MAD.
    pub length: u32,
    /// The peer's queue pair.
    pub qpn: U32,
    /// Ignored: management queue pairs have fixed keys.
    pub qkey: U32,
    /// The peer's LID.
    pub lid: U16,
    /// The service level.
    pub sl: u8,
    /// Which of the local port's LIDs is used.
    pub path_bits: u8,
    /// Whether the next five fields count.
    pub grh_present: u8,
    /// Which of the local port's GIDs is used.
    pub gid_index: u8,
    /// The routers that the packet may cross.
    pub hop_limit: u8,
    /// The service class between subnets.
    pub traffic_class: u8,
    /// The peer's GID.
    pub gid: [u8; 16],
    /// The flow between subnets.
    pub flow_label: U32,
    /// Which of the local port's P_Keys is used.
    pub pkey_index: u16,
    /// Ignored, and so of no use for extensions.
    pub reserved: [u8; 6],
}

impl Header {
    /// Whether both name the same peer, and in the same way.
    pub fn same_peer(&self, other: &Self) -> bool {
        match (self.grh_present, other.grh_present) {
            (0, 0) => self.lid == other.lid,
            (1.., 1..) => self.gid == other.gid,
            _ => false,
        }
    }
}

/// How much of a MAD a read gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// All of it.
    Whole,
    /// The header and one segment, with `ENOSPC`, so that the reader learns the length.
    FirstSegment,
    /// Not even the header.
    Nothing,
}

impl Fit {
    /// `room` is what the reader has left after the header.
    #[inline]
    pub fn of(length: usize, segment_size: usize, room: usize) -> Self {
        if length <= room {
            Self::Whole
        } else if segment_size <= room {
            Self::FirstSegment
        } else {
            Self::Nothing
        }
    }
}

/// The argument of `IB_USER_MAD_REGISTER_AGENT`. [`super::registration`] tells what it means.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes)]
#[repr(C)]
pub struct RegisterAgent {
    _id: u32,
    /// An array of `long`, whose width makes no difference on a little-endian machine.
    pub(super) method_mask: [u8; 16],
    pub(super) qpn: u8,
    pub(super) class: u8,
    pub(super) class_version: u8,
    pub(super) oui: [u8; 3],
    pub(super) rmpp_version: u8,
    _padding: u8,
}

const _: () = assert!(cfg!(target_endian = "little"));

/// The argument of `IB_USER_MAD_REGISTER_AGENT2`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes)]
#[repr(C)]
pub struct RegisterAgent2 {
    /// Written back by the device.
    pub id: u32,
    pub(super) qpn: u32,
    pub(super) class: u8,
    pub(super) class_version: u8,
    _gap: u16,
    pub(super) flags: u32,
    pub(super) method_mask: [u8; 16],
    pub(super) oui: u32,
    pub(super) rmpp_version: u8,
    _reserved: [u8; 3],
}

impl RegisterAgent2 {
    /// The only flag: the process does its own segmenting and reassembly.
    pub const USER_RMPP: u32 = 1;
    /// Where the known flags are written back after an unknown one.
    pub const FLAGS_OFFSET: usize = core::mem::offset_of!(Self, flags);

    /// A caller's request, without flags or an OUI.
    pub fn new(qpn: u32, class: u8, class_version: u8, methods: u128, rmpp_version: u8) -> Self {
        Self {
            id: 0,
            qpn,
            class,
            class_version,
            _gap: 0,
            flags: 0,
            method_mask: methods.to_le_bytes(),
            oui: 0,
            rmpp_version,
            _reserved: [0; 3],
        }
    }
}

/// `struct rust_ib_mad_batch`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Batch {
    /// The address of the first record.
    pub buffer: u64,
    /// The bytes at `buffer`.
    pub size: u32,
    count: u32,
    flags: u32,
    reserved: [u32; 3],
}

impl Batch {
    const MAX: u32 = 1024;
    const DONT_WAIT: u32 = 1;
    const RECORD_ALIGNMENT: usize = 8;

    /// A caller's request, without flags.
    pub fn new(buffer: u64, size: u32, count: u32) -> Self {
        Self {
            buffer,
            size,
            count,
            flags: 0,
            reserved: [0; 3],
        }
    }

    /// Whether it uses nothing that is reserved.
    pub fn is_valid(&self) -> bool {
        self.flags & !Self::DONT_WAIT == 0 && self.reserved == [0; 3]
    }

    /// The most records to move.
    pub fn count(&self) -> usize {
        self.count.min(Self::MAX) as usize
    }

    /// Whether the caller would wait for the first record.
    pub fn may_wait(&self) -> bool {
        self.flags & Self::DONT_WAIT == 0
    }

    /// Where the record after one of `length` bytes at `offset` starts.
    #[inline]
    pub fn next_offset(offset: usize, length: usize) -> usize {
        offset
            .checked_add(length)
            .and_then(|end| end.checked_next_multiple_of(Self::RECORD_ALIGNMENT))
            .unwrap_or(usize::MAX)
    }
}

/// `struct rust_ib_mad_queues`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes)]
#[repr(C)]
pub struct QueueSizes {
    sizes: [u32; 4],
    flags: u32,
    reserved: [u32; 3],
}

impl QueueSizes {
    const MAX: u32 = 262_144;

    /// A caller's request, in the header's order.
    pub fn new(sizes: [u32; 4]) -> Self {
        Self {
            sizes,
            flags: 0,
            reserved: [0; 3],
        }
    }

    /// The sizes in the order of [`super::ledger::Queue::ALL`], unless a field is out of range.
    pub fn checked(&self) -> Option<[u32; 4]> {
        let in_range = self.sizes.iter().all(|&size| size <= Self::MAX);
        (in_range && self.flags == 0 && self.reserved == [0; 3]).then_some(self.sizes)
    }
}
