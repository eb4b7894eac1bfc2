// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! One port: its addresses, its link state, and what the subnet manager has set on it.

use std::collections::HashMap;

use super::cable::Cable;
use super::faults::Faults;
use super::mad::{Block, PortInfo, Status};
use super::port_counters::PortCounters;
use super::PortId;
use crate::agenda::Time;
use crate::layout::{overlay, FromZeros, U16, U64};
use crate::packet::{mtu_bytes, Gid, Lid, DEFAULT_PKEY, FIRST_MULTICAST_LID};

/// The sizes of the tables, as on a ConnectX-3 and a SwitchX.
pub const ADAPTER_PKEYS: usize = 128;
pub const SWITCH_PORT_0_PKEYS: usize = 8;
pub const EXTERNAL_PORT_PKEYS: usize = 32;

pub const GUIDS: usize = 8;
pub const MTU_4096: u8 = 5;
pub const WIDTHS_1X_4X: u8 = 0b011;
/// The encoding of "virtual lanes 0 to 7".
pub const EIGHT_VLS: u8 = 4;

const SPEEDS_UP_TO_QDR: u8 = 0b111;
const ARBITRATION_ENTRIES: u8 = 8;
/// An agent answers within 4.096 us times two to this power.
pub const RESPONSE_TIME: u8 = 16;
const LINK_LOCAL_PREFIX: u64 = 0xfe80 << 48;

pub mod capability {
    pub const TRAPS: u32 = 1 << 3;
    pub const SL_MAPPING: u32 = 1 << 6;
    pub const SYSTEM_GUID: u32 = 1 << 11;
    pub const MASK_NOTICE: u32 = 1 << 22;
    pub const CLIENT_REREGISTRATION: u32 = 1 << 25;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, enumn::N)]
#[repr(u8)]
pub enum State {
    Down = 1,
    Initialize = 2,
    Armed = 3,
    Active = 4,
}

mod physical {
    pub const POLLING: u8 = 2;
    pub const DISABLED: u8 = 3;
    pub const LINK_UP: u8 = 5;
}

/// What a Set of PortInfo asks of the link, which involves the port at its other end.
pub enum LinkRequest {
    None,
    Advance(State),
    Retrain,
}

pub struct Port {
    pub info: PortInfo,
    pub state: State,
    pub peer: Option<PortId>,
    /// False while the host has not opened the port.
    pub opened: bool,
    pub unplugged: bool,
    disabled: bool,
    pub guids: [U64; GUIDS],
    /// The entries from `pkey_capacity` on stay zero.
    pub pkeys: [U16; ADAPTER_PKEYS],
    pub pkey_capacity: usize,
    /// VL mapping and arbitration tables by attribute and selector. The model has no VLs to
    /// share out, so it only keeps them.
    pub vl_tables: HashMap<(u16, u32), Block>,
    pub counters: PortCounters,
    /// Until when its symbol errors have been counted.
    counted: Time,
    pub faults: Faults,
}

impl Port {
    pub fn new(guid: u64, capabilities: u32, pkey_capacity: usize) -> Self {
        let mut info = PortInfo::new_zeroed();
        info.gid_prefix.set(LINK_LOCAL_PREFIX);
        info.capabilities.set(capabilities);
        info.width_enabled = WIDTHS_1X_4X;
        info.width_supported = WIDTHS_1X_4X;
        info.arbitration_capacity = [ARBITRATION_ENTRIES; 2];
        info.mtu_capacity = MTU_4096;
        info.guid_capacity = GUIDS as u8;
        info.response_time = RESPONSE_TIME;
        PortInfo::SPEED_SUPPORTED
            .set_in_byte(&mut info.speed_supported_and_state, SPEEDS_UP_TO_QDR);
        PortInfo::SPEED_ENABLED.set_in_byte(&mut info.speed_active_and_enabled, SPEEDS_UP_TO_QDR);
        PortInfo::LINK_DOWN_DEFAULT
            .set_in_byte(&mut info.physical_and_default_state, physical::POLLING);
        PortInfo::NEIGHBOR_MTU.set_in_byte(&mut info.neighbor_mtu_and_manager_sl, MTU_4096);
        PortInfo::VL_CAPACITY.set_in_byte(&mut info.vl_capacity, EIGHT_VLS);
        PortInfo::OPERATIONAL_VLS.set_in_byte(&mut info.vls_and_enforcement, EIGHT_VLS);
        Self {
            info,
            state: State::Down,
            peer: None,
            opened: true,
            unplugged: false,
            disabled: false,
            guids: overlay(&U64::new(guid)),
            pkeys: overlay(&U16::new(DEFAULT_PKEY)),
            pkey_capacity,
            vl_tables: HashMap::new(),
            counters: PortCounters::default(),
            counted: Time::ZERO,
            faults: Faults::default(),
        }
    }

    /// Forgets all that software set, as the port of an adapter does at a reset.
    pub fn reset(&mut self, capabilities: u32) {
        *self = Self {
            state: self.state,
            peer: self.peer,
            opened: false,
            unplugged: self.unplugged,
            faults: std::mem::take(&mut self.faults),
            ..Self::new(self.guid(), capabilities, self.pkey_capacity)
        };
    }

    pub fn can_link(&self) -> bool {
        self.opened && !self.unplugged && !self.disabled
    }

    /// Brings the counter up to date. A link receives symbols even while it is idle.
    pub fn count_symbol_errors(&mut self, now: Time) {
        let rate = u128::from(self.faults.cable.symbol_errors);
        let until = |time: Time| (time.as_micros() * rate / 1_000_000) as u64;
        if self.state != State::Down {
            self.counters.symbol_errors += until(now) - until(self.counted);
        }
        self.counted = now;
    }

    pub fn guid(&self) -> u64 {
        self.guids[0].get()
    }

    pub fn gid(&self, index: u8) -> Option<Gid> {
        let guid = self.guids.get(usize::from(index))?;
        Some(overlay(&[self.info.gid_prefix, *guid]))
    }

    pub fn has_gid(&self, gid: &Gid) -> bool {
        let [prefix, guid]: [U64; 2] = overlay(gid);
        (prefix == self.info.gid_prefix || prefix == LINK_LOCAL_PREFIX)
            && guid != 0
            && self.guids.contains(&guid)
    }

    pub fn lid(&self) -> Lid {
        self.info.lid.get()
    }

    fn path_mask(&self) -> Lid {
        (1 << PortInfo::LMC.get(self.info.protection_and_lmc)) - 1
    }

    pub fn source_lid(&self, path_bits: u8) -> Lid {
        self.lid() | Lid::from(path_bits) & self.path_mask()
    }

    pub fn path_bits(&self, lid: Lid) -> u8 {
        (lid & self.path_mask()) as u8
    }

    pub fn has_lid(&self, lid: Lid) -> bool {
        lid != 0 && lid & !self.path_mask() == self.lid()
    }

    pub fn mtu(&self) -> usize {
        mtu_bytes(PortInfo::NEIGHBOR_MTU.byte(self.info.neighbor_mtu_and_manager_sl))
    }

    /// PortInfo, as read by a request that came in through port `arrival`.
    pub fn report(&self, arrival: u8) -> PortInfo {
        let physical = match self.state {
            State::Down if self.disabled || !self.opened => physical::DISABLED,
            State::Down => physical::POLLING,
            _ => physical::LINK_UP,
        };
        let mut info = self.info;
        info.local_port = arrival;
        // Every port enables all that it supports, so only the cable limits a link.
        let Cable { width, speed, .. } = self.faults.cable;
        info.width_active = width as u8;
        PortInfo::SPEED_ACTIVE.set_in_byte(&mut info.speed_active_and_enabled, speed as u8);
        PortInfo::STATE.set_in_byte(&mut info.speed_supported_and_state, self.state as u8);
        PortInfo::PHYSICAL_STATE.set_in_byte(&mut info.physical_and_default_state, physical);
        info
    }

    /// Applies a Set of PortInfo, or none of it. Only end ports take addresses, and only the
    /// others enforce partitions.
    pub fn configure(&mut self, new: &PortInfo, is_end_port: bool) -> Result<LinkRequest, Status> {
        let mut request = match (
            PortInfo::STATE.byte(new.speed_supported_and_state),
            self.state,
        ) {
            (0, _) => LinkRequest::None,
            (code, current) => match (State::n(code), current) {
                (Some(State::Down), _) => LinkRequest::Retrain,
                (Some(next @ State::Armed), State::Initialize)
                | (Some(next @ State::Active), State::Armed) => LinkRequest::Advance(next),
                _ => return Err(Status::InvalidValue),
            },
        };
        let physical = PortInfo::PHYSICAL_STATE.byte(new.physical_and_default_state);
        let mtu = PortInfo::NEIGHBOR_MTU.byte(new.neighbor_mtu_and_manager_sl);
        let vls = PortInfo::OPERATIONAL_VLS.byte(new.vls_and_enforcement);
        if !matches!(physical, 0 | physical::POLLING | physical::DISABLED)
            || mtu > self.info.mtu_capacity
            || vls > PortInfo::VL_CAPACITY.byte(self.info.vl_capacity)
            || is_end_port && new.lid.get().max(new.manager_lid.get()) >= FIRST_MULTICAST_LID
        {
            return Err(Status::InvalidValue);
        }

        if physical != 0 {
            self.disabled = physical == physical::DISABLED;
            request = LinkRequest::Retrain;
        }
        let info = &mut self.info;
        if mtu != 0 {
            PortInfo::NEIGHBOR_MTU.set_in_byte(&mut info.neighbor_mtu_and_manager_sl, mtu);
        }
        if vls != 0 {
            PortInfo::OPERATIONAL_VLS.set_in_byte(&mut info.vls_and_enforcement, vls);
        }
        info.high_priority_limit = new.high_priority_limit;
        info.stall_count_and_queue_life = new.stall_count_and_queue_life;
        info.error_thresholds = new.error_thresholds;
        if is_end_port {
            self.take_addresses(new);
        } else {
            for bit in [PortInfo::ENFORCE_INBOUND, PortInfo::ENFORCE_OUTBOUND] {
                bit.set_in_byte(
                    &mut info.vls_and_enforcement,
                    bit.get(new.vls_and_enforcement),
                );
            }
        }
        Ok(request)
    }

    fn take_addresses(&mut self, new: &PortInfo) {
        let info = &mut self.info;
        info.m_key = new.m_key;
        info.m_key_lease = new.m_key_lease;
        info.gid_prefix = new.gid_prefix;
        info.lid = new.lid;
        info.manager_lid = new.manager_lid;
        info.protection_and_lmc = new.protection_and_lmc;
        info.m_key_violations = new.m_key_violations;
        info.pkey_violations = new.pkey_violations;
        info.qkey_violations = new.qkey_violations;
        info.reregister_and_timeout = PortInfo::SUBNET_TIMEOUT.byte(new.reregister_and_timeout);
        let service_level = PortInfo::MANAGER_SL.get(new.neighbor_mtu_and_manager_sl);
        PortInfo::MANAGER_SL.set_in_byte(&mut info.neighbor_mtu_and_manager_sl, service_level);
    }
}

/// Adds one to a violation counter of PortInfo, which stops at its maximum.
pub fn count_violation(counter: &mut U16) {
    counter.set(counter.get().saturating_add(1));
}
