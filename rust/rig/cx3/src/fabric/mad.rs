// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Management datagrams, and the attributes that the agents serve.

use crate::layout::{
    layout, overlay, Field, FromZeros, Layout, HIGH_NIBBLE, LOW_NIBBLE, U16, U32, U64,
};
use crate::packet::{
    Body, Datagram, Lid, Packet, Route, DEFAULT_PKEY, GENERAL_SERVICES_QKEY, GENERAL_SERVICES_QP,
    SUBNET_QP,
};
use zerocopy::{FromBytes, IntoBytes};

pub mod class {
    pub const SUBNET: u8 = 0x01;
    pub const ADMINISTRATION: u8 = 0x03;
    pub const PERFORMANCE: u8 = 0x04;
    pub const CONNECTION: u8 = 0x07;
    pub const FIRST_WITH_OUI: u8 = 0x30;
    pub const LAST_WITH_OUI: u8 = 0x4f;
    pub const SUBNET_DIRECTED: u8 = 0x81;
}

pub mod method {
    pub const GET: u8 = 0x01;
    pub const SET: u8 = 0x02;
    pub const TRAP: u8 = 0x05;
    pub const TRAP_REPRESS: u8 = 0x07;
    pub const GET_RESPONSE: u8 = 0x81;
}

/// Why an agent refuses a request, as the status field encodes it.
#[derive(Clone, Copy, Debug)]
pub enum Status {
    BadVersion = 0x04,
    UnsupportedAttribute = 0x0c,
    InvalidValue = 0x1c,
}

/// The bytes of one attribute.
pub type Block = [u8; 64];

layout! {
    /// A datagram as subnet management sees it. Performance management keeps its data in the
    /// same place.
    pub struct Mad: 256 bytes {
        pub base_version: u8,
        pub class: u8,
        pub class_version: u8,
        pub method: u8,
        pub status: U16,
        pub hop_pointer: u8,
        pub hop_count: u8,
        pub transaction: U64,
        pub attribute: U16,
        _reserved: U16,
        pub modifier: U32,
        pub m_key: U64,
        pub directed_source: U16,
        pub directed_destination: U16,
        _reserved2: [u8; 28],
        pub data: Block,
        pub initial_path: [u8; 64],
        pub return_path: [u8; 64],
    }
}

impl Mad {
    pub const VERSION: u8 = 1;
    /// In the status of a directed-route packet: it is on its way back.
    pub const RETURNING: u16 = 1 << 15;

    pub fn new(class: u8, method: u8, attribute: u16, data: &impl Layout) -> Self {
        Self {
            base_version: Self::VERSION,
            class,
            class_version: Self::VERSION,
            method,
            attribute: attribute.into(),
            data: overlay(data),
            ..Self::new_zeroed()
        }
    }

    pub fn parse(packet: &Packet) -> Option<Self> {
        Self::read_from_bytes(&packet.payload).ok()
    }

    pub fn is_subnet_management(&self) -> bool {
        matches!(self.class, class::SUBNET | class::SUBNET_DIRECTED)
    }

    /// The value that a Set carries. A Get has none.
    pub fn new_value<T: Layout>(&self) -> Option<T> {
        (self.method == method::SET).then(|| overlay(&self.data))
    }

    pub fn response(&self, outcome: Result<Block, Status>) -> Self {
        Self {
            method: method::GET_RESPONSE,
            status: outcome.err().map_or(0, |status| status as u16).into(),
            data: outcome.unwrap_or(self.data),
            ..*self
        }
    }

    /// Wraps the datagram for the management queue pair that its class belongs to.
    pub fn packet(&self, source: Lid, destination: Lid) -> Packet {
        let management = self.is_subnet_management();
        let (qp, qkey) = if management {
            (SUBNET_QP, 0)
        } else {
            (GENERAL_SERVICES_QP, GENERAL_SERVICES_QKEY)
        };
        Packet {
            route: Route {
                destination,
                source,
                management,
                ..Route::default()
            },
            pkey: DEFAULT_PKEY,
            destination_qp: qp,
            body: Body::Datagram(Datagram {
                qkey,
                source_qp: qp,
                immediate: None,
                solicited: false,
            }),
            payload: self.as_bytes().to_vec(),
        }
    }
}

layout! {
    pub struct NodeInfo: 40 bytes {
        pub base_version: u8,
        pub class_version: u8,
        pub node_type: u8,
        pub ports: u8,
        pub system_guid: U64,
        pub node_guid: U64,
        pub port_guid: U64,
        pub partition_capacity: U16,
        pub device: U16,
        pub revision: U32,
        pub local_port_and_vendor: U32,
    }
}

impl NodeInfo {
    pub const LOCAL_PORT: Field = Field::bits(31, 24);
    pub const VENDOR: Field = Field::bits(23, 0);
}

layout! {
    pub struct SwitchInfo: 20 bytes {
        pub linear_capacity: U16,
        pub random_capacity: U16,
        pub multicast_capacity: U16,
        pub linear_top: U16,
        pub default_ports: [u8; 3],
        pub lifetime_and_change: u8,
        _lids_per_port: U16,
        pub enforcement_capacity: U16,
        pub capabilities: u8,
        _unsupported: [u8; 3],
    }
}

impl SwitchInfo {
    pub const LIFETIME: Field = Field::bits(7, 3);
    pub const PORT_STATE_CHANGE: Field = Field::bit(2);
    pub const INBOUND_ENFORCEMENT: Field = Field::bit(7);
    pub const OUTBOUND_ENFORCEMENT: Field = Field::bit(6);
}

layout! {
    pub struct PortInfo: 64 bytes {
        pub m_key: U64,
        pub gid_prefix: U64,
        pub lid: U16,
        pub manager_lid: U16,
        pub capabilities: U32,
        _diagnostic_code: U16,
        pub m_key_lease: U16,
        pub local_port: u8,
        pub width_enabled: u8,
        pub width_supported: u8,
        pub width_active: u8,
        pub speed_supported_and_state: u8,
        pub physical_and_default_state: u8,
        pub protection_and_lmc: u8,
        pub speed_active_and_enabled: u8,
        pub neighbor_mtu_and_manager_sl: u8,
        pub vl_capacity: u8,
        pub high_priority_limit: u8,
        pub arbitration_capacity: [u8; 2],
        pub mtu_capacity: u8,
        pub stall_count_and_queue_life: u8,
        pub vls_and_enforcement: u8,
        pub m_key_violations: U16,
        pub pkey_violations: U16,
        pub qkey_violations: U16,
        pub guid_capacity: u8,
        pub reregister_and_timeout: u8,
        pub response_time: u8,
        pub error_thresholds: u8,
        _unsupported: [u8; 10],
    }
}

impl PortInfo {
    pub const SPEED_SUPPORTED: Field = HIGH_NIBBLE;
    pub const STATE: Field = LOW_NIBBLE;
    pub const PHYSICAL_STATE: Field = HIGH_NIBBLE;
    pub const LINK_DOWN_DEFAULT: Field = LOW_NIBBLE;
    pub const PROTECTION: Field = Field::bits(7, 6);
    pub const LMC: Field = Field::bits(2, 0);
    pub const SPEED_ACTIVE: Field = HIGH_NIBBLE;
    pub const SPEED_ENABLED: Field = LOW_NIBBLE;
    pub const NEIGHBOR_MTU: Field = HIGH_NIBBLE;
    pub const MANAGER_SL: Field = LOW_NIBBLE;
    pub const VL_CAPACITY: Field = HIGH_NIBBLE;
    pub const OPERATIONAL_VLS: Field = HIGH_NIBBLE;
    pub const ENFORCE_INBOUND: Field = Field::bit(3);
    pub const ENFORCE_OUTBOUND: Field = Field::bit(2);
    pub const SUBNET_TIMEOUT: Field = Field::bits(4, 0);
}
