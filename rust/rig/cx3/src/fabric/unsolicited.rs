// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What nodes send to the subnet manager of their own accord: traps and path queries.

use super::burst::{Burst, Message, Trap};
use super::mad::{class, method, Mad};
use super::{Fabric, PortId, Task};
use crate::layout::{layout, overlay, FromZeros, U16, U32, U64};

const NOTICE: u16 = 0x02;
const GENERIC_URGENT: u8 = 0x81;
const GENERIC_INFORMATIONAL: u8 = 0x84;
const OTHER_LOCAL_CHANGES: u8 = 1;
const DESCRIPTION_CHANGED: u16 = 1;

const ADMINISTRATION_VERSION: u8 = 2;
const PATH_RECORD: u16 = 0x35;
const BY_BOTH_LIDS: u64 = 0b11 << 4;

layout! {
    /// The details are the union of what the traps above report.
    struct Notice: 22 bytes {
        kind: u8,
        producer: [u8; 3],
        number: U16,
        issuer: U16,
        _count: U16,
        switch_lid: U16,
        port_lid: U16,
        port: u8,
        local_changes: u8,
        capabilities: U32,
        changes: U16,
    }
}

layout! {
    struct PathQuery: 100 bytes {
        header: [u8; 24],
        _transfer_and_key: [u8; 24],
        components: U64,
        _service_and_gids: [u8; 40],
        destination: U16,
        source: U16,
    }
}

impl Fabric {
    /// Whether a manager has told `port`'s node where to find it.
    pub fn knows_manager(&self, port: PortId) -> bool {
        self[self.end_port(port)].info.manager_lid != 0
    }

    pub fn emit(&mut self, burst: Burst) {
        match burst.message {
            Message::Trap(trap) => self.raise_trap(burst.port, trap),
            Message::PathQuery => self.query_path(burst.port),
        }
        if burst.count > 1 {
            self.agenda.add(
                self.now + burst.gap,
                Task::Emit(Burst {
                    count: burst.count - 1,
                    ..burst
                }),
            );
        }
    }

    pub fn raise_trap(&mut self, port: PortId, trap: Trap) {
        if !self.knows_manager(port) {
            return;
        }
        let info = self[self.end_port(port)].info;
        let mut notice = Notice {
            kind: GENERIC_URGENT,
            producer: [0, 0, self.nodes[port.node].record.kind as u8],
            number: trap.number().into(),
            issuer: info.lid,
            ..Notice::new_zeroed()
        };
        match trap {
            Trap::LinkState => notice.switch_lid = info.lid,
            Trap::LinkIntegrity | Trap::BufferOverrun | Trap::FlowControl => {
                notice.port_lid = info.lid;
                notice.port = port.number;
            }
            Trap::Capabilities | Trap::Description => {
                notice.kind = GENERIC_INFORMATIONAL;
                notice.port_lid = info.lid;
                notice.capabilities = info.capabilities;
            }
        }
        if let Trap::Description = trap {
            notice.local_changes = OTHER_LOCAL_CHANGES;
            notice.changes.set(DESCRIPTION_CHANGED);
        }
        let mut mad = Mad::new(class::SUBNET, method::TRAP, NOTICE, &notice);
        mad.transaction = self.next_transaction();
        mad.m_key = info.m_key;
        self.nodes[port.node].counters.traps_sent += 1;
        if self.nodes[port.node].has_host {
            // Firmware cannot send. The driver forwards any trap that it receives from LID 0.
            self.loop_back(port, mad.packet(0, info.lid.get()));
        } else {
            self.send(port, mad.packet(info.lid.get(), info.manager_lid.get()));
        }
    }

    /// Asks the subnet administrator for the path to its own port, in the default partition.
    fn query_path(&mut self, port: PortId) {
        let Some(pkey) = self[self.end_port(port)].default_pkey() else {
            return;
        };
        let info = self[self.end_port(port)].info;
        let mut header = Mad::new(class::ADMINISTRATION, method::GET, PATH_RECORD, &());
        header.class_version = ADMINISTRATION_VERSION;
        header.transaction = self.next_transaction();
        let query: Mad = overlay(&PathQuery {
            header: overlay(&header),
            components: BY_BOTH_LIDS.into(),
            destination: info.manager_lid,
            source: info.lid,
            ..PathQuery::new_zeroed()
        });
        self.nodes[port.node].counters.queries_sent += 1;
        let mut packet = query.packet(info.lid.get(), info.manager_lid.get());
        packet.pkey = pkey;
        self.send(port, packet);
    }

    fn next_transaction(&mut self) -> U64 {
        self.last_transaction += 1;
        self.last_transaction.into()
    }
}
