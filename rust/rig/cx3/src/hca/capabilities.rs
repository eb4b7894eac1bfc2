// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the adapter says it can do. A capability that is not named here is off.

use crate::fabric::port::{ADAPTER_PKEYS, EIGHT_VLS, GUIDS, MTU_4096, WIDTHS_1X_4X};
use crate::layout::{layout, FromZeros, HIGH_NIBBLE, LOW_NIBBLE, U16, U32, U64};

pub const LOG_MAX_QUEUE_ENTRIES: u8 = 14;
pub const LOG_MAX_CQ_ENTRIES: u8 = 22;
pub const LOG_MAX_MESSAGE: u8 = 30;
pub const LOG_MAX_READS: u8 = 7;
pub const MAX_ICM_BYTES: u64 = 1 << 40;
/// The key by which kernel queue pairs address memory without a region.
pub const RESERVED_LKEY: u32 = 0x8000;

/// The sizes of entries in context memory.
pub const QP_CONTEXT_BYTES: u16 = 256;
pub const CONTEXT_BYTES: u16 = 64;
pub const MPT_BYTES: u16 = 64;
pub const MTT_BYTES: u16 = 8;

const RC: u64 = 1 << 0;
const UC: u64 = 1 << 1;
const UD: u64 = 1 << 2;
const SRQ: u64 = 1 << 6;
const PKEY_VIOLATION_COUNTER: u64 = 1 << 8;
const QKEY_VIOLATION_COUNTER: u64 = 1 << 9;
const ATOMICS: u64 = 1 << 18;
const UD_PORT_CHECK: u64 = 1 << 20;
const UD_MULTICAST: u64 = 1 << 21;
const ALWAYS: u64 = RC
    | UC
    | UD
    | SRQ
    | PKEY_VIOLATION_COUNTER
    | QKEY_VIOLATION_COUNTER
    | UD_PORT_CHECK
    | UD_MULTICAST;

const LOCAL_INVALIDATE: u32 = 1 << 6;
const REMOTE_INVALIDATE: u32 = 1 << 7;
const HAS_RESERVED_LKEY: u32 = 1 << 10;
const FAST_REGISTRATION: u32 = 1 << 11;
const PRESENT: u8 = 1 << 7;
const INFINIBAND_ONLY: u8 = 1;

/// The sets of capabilities to choose from.
#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum Profile {
    /// All that the model has
    #[default]
    Full,
    /// No atomics, clock or reserved L_Key, shorter receive lists, and fewer user contexts
    Basic,
}

#[derive(Clone, Copy)]
pub struct Capabilities {
    pub atomics: bool,
    pub reserved_lkey: bool,
    /// Zero if there is no clock, and so no time stamps.
    pub clock_mhz: u16,
    pub max_receive_entries: u8,
    log_doorbell_mebibytes: u8,
}

impl From<Profile> for Capabilities {
    fn from(profile: Profile) -> Self {
        match profile {
            Profile::Full => Self {
                atomics: true,
                reserved_lkey: true,
                clock_mhz: 427,
                max_receive_entries: 32,
                log_doorbell_mebibytes: 3,
            },
            Profile::Basic => Self {
                atomics: false,
                reserved_lkey: false,
                clock_mhz: 0,
                max_receive_entries: 16,
                log_doorbell_mebibytes: 0,
            },
        }
    }
}

layout! {
    /// How many objects of one kind firmware keeps for itself, and how many there can be.
    struct Quota: 2 bytes {
        reserved: u8,
        log_max: u8,
    }
}

impl Quota {
    fn low(reserved: u8, log_max: u8) -> Self {
        Self { reserved, log_max }
    }

    /// For the kinds whose reserved count lies in the upper half of its byte.
    fn high(reserved: u8, log_max: u8) -> Self {
        Self {
            reserved: HIGH_NIBBLE.with(reserved) as u8,
            log_max,
        }
    }
}

layout! {
    /// The answer to QUERY_DEV_CAP. Each gap is named after its offset.
    pub struct DeviceCapabilities: 0x100 bytes {
        _00: [u8; 0x10],
        log_max_srq_entries: u8,
        log_max_qp_entries: u8,
        qps: Quota,
        srqs: Quota,
        _16: [u8; 3],
        log_max_cq_entries: u8,
        cqs: Quota,
        _1c: u8,
        log_max_mpts: u8,
        eqs: Quota,
        mtts: Quota,
        log_reserved_mpts: u8,
        _23: [u8; 6],
        log_max_requester_reads: u8,
        _2a: u8,
        log_max_responder_reads: u8,
        _2c: [u8; 9],
        ack_delay: u8,
        _36: u8,
        ports: u8,
        log_max_message: u8,
        _39: [u8; 5],
        timestamps: u8,
        _3f: u8,
        flags: U64,
        doorbell_pages: Quota,
        _4a: u8,
        log_min_page: u8,
        _4c: [u8; 5],
        max_send_entries: u8,
        max_send_descriptor: U16,
        _54: u8,
        max_receive_entries: u8,
        max_receive_descriptor: U16,
        _58: [u8; 9],
        log_max_group_members: u8,
        groups: Quota,
        protection_domains: Quota,
        _66: [u8; 0x1a],
        read_context_bytes: U16,
        qp_context_bytes: U16,
        auxiliary_context_bytes: U16,
        alternate_path_bytes: U16,
        eq_context_bytes: U16,
        cq_context_bytes: U16,
        srq_context_bytes: U16,
        control_mpt_bytes: U16,
        mtt_bytes: U16,
        mpt_bytes: U16,
        memory_flags: U32,
        reserved_lkey: U32,
        _9c: [u8; 4],
        max_context_memory: U64,
        _a8: [u8; 0x19],
        user_clock: u8,
        _c2: [u8; 0x3e],
    }
}

layout! {
    /// The answer to QUERY_PORT.
    pub struct PortCapabilities: 12 bytes {
        link_and_types: u8,
        mtu: u8,
        _02: [u8; 4],
        widths: u8,
        log_gids_and_pkeys: u8,
        _08: [u8; 2],
        log_vlans_and_macs: u8,
        vls: u8,
    }
}

impl PortCapabilities {
    pub fn new(link_up: bool) -> Self {
        Self {
            link_and_types: INFINIBAND_ONLY | if link_up { PRESENT } else { 0 },
            mtu: MTU_4096,
            widths: WIDTHS_1X_4X,
            log_gids_and_pkeys: (HIGH_NIBBLE.with(GUIDS.ilog2())
                | LOW_NIBBLE.with(ADAPTER_PKEYS.ilog2())) as u8,
            // The driver warns of smaller Ethernet tables even on an InfiniBand port.
            log_vlans_and_macs: 0x77,
            vls: EIGHT_VLS,
            ..Self::new_zeroed()
        }
    }
}

impl Capabilities {
    pub fn doorbell_bytes(&self) -> u64 {
        1 << (20 + self.log_doorbell_mebibytes)
    }

    pub fn report(&self, ports: u8) -> DeviceCapabilities {
        let clock = if self.clock_mhz == 0 { 0 } else { PRESENT };
        let reserved_lkey = if self.reserved_lkey {
            HAS_RESERVED_LKEY
        } else {
            0
        };
        DeviceCapabilities {
            log_max_srq_entries: LOG_MAX_QUEUE_ENTRIES,
            log_max_qp_entries: LOG_MAX_QUEUE_ENTRIES,
            qps: Quota::low(6, 24),
            srqs: Quota::high(6, 23),
            log_max_cq_entries: LOG_MAX_CQ_ENTRIES,
            cqs: Quota::low(7, 24),
            log_max_mpts: 24,
            eqs: Quota::low(2, 7),
            mtts: Quota::high(4, 0),
            log_reserved_mpts: 8,
            log_max_requester_reads: LOG_MAX_READS,
            log_max_responder_reads: LOG_MAX_READS,
            ack_delay: 15,
            ports,
            log_max_message: LOG_MAX_MESSAGE,
            timestamps: clock,
            flags: (ALWAYS | if self.atomics { ATOMICS } else { 0 }).into(),
            doorbell_pages: Quota::high(1, self.log_doorbell_mebibytes),
            log_min_page: 12,
            max_send_entries: 62,
            max_send_descriptor: 1008.into(),
            max_receive_entries: self.max_receive_entries,
            max_receive_descriptor: (u16::from(self.max_receive_entries) * 16).into(),
            log_max_group_members: 8,
            groups: Quota::low(0, 16),
            protection_domains: Quota::high(4, 17),
            read_context_bytes: 32.into(),
            qp_context_bytes: QP_CONTEXT_BYTES.into(),
            auxiliary_context_bytes: 128.into(),
            alternate_path_bytes: 64.into(),
            eq_context_bytes: CONTEXT_BYTES.into(),
            cq_context_bytes: CONTEXT_BYTES.into(),
            srq_context_bytes: CONTEXT_BYTES.into(),
            control_mpt_bytes: MPT_BYTES.into(),
            mtt_bytes: MTT_BYTES.into(),
            mpt_bytes: MPT_BYTES.into(),
            memory_flags: (LOCAL_INVALIDATE
                | REMOTE_INVALIDATE
                | FAST_REGISTRATION
                | reserved_lkey)
                .into(),
            reserved_lkey: RESERVED_LKEY.into(),
            max_context_memory: MAX_ICM_BYTES.into(),
            user_clock: clock,
            ..DeviceCapabilities::new_zeroed()
        }
    }
}
