// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The default subnet, managed from `node1` by the packets that a real manager would send.

mod partitions;

use std::time::Duration;

use super::burst::{Burst, Message, Trap};
use super::cable::{Speed, Width};
use super::mad::{class, method, Mad, PortInfo, SwitchInfo};
use super::port::State;
use super::sma::Attribute;
use super::switch::SMP_BUFFER;
use super::*;
use crate::layout::{overlay, FromZeros, Layout, U16};
use crate::packet::{Lid, FIRST_MULTICAST_LID, PERMISSIVE_LID};

const MANAGER: PortId = PortId { node: 0, number: 1 };
const NODE2: PortId = PortId { node: 1, number: 1 };
const PASSIVE: PortId = PortId { node: 2, number: 1 };
const TRUNK: PortId = PortId { node: 3, number: 7 };
/// Directed routes. The LIDs are 1 for the manager, then 2 to 5 in this order.
const TO_SWITCH1: &[u8] = &[1];
const TO_SWITCH2: &[u8] = &[1, 7];
const TO_PASSIVE: &[u8] = &[1, 2];
const NODE2_LID: Lid = 5;

struct Subnet(Fabric);

fn directed(
    path: &[u8],
    method: u8,
    attribute: Attribute,
    modifier: u32,
    data: &impl Layout,
) -> Mad {
    let mut mad = Mad::new(class::SUBNET_DIRECTED, method, attribute as u16, data);
    mad.modifier.set(modifier);
    (mad.hop_pointer, mad.hop_count) = (1, path.len() as u8);
    mad.initial_path[1..=path.len()].copy_from_slice(path);
    (mad.directed_source, mad.directed_destination) = (U16::MAX_VALUE, U16::MAX_VALUE);
    mad
}

fn port_info(lid: Lid, state: u8) -> PortInfo {
    let mut info = PortInfo::new_zeroed();
    (info.lid, info.manager_lid, info.speed_supported_and_state) = (lid.into(), 1.into(), state);
    info
}

impl Subnet {
    fn new(seed: Option<u64>) -> Self {
        let mut fabric = Fabric::new(topology::DEFAULT.parse().unwrap(), seed);
        for (port, lid) in [(MANAGER, 1), (NODE2, NODE2_LID)] {
            fabric.reset_adapter(port.node);
            fabric.set_opened(port, true);
            fabric[port].info.lid.set(lid);
        }
        Self(fabric)
    }

    fn configured() -> Self {
        let mut subnet = Self::new(None);
        for (path, lid) in [(TO_SWITCH1, 2), (TO_SWITCH2, 3), (TO_PASSIVE, 4)] {
            subnet.set(path, Attribute::PortInfo, 0, &port_info(lid, 0));
        }
        for (path, ports) in [
            (TO_SWITCH1, [0xff, 1, 0, 7, 2, 7u8]),
            (TO_SWITCH2, [0xff, 7, 7, 0, 7, 1]),
        ] {
            let mut info = SwitchInfo::new_zeroed();
            info.linear_top.set(NODE2_LID);
            subnet.set(path, Attribute::SwitchInfo, 0, &info);
            subnet.set(path, Attribute::LinearTable, 0, &ports);
        }
        let linked = subnet
            .0
            .nodes
            .iter_mut()
            .flat_map(|node| &mut node.ports)
            .filter(|port| port.state != State::Down);
        linked.for_each(|port| port.state = State::Active);
        subnet
    }

    /// Runs until all is quiet, and returns the packets that reached an adapter.
    fn settle(&mut self) -> Vec<(PortId, Packet)> {
        let mut packets = Vec::new();
        loop {
            while let Some((port, delivery)) = self.0.next_delivery() {
                if let Delivery::Packet(packet) = delivery {
                    packets.push((port, packet));
                }
            }
            let Some(due) = self.0.next_due() else {
                return packets;
            };
            self.0.now = due;
            self.0.run_next_task();
        }
    }

    fn ask(&mut self, request: &Mad, lid: Lid) -> Option<Mad> {
        self.0.send(
            MANAGER,
            request.packet(if lid == PERMISSIVE_LID { lid } else { 1 }, lid),
        );
        self.settle()
            .first()
            .and_then(|(_, packet)| Mad::parse(packet))
    }

    fn try_set(
        &mut self,
        path: &[u8],
        attribute: Attribute,
        modifier: u32,
        data: &impl Layout,
    ) -> Option<u16> {
        let response = self.ask(
            &directed(path, method::SET, attribute, modifier, data),
            PERMISSIVE_LID,
        );
        response.map(|response| response.status.get() & !Mad::RETURNING)
    }

    fn set(&mut self, path: &[u8], attribute: Attribute, modifier: u32, data: &impl Layout) {
        assert_eq!(self.try_set(path, attribute, modifier, data), Some(0));
    }

    /// The adapters that a data packet from the manager's port reaches.
    fn reached_by(&mut self, lid: Lid) -> Vec<PortId> {
        self.0.send(
            MANAGER,
            Mad::new(class::ADMINISTRATION, method::TRAP, 0, &()).packet(1, lid),
        );
        self.settle().into_iter().map(|(port, _)| port).collect()
    }
}

#[test]
fn a_faulty_cable_retrains_both_ends_and_counts_errors_only_while_it_links() {
    let mut fabric = Subnet::configured().0;
    let cable = Cable {
        width: Width::X1,
        speed: Speed::Ddr,
        symbol_errors: 30,
    };
    fabric.now += Duration::from_secs(5);
    fabric.replace_cable(NODE2, cable);
    let ends = [NODE2, fabric[NODE2].peer.unwrap()];
    for end in ends {
        let info = fabric[end].report(end.number);
        assert_eq!(fabric[end].state, State::Initialize);
        assert_eq!((info.width_active, info.width_enabled), (1, 3));
        assert_eq!(info.speed_active_and_enabled, 0x27);
    }
    for plugged in [false, true] {
        fabric.now += Duration::from_secs(2);
        fabric.set_plugged(NODE2, plugged);
    }
    assert_eq!(ends.map(|end| fabric[end].counters.symbol_errors), [60; 2]);
}

#[test]
fn directed_routes_work_before_any_table_exists() {
    let mut subnet = Subnet::new(None);
    let mut name = |path| {
        let response = subnet.ask(
            &directed(path, method::GET, Attribute::NodeDescription, 0, &()),
            PERMISSIVE_LID,
        )?;
        assert_eq!(response.hop_pointer, 1);
        Some(
            String::from_utf8_lossy(&response.data)
                .trim_end_matches('\0')
                .to_owned(),
        )
    };
    assert_eq!(name(TO_SWITCH2).as_deref(), Some("switch2"));
    assert_eq!(name(&[1, 7, 8, 2]).as_deref(), Some("passive"));
    for dead_end in [&[1, 3][..], &[1, 200], &[1, 2, 1]] {
        assert_eq!(name(dead_end), None);
    }
}

#[test]
fn a_directed_route_may_start_at_a_lid() {
    let mut request = directed(&[7], method::GET, Attribute::NodeDescription, 0, &());
    (request.hop_pointer, request.directed_source) = (0, 1.into());
    assert!(Subnet::configured()
        .ask(&request, 2)
        .unwrap()
        .data
        .starts_with(b"switch2"));
}

#[test]
fn a_wrong_route_loses_the_packet() {
    let mut subnet = Subnet::configured();
    assert_eq!(subnet.reached_by(NODE2_LID), [NODE2]);
    let (no_path, wrong_host, no_cable, back, in_a_loop) = (0xff, 2, 3, 7, 8u8);
    for port in [no_path, wrong_host, no_cable, back, in_a_loop] {
        subnet.set(
            TO_SWITCH2,
            Attribute::LinearTable,
            0,
            &[0xff, 7, 7, 0, 7, port],
        );
        assert_eq!(subnet.reached_by(NODE2_LID), [], "by port {port}");
    }
    subnet.set(
        TO_SWITCH2,
        Attribute::LinearTable,
        0,
        &[0xff, 7, 7, 0, 7, 8u8],
    );
    subnet.set(
        TO_SWITCH1,
        Attribute::LinearTable,
        0,
        &[0xff, 1, 0, 7, 2, 2u8],
    );
    assert_eq!(subnet.reached_by(NODE2_LID), []);
    assert_eq!(subnet.0.nodes[PASSIVE.node].counters.packets_misrouted, 1);
}

#[test]
fn multicast_follows_its_table_and_a_loop_in_it_ends() {
    let mut subnet = Subnet::configured();
    assert_eq!(subnet.reached_by(FIRST_MULTICAST_LID), []);
    for path in [TO_SWITCH1, TO_SWITCH2] {
        subnet.set(
            path,
            Attribute::MulticastTable,
            0,
            &[U16::new((1 << 1) | (1 << 7)), U16::MAX_VALUE],
        );
    }
    assert_eq!(subnet.reached_by(FIRST_MULTICAST_LID), [NODE2]);
    assert!(subnet.reached_by(FIRST_MULTICAST_LID + 1).len() > 10);
}

#[test]
fn data_need_an_active_link_and_states_cannot_be_skipped() {
    let mut subnet = Subnet::configured();
    subnet.0.set_plugged(TRUNK, false);
    subnet.0.set_plugged(TRUNK, true);
    subnet.settle();
    assert_eq!(
        subnet.try_set(TO_SWITCH1, Attribute::PortInfo, 7, &port_info(0, 4)),
        Some(0x1c)
    );
    for state in [3, 4] {
        assert_eq!(subnet.reached_by(NODE2_LID), []);
        for path in [TO_SWITCH1, TO_SWITCH2] {
            subnet.set(path, Attribute::PortInfo, 7, &port_info(0, state));
        }
    }
    assert_eq!(subnet.reached_by(NODE2_LID), [NODE2]);
}

#[test]
fn a_switch_reports_a_lost_link() {
    let mut subnet = Subnet::configured();
    subnet.0.set_plugged(PASSIVE, false);
    let traps = subnet.settle();
    let [(MANAGER, trap)] = &traps[..] else {
        panic!("{traps:?}")
    };
    assert_eq!(
        Mad::parse(trap).unwrap().data[..12],
        [0x81, 0, 0, 2, 0, 128, 0, 2, 0, 0, 0, 2]
    );
}

#[test]
fn a_burst_keeps_its_count_and_its_pace() {
    for message in [Message::Trap(Trap::FlowControl), Message::PathQuery] {
        let mut subnet = Subnet::configured();
        subnet.0.emit(Burst {
            port: PASSIVE,
            message,
            count: 100,
            gap: Duration::from_millis(1),
        });
        assert_eq!((subnet.settle().len(), subnet.0.now.as_millis()), (100, 99));
    }
}

#[test]
fn a_strict_switch_drops_what_its_buffer_cannot_hold() {
    for (seed, answered) in [(None, 20), (Some(1), SMP_BUFFER)] {
        let mut subnet = Subnet::new(seed);
        let request = directed(TO_SWITCH1, method::GET, Attribute::NodeInfo, 0, &());
        (0..20).for_each(|_| {
            subnet
                .0
                .send(MANAGER, request.packet(PERMISSIVE_LID, PERMISSIVE_LID))
        });
        assert_eq!(subnet.settle().len(), answered);
        assert_eq!(
            subnet.0.nodes[TRUNK.node].counters.smps_overflowed,
            20 - answered as u64
        );
    }
}

#[test]
fn a_set_without_the_m_key_gets_no_answer() {
    let mut subnet = Subnet::configured();
    let mut info = port_info(4, 0);
    info.m_key.set(42);
    subnet.set(TO_PASSIVE, Attribute::PortInfo, 0, &info);
    assert_eq!(
        subnet.try_set(TO_PASSIVE, Attribute::PortInfo, 0, &port_info(9, 0)),
        None
    );
    assert_eq!(
        (
            subnet.0[PASSIVE].lid(),
            subnet.0[PASSIVE].info.m_key_violations.get()
        ),
        (4, 1)
    );
}

#[test]
fn port_counters_count_and_clear() {
    let mut subnet = Subnet::configured();
    let mut transmitted = |method| {
        let response = subnet
            .ask(
                &Mad::new(class::PERFORMANCE, method, 0x12, &[0, 7, 0xff, 0xffu8]),
                2,
            )
            .unwrap();
        subnet.reached_by(NODE2_LID);
        u32::from_be_bytes(overlay(&response.data[32..]))
    };
    assert_eq!(
        [method::SET, method::GET, method::GET].map(&mut transmitted),
        [0, 1, 2]
    );
}

#[test]
fn a_request_with_any_contents_is_answered_or_dropped() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut answered = 0;
    for _ in 0..200 {
        let mut subnet = Subnet::configured();
        for _ in 0..100 {
            let data: [u8; 64] = std::array::from_fn(|_| rng.u8(..) >> rng.u8(..8));
            let path: Vec<u8> = (0..rng.u8(..5))
                .map(|_| [1, 2, 7, 8, 0][rng.usize(..5)])
                .collect();
            let mut request = directed(
                &path,
                rng.u8(1..3),
                Attribute::NodeInfo,
                rng.u32(..) >> rng.u8(..32),
                &data,
            );
            request.attribute.set(rng.u16(0x10..0x20));
            request.class =
                [class::SUBNET_DIRECTED, class::SUBNET, class::PERFORMANCE][rng.usize(..3)];
            request.hop_pointer = rng.u8(..3);
            answered += usize::from(
                subnet
                    .ask(&request, [PERMISSIVE_LID, 2, 3, 4][rng.usize(..4)])
                    .is_some(),
            );
        }
    }
    assert!(answered > 1000);
}
