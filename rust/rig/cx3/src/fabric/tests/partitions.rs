// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! P_Key tables and their enforcement. Offsets and bits are spelled as the specification has them.

use super::*;

const INBOUND: u8 = 0x08;
const OUTBOUND: u8 = 0x04;
const FULL: u16 = 0x8001;
const LIMITED: u16 = 0x0001;
const OTHER: u16 = 0x8002;
const INVALID_VALUE: u16 = 0x1c;
const PORT_COUNTERS: u16 = 0x12;

impl Subnet {
    fn get(&mut self, path: &[u8], attribute: Attribute, modifier: u32) -> [u8; 64] {
        let request = directed(path, method::GET, attribute, modifier, &());
        let response = self.ask(&request, PERMISSIVE_LID).unwrap();
        assert_eq!(response.status, Mad::RETURNING);
        response.data
    }

    fn set_pkeys(&mut self, path: &[u8], port: u32, pkeys: [u16; 2]) {
        self.set(
            path,
            Attribute::PartitionTable,
            port << 16,
            &pkeys.map(U16::new),
        );
    }

    fn enforce(&mut self, path: &[u8], port: u32, bits: u8) {
        let mut info = PortInfo::new_zeroed();
        info.vls_and_enforcement = bits;
        self.set(path, Attribute::PortInfo, port, &info);
    }

    /// What reaches the adapters after the manager's port has sent `mad` with `pkey`.
    fn send_with(&mut self, pkey: u16, mad: &Mad, lid: Lid) -> Vec<Packet> {
        self.0.send(
            MANAGER,
            Packet {
                pkey,
                ..mad.packet(1, lid)
            },
        );
        self.settle()
            .into_iter()
            .map(|(_, packet)| packet)
            .collect()
    }

    fn passes(&mut self, pkey: u16, lid: Lid) -> bool {
        let mad = Mad::new(class::ADMINISTRATION, method::TRAP, 0, &());
        !self.send_with(pkey, &mad, lid).is_empty()
    }
}

#[test]
fn nodes_report_their_capacities() {
    let mut subnet = Subnet::configured();
    assert_eq!(
        subnet.get(TO_PASSIVE, Attribute::NodeInfo, 0)[28..30],
        [0, 128]
    );
    assert_eq!(
        subnet.get(TO_SWITCH1, Attribute::NodeInfo, 0)[28..30],
        [0, 8]
    );
    assert_eq!(
        subnet.get(TO_SWITCH1, Attribute::SwitchInfo, 0)[14..17],
        [0, 32, 0xc0]
    );
}

#[test]
fn each_block_of_each_port_is_its_own_and_ends_with_the_table() {
    let mut subnet = Subnet::configured();
    let blocks = [
        (TO_PASSIVE, 0, 32),
        (TO_PASSIVE, 3, 32),
        (TO_SWITCH1, 0, 8),
        (TO_SWITCH1, 1 << 16, 32),
        (TO_SWITCH1, 8 << 16, 32),
    ];
    for (mark, (path, modifier, _)) in (1u8..).zip(blocks) {
        subnet.set(path, Attribute::PartitionTable, modifier, &[mark; 64]);
    }
    for (mark, (path, modifier, entries)) in (1u8..).zip(blocks) {
        let expected: [u8; 64] = overlay(&[mark; 64][..2 * entries]);
        assert_eq!(
            subnet.get(path, Attribute::PartitionTable, modifier),
            expected
        );
    }
    for (path, modifier) in [
        (TO_PASSIVE, 4),
        (TO_SWITCH1, 1),
        (TO_SWITCH1, (1 << 16) | 1),
        (TO_SWITCH1, 9 << 16),
        (TO_SWITCH1, 0x101 << 16),
    ] {
        let status = subnet.try_set(path, Attribute::PartitionTable, modifier, &());
        assert_eq!(status, Some(INVALID_VALUE), "{modifier:#x}");
    }
}

#[test]
fn only_external_ports_keep_the_enforcement_bits_and_the_lanes_stay() {
    let mut subnet = Subnet::configured();
    for (path, port, set, kept) in [
        (TO_SWITCH1, 1, 0x0f, 0x4c),
        (TO_SWITCH1, 1, 0x24, 0x24),
        (TO_SWITCH1, 1, 0x00, 0x20),
        (TO_SWITCH1, 0, 0x4c, 0x40),
        (TO_PASSIVE, 1, 0x4c, 0x40),
    ] {
        subnet.enforce(path, port, set);
        assert_eq!(subnet.get(path, Attribute::PortInfo, port)[43], kept);
    }
}

#[test]
fn a_switch_port_passes_what_its_table_and_its_direction_allow() {
    // Whether a full, a limited and the invalid key pass. Port 1 is the way in at the first switch,
    // and the way out at the second.
    for (path, bits, entry, expected) in [
        (TO_SWITCH1, INBOUND, FULL, [true, true, false]),
        (TO_SWITCH1, INBOUND, LIMITED, [false, true, false]),
        (TO_SWITCH1, INBOUND, OTHER, [false; 3]),
        (TO_SWITCH1, OUTBOUND, OTHER, [true; 3]),
        (TO_SWITCH2, OUTBOUND, FULL, [true, true, false]),
        (TO_SWITCH2, OUTBOUND, LIMITED, [true, false, false]),
        (TO_SWITCH2, OUTBOUND, OTHER, [false; 3]),
        (TO_SWITCH2, INBOUND, OTHER, [true; 3]),
    ] {
        let mut subnet = Subnet::configured();
        for switch in [TO_SWITCH1, TO_SWITCH2] {
            subnet.set(
                switch,
                Attribute::MulticastTable,
                0,
                &U16::new((1 << 1) | (1 << 7)),
            );
        }
        subnet.set_pkeys(path, 1, [0, entry]);
        subnet.enforce(path, 1, bits);
        for lid in [NODE2_LID, FIRST_MULTICAST_LID] {
            let passed = [FULL, LIMITED, 0].map(|pkey| subnet.passes(pkey, lid));
            assert_eq!(
                passed, expected,
                "bits {bits:#x}, entry {entry:#x}, LID {lid:#x}"
            );
        }
    }
}

#[test]
fn subnet_management_passes_any_table() {
    let mut subnet = Subnet::configured();
    for port in [1, 2] {
        subnet.set_pkeys(TO_SWITCH1, port, [0, 0]);
        subnet.enforce(TO_SWITCH1, port, INBOUND | OUTBOUND);
    }
    subnet.set_pkeys(TO_PASSIVE, 0, [0, 0]);
    let request = Mad::new(class::SUBNET, method::GET, Attribute::NodeInfo as u16, &());
    assert!(subnet.ask(&request, 4).is_some());
}

#[test]
fn discarded_packets_are_counted_by_direction_until_cleared() {
    let mut subnet = Subnet::configured();
    subnet.set_pkeys(TO_SWITCH1, 1, [0xffff, FULL]);
    subnet.enforce(TO_SWITCH1, 1, INBOUND);
    subnet.enforce(TO_SWITCH1, 7, OUTBOUND);
    for pkey in [FULL, OTHER, OTHER] {
        assert!(!subnet.passes(pkey, NODE2_LID));
    }
    let counters = subnet.0.nodes[TRUNK.node].counters.list();
    assert!(counters.contains(&("packets_constrained", 3)));
    let mut errors = |port: u8, cleared: u16| -> [u8; 2] {
        let selection = [U16::new(port.into()), cleared.into()];
        let request = Mad::new(class::PERFORMANCE, method::SET, PORT_COUNTERS, &selection);
        overlay(&subnet.ask(&request, 2).unwrap().data[16..])
    };
    assert_eq!([errors(7, 1 << 8), errors(1, 1 << 7)], [[1, 0], [0, 2]]);
    assert_eq!([errors(7, 1 << 7), errors(1, 1 << 8)], [[0, 0]; 2]);
}

#[test]
fn an_agent_answers_with_the_entry_that_admits_the_request() {
    let switch1 = PortId { number: 0, ..TRUNK };
    for (path, lid, port) in [(TO_PASSIVE, 4, PASSIVE), (TO_SWITCH1, 2, switch1)] {
        let mut subnet = Subnet::configured();
        subnet.set_pkeys(path, 0, [FULL, 0x7fff]);
        let request = Mad::new(class::PERFORMANCE, method::GET, PORT_COUNTERS, &());
        let answers = [0xffff, 0x7fff, LIMITED, OTHER]
            .map(|pkey| Some(subnet.send_with(pkey, &request, lid).first()?.pkey));
        assert_eq!(answers, [Some(0x7fff), None, Some(FULL), None]);
        assert_eq!(subnet.0[port].info.pkey_violations, 2);
    }
}

#[test]
fn a_path_query_carries_the_nodes_own_default_key() {
    for (entry, expected) in [(0xffff, Some(0xffff)), (0x7fff, Some(0x7fff)), (0, None)] {
        let mut subnet = Subnet::configured();
        subnet.set_pkeys(TO_PASSIVE, 0, [FULL, entry]);
        subnet.0.emit(Burst {
            port: PASSIVE,
            message: Message::PathQuery,
            count: 1,
            gap: Duration::ZERO,
        });
        assert_eq!(
            subnet.settle().first().map(|(_, query)| query.pkey),
            expected
        );
    }
}
