// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The performance management agent and the port counters that it serves.

use super::mad::{method, Block, Mad, Status};
use super::port::RESPONSE_TIME;
use super::port_counters::PortCounters;
use super::{Fabric, PortId};
use crate::layout::{layout, overlay, FromZeros, U16, U32, U64};

const CLASS_PORT_INFO: u16 = 0x01;
const PORT_COUNTERS: u16 = 0x12;
const PORT_COUNTERS_EXTENDED: u16 = 0x1d;
/// The extended counters exist, without the unicast and multicast breakdown.
const HAS_WIDE_COUNTERS: u16 = 1 << 10;

layout! {
    struct ClassPortInfo: 8 bytes {
        base_version: u8,
        class_version: u8,
        capabilities: U16,
        response_time: U32,
    }
}

layout! {
    struct Selection: 4 bytes {
        _reserved: u8,
        port: u8,
        /// In a Set, one bit for each counter to clear.
        counters: U16,
    }
}

layout! {
    struct Narrow: 40 bytes {
        selection: Selection,
        symbol_errors: U16,
        _link_recoveries: u8,
        link_downed: u8,
        receive_errors: U16,
        _remote_errors: U16,
        relay_errors: U16,
        transmit_discards: U16,
        transmit_constraint_errors: u8,
        receive_constraint_errors: u8,
        _link_errors: [u8; 4],
        management_dropped: U16,
        traffic: [U32; 4],
    }
}

layout! {
    struct Wide: 40 bytes {
        selection: Selection,
        _reserved: U32,
        traffic: [U64; 4],
    }
}

impl PortCounters {
    /// The traffic counters in the order of both attributes.
    fn traffic(&mut self) -> [&mut u64; 4] {
        let Self {
            transmitted,
            received,
            ..
        } = self;
        [
            &mut transmitted.words,
            &mut received.words,
            &mut transmitted.packets,
            &mut received.packets,
        ]
    }

    /// Clears the traffic counters whose bit, counted from `first_bit`, is set.
    fn clear_traffic(&mut self, chosen: u16, first_bit: u16) {
        clear(chosen, (first_bit..).zip(self.traffic()));
    }

    fn narrow(&mut self, selection: Selection, cleared: u16) -> Narrow {
        let errors = [
            (0, &mut self.symbol_errors),
            (2, &mut self.link_downed),
            (3, &mut self.receive_errors),
            (5, &mut self.relay_errors),
            (6, &mut self.transmit_discards),
            (7, &mut self.transmit_constraint_errors),
            (8, &mut self.receive_constraint_errors),
            (11, &mut self.management_dropped),
        ];
        clear(cleared, errors);
        self.clear_traffic(cleared, 12);
        let saturated = |count| U16::new(u16::try_from(count).unwrap_or(u16::MAX));
        let saturated_byte = |count| u8::try_from(count).unwrap_or(u8::MAX);
        Narrow {
            selection,
            symbol_errors: saturated(self.symbol_errors),
            link_downed: saturated_byte(self.link_downed),
            receive_errors: saturated(self.receive_errors),
            relay_errors: saturated(self.relay_errors),
            transmit_discards: saturated(self.transmit_discards),
            transmit_constraint_errors: saturated_byte(self.transmit_constraint_errors),
            receive_constraint_errors: saturated_byte(self.receive_constraint_errors),
            management_dropped: saturated(self.management_dropped),
            traffic: self
                .traffic()
                .map(|count| u32::try_from(*count).unwrap_or(u32::MAX).into()),
            ..Narrow::new_zeroed()
        }
    }

    fn wide(&mut self, selection: Selection, cleared: u16) -> Wide {
        self.clear_traffic(cleared, 0);
        Wide {
            selection,
            traffic: self.traffic().map(|count| U64::new(*count)),
            ..Wide::new_zeroed()
        }
    }
}

fn clear<'a>(chosen: u16, counters: impl IntoIterator<Item = (u16, &'a mut u64)>) {
    for (bit, counter) in counters {
        if (chosen >> bit) & 1 != 0 {
            *counter = 0;
        }
    }
}

impl Fabric {
    pub(super) fn serve_performance(
        &mut self,
        arrival: PortId,
        request: &Mad,
    ) -> Result<Block, Status> {
        let selection: Selection = overlay(&request.data);
        let cleared = if request.method == method::SET {
            selection.counters.get()
        } else {
            0
        };
        let port = self.selected_port(arrival, selection.port);
        match request.attribute.get() {
            CLASS_PORT_INFO if request.method == method::GET => Ok(overlay(&ClassPortInfo {
                base_version: Mad::VERSION,
                class_version: Mad::VERSION,
                capabilities: HAS_WIDE_COUNTERS.into(),
                response_time: u32::from(RESPONSE_TIME).into(),
            })),
            PORT_COUNTERS => {
                let now = self.now;
                let port = &mut self[port?];
                port.count_symbol_errors(now);
                Ok(overlay(&port.counters.narrow(selection, cleared)))
            }
            PORT_COUNTERS_EXTENDED => Ok(overlay(&self[port?].counters.wide(selection, cleared))),
            _ => Err(Status::UnsupportedAttribute),
        }
    }
}
