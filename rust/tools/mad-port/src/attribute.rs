// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The subnet management attributes that describe nodes and ports.

use std::fmt::{self, Write};
use zerocopy::{
    big_endian::{U16, U32, U64},
    FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned,
};

/// The payload of an SMP.
pub type Data = [u8; 64];

/// A layout that fits the payload of an SMP.
pub trait Attribute: FromBytes + IntoBytes + Immutable + Sized {
    const ID: u16;

    fn from_data(data: &Data) -> Self {
        const { assert!(size_of::<Self>() <= size_of::<Data>()) };
        let mut value = Self::new_zeroed();
        (value.as_mut_bytes()).copy_from_slice(&data[..size_of::<Self>()]);
        value
    }

    fn to_data(&self) -> Data {
        let mut data = [0; size_of::<Data>()];
        data[..size_of::<Self>()].copy_from_slice(self.as_bytes());
        data
    }
}

/// Declares an attribute, and checks its size.
#[macro_export]
macro_rules! attribute {
    ($(#[$doc:meta])* $name:ident = $id:literal, $size:literal bytes { $($fields:tt)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
        #[repr(C)]
        pub struct $name { $($fields)* }

        impl $crate::attribute::Attribute for $name {
            const ID: u16 = $id;
        }

        const _: () = assert!(size_of::<$name>() == $size);
    };
}

/// Declares a getter, and perhaps a setter, for bits `high` to `low` of a byte.
#[macro_export]
macro_rules! bits {
    ($(
        $(#[$doc:meta])* $get:ident $(, $set:ident)?: $byte:ident[$high:literal, $low:literal];
    )*) => {$(
        $(#[$doc])*
        pub fn $get(&self) -> u8 {
            self.$byte << (7 - $high) >> (7 - $high + $low)
        }

        $crate::bits!(@setter $byte $high $low $($set)?);
    )*};
    (@setter $byte:ident $high:literal $low:literal) => {};
    (@setter $byte:ident $high:literal $low:literal $set:ident) => {
        pub fn $set(&mut self, value: u8) {
            let mask = u8::MAX >> (7 - $high + $low) << $low;
            self.$byte = self.$byte & !mask | value << $low & mask;
        }
    };
}

attribute! {
    /// A node's name. Its host chooses it, so it is displayed with all but plain ASCII escaped.
    NodeDescription = 0x10, 64 bytes {
        pub text: [u8; 64],
    }
}

impl fmt::Display for NodeDescription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.text.iter().take_while(|&&byte| byte != 0);
        text.try_for_each(|&byte| match byte {
            b' '..=b'~' if !b"\\\"".contains(&byte) => f.write_char(byte.into()),
            _ => write!(f, "\\x{byte:02x}"),
        })
    }
}

pub mod node_type {
    pub const ADAPTER: u8 = 1;
    pub const SWITCH: u8 = 2;
    pub const ROUTER: u8 = 3;
}

attribute! {
    NodeInfo = 0x11, 40 bytes {
        pub base_version: u8,
        pub class_version: u8,
        pub node_type: u8,
        /// Not counting a switch's port 0.
        pub ports: u8,
        pub system_guid: U64,
        pub node_guid: U64,
        pub port_guid: U64,
        pub partition_capacity: U16,
        pub device_id: U16,
        pub revision: U32,
        /// The port by which the request came in.
        pub local_port: u8,
        vendor: [u8; 3],
    }
}

impl NodeInfo {
    pub fn is_switch(&self) -> bool {
        self.node_type == node_type::SWITCH
    }

    pub fn vendor_id(&self) -> u32 {
        let [high, middle, low] = self.vendor;
        u32::from_be_bytes([0, high, middle, low])
    }
}

attribute! {
    SwitchInfo = 0x12, 20 bytes {
        pub linear_capacity: U16,
        pub random_capacity: U16,
        pub multicast_capacity: U16,
        pub linear_top: U16,
        pub default_ports: [u8; 3],
        life_and_change: u8,
        pub lids_per_port: U16,
        pub enforcement_capacity: U16,
        abilities: u8,
        _reserved: u8,
        pub multicast_top: U16,
    }
}

impl SwitchInfo {
    bits! {
        packet_life, set_packet_life: life_and_change[7, 3];
        /// 1 once a link has come or gone. Writing 1 clears it.
        port_state_change, set_port_state_change: life_and_change[2, 2];
        /// 1 if one Set can write the SL-to-VL tables of several ports.
        optimized_sl_to_vl, set_optimized_sl_to_vl: life_and_change[0, 0];
        enhanced_port0, set_enhanced_port0: abilities[3, 3];
    }
}

/// Values of [`PortInfo::state`].
pub mod port_state {
    /// In a Set: leave it as it is.
    pub const UNCHANGED: u8 = 0;
    pub const DOWN: u8 = 1;
    pub const INIT: u8 = 2;
    pub const ARMED: u8 = 3;
    pub const ACTIVE: u8 = 4;
}

/// Bits of [`PortInfo::capabilities`].
pub mod capability {
    pub const IS_SM: u32 = 1 << 1;
    pub const SL_MAPPING: u32 = 1 << 6;
    pub const EXTENDED_SPEEDS: u32 = 1 << 14;
    pub const CLIENT_REREGISTRATION: u32 = 1 << 25;
    pub const MULTICAST_TOP: u32 = 1 << 30;
}

attribute! {
    /// The modifier is the port's number. A switch has addresses and capabilities only in port 0.
    PortInfo = 0x15, 64 bytes {
        pub m_key: U64,
        pub gid_prefix: U64,
        pub lid: U16,
        pub manager_lid: U16,
        pub capabilities: U32,
        pub diagnostic_code: U16,
        pub m_key_lease: U16,
        pub local_port: u8,
        pub width_enabled: u8,
        pub width_supported: u8,
        pub width_active: u8,
        speeds_and_state: u8,
        physical_states: u8,
        protection_and_lmc: u8,
        speeds: u8,
        mtu_and_sl: u8,
        vls_and_init: u8,
        pub high_priority_limit: u8,
        pub arbitration_capacity: [u8; 2],
        init_and_mtu: u8,
        stall_and_life: u8,
        vls_and_filters: u8,
        pub m_key_violations: U16,
        pub p_key_violations: U16,
        pub q_key_violations: U16,
        pub guid_capacity: u8,
        reregister_and_timeout: u8,
        response_time: u8,
        error_thresholds: u8,
        pub max_credit_hint: U16,
        pub round_trip_latency: U32,
        pub capabilities2: U16,
        extended_speeds: u8,
        extended_enabled: u8,
    }
}

impl PortInfo {
    bits! {
        speed_supported, set_speed_supported: speeds_and_state[7, 4];
        state, set_state: speeds_and_state[3, 0];
        physical_state, set_physical_state: physical_states[7, 4];
        link_down_default, set_link_down_default: physical_states[3, 0];
        m_key_protection, set_m_key_protection: protection_and_lmc[7, 6];
        lmc, set_lmc: protection_and_lmc[2, 0];
        speed_active, set_speed_active: speeds[7, 4];
        speed_enabled, set_speed_enabled: speeds[3, 0];
        neighbor_mtu, set_neighbor_mtu: mtu_and_sl[7, 4];
        manager_sl, set_manager_sl: mtu_and_sl[3, 0];
        vl_capacity, set_vl_capacity: vls_and_init[7, 4];
        mtu_capacity, set_mtu_capacity: init_and_mtu[3, 0];
        vl_stall_count, set_vl_stall_count: stall_and_life[7, 5];
        head_of_queue_life, set_head_of_queue_life: stall_and_life[4, 0];
        operational_vls, set_operational_vls: vls_and_filters[7, 4];
        /// Of P_Keys, on a switch's port: 2 for inbound, 1 for outbound, or both.
        enforcement, set_enforcement: vls_and_filters[3, 2];
        client_reregister, set_client_reregister: reregister_and_timeout[7, 7];
        subnet_timeout, set_subnet_timeout: reregister_and_timeout[4, 0];
        physical_error_threshold, set_physical_error_threshold: error_thresholds[7, 4];
        overrun_threshold, set_overrun_threshold: error_thresholds[3, 0];
        extended_speed_active, set_extended_speed_active: extended_speeds[7, 4];
        extended_speed_supported, set_extended_speed_supported: extended_speeds[3, 0];
        extended_speed_enabled, set_extended_speed_enabled: extended_enabled[4, 0];
    }

    pub fn has(&self, capability: u32) -> bool {
        self.capabilities.get() & capability != 0
    }

    pub fn has_link(&self) -> bool {
        self.state() > port_state::DOWN
    }

    /// The lanes in use, or 0 for an unknown code.
    pub fn link_width(&self) -> u8 {
        match self.width_active {
            1 => 1,
            2 => 4,
            4 => 8,
            8 => 12,
            16 => 2,
            _ => 0,
        }
    }

    /// The nominal speed of a lane in Mb/s, or 0 for an unknown code. `end_port` is port 0 on a
    /// switch, and otherwise the port itself.
    pub fn lane_speed(&self, end_port: &Self) -> u32 {
        let extended = match end_port.has(capability::EXTENDED_SPEEDS) {
            true => self.extended_speed_active(),
            false => 0,
        };
        match (extended, self.speed_active()) {
            (0, 1) => 2_500,
            (0, 2) => 5_000,
            (0, 4) => 10_000,
            (1, _) => 14_000,
            (2, _) => 25_000,
            (4, _) => 50_000,
            (8, _) => 100_000,
            _ => 0,
        }
    }
}

attribute! {
    SmInfo = 0x20, 21 bytes {
        pub guid: U64,
        pub key: U64,
        pub activity: U32,
        priority_and_state: u8,
    }
}

impl SmInfo {
    bits! {
        priority, set_priority: priority_and_state[7, 4];
        state, set_state: priority_and_state[3, 0];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setter_changes_only_its_own_bits() {
        let mut info = PortInfo::from_data(&[0xff; 64]);
        info.set_state(port_state::ARMED);
        info.set_vl_stall_count(0b010);
        info.set_lmc(0b1000);
        let mut expected = [0xff; 64];
        (expected[32], expected[34], expected[42]) = (0xf3, 0xf8, 0x5f);
        assert_eq!(info.to_data(), expected);
        assert_eq!((info.vl_stall_count(), info.head_of_queue_life()), (2, 31));
    }

    #[test]
    fn a_description_cannot_drive_a_terminal() {
        let mut text = [0; 64];
        text[..9].copy_from_slice(b"a \x1b[\"\n\xff\0z");
        assert_eq!(NodeDescription { text }.to_string(), r"a \x1b[\x22\x0a\xff");
    }
}
