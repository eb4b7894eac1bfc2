// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The subnet: nodes, the links between them, and the packets on their way.

pub mod burst;
pub mod cable;
mod directed;
pub mod faults;
mod forwarding;
pub mod mad;
mod management;
pub mod node;
pub mod partition;
mod pma;
pub mod port;
mod port_counters;
mod sma;
mod switch;
#[cfg(test)]
mod tests;
pub mod topology;
pub mod traffic;
mod transit;
mod unsolicited;

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use crate::agenda::{Agenda, Time};
use crate::packet::Packet;
use crate::strict::Strictness;
use burst::{Burst, Trap};
use cable::Cable;
use node::{Node, ADAPTER_CAPABILITIES};
use port::{Port, State};
use topology::Topology;
use transit::Transit;

pub use topology::{NodeId, PortId};

/// What the subnet has for a modelled adapter.
pub enum Delivery {
    Packet(Packet),
    PortActive(bool),
}

enum Task {
    /// A delayed packet reaches the end of its link.
    Arrive(Transit),
    /// A switch gets round to a buffered subnet management packet.
    Unbuffer(Transit),
    Emit(Burst),
}

pub struct Fabric {
    pub nodes: Vec<Node>,
    pub now: Time,
    /// Packets that cross their link in no time.
    in_transit: VecDeque<Transit>,
    deliveries: VecDeque<(PortId, Delivery)>,
    agenda: Agenda<Task>,
    strictness: Strictness,
    loss: fastrand::Rng,
    last_transaction: u64,
}

impl Fabric {
    pub fn new(topology: Topology, seed: Option<u64>) -> Self {
        let mut fabric = Self {
            nodes: topology.nodes.into_iter().map(Node::new).collect(),
            now: Time::ZERO,
            in_transit: VecDeque::new(),
            deliveries: VecDeque::new(),
            agenda: Agenda::default(),
            strictness: Strictness::new(seed),
            loss: fastrand::Rng::with_seed(seed.unwrap_or_default()),
            last_transaction: 0,
        };
        for (near, far) in topology.links {
            fabric[near].peer = Some(far);
            fabric[far].peer = Some(near);
            fabric.train(near);
        }
        fabric
    }

    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.nodes.iter().position(|node| node.record.name == name)
    }

    pub fn physical_port(&self, node: NodeId, number: u8) -> Option<PortId> {
        self.nodes[node]
            .has_physical_port(number)
            .then_some(PortId { node, number })
    }

    fn end_port(&self, port: PortId) -> PortId {
        PortId {
            number: self.nodes[port.node].end_port(port.number),
            ..port
        }
    }

    /// Hands `node` to a modelled adapter that has just been reset, and so has its ports closed.
    pub fn reset_adapter(&mut self, node: NodeId) {
        self.nodes[node].has_host = true;
        for number in 1..=self.nodes[node].record.ports {
            let port = PortId { node, number };
            self[port].reset(ADAPTER_CAPABILITIES);
            self.train(port);
        }
    }

    pub fn set_opened(&mut self, port: PortId, opened: bool) {
        self[port].opened = opened;
        self.train(port);
    }

    /// Pulls or inserts the cable, whichever of its ends `port` is.
    pub fn set_plugged(&mut self, port: PortId, plugged: bool) {
        for end in [Some(port), self[port].peer].into_iter().flatten() {
            self[end].unplugged = !plugged;
        }
        self.train(port);
    }

    /// Swaps the cable of `port` for another, over which the link trains again.
    pub fn replace_cable(&mut self, port: PortId, cable: Cable) {
        let now = self.now;
        for end in [Some(port), self[port].peer].into_iter().flatten() {
            self[end].count_symbol_errors(now);
            self[end].faults.cable = cable;
        }
        self.retrain(port);
    }

    /// Brings the link of `port` up or down, as its two ends allow.
    fn train(&mut self, port: PortId) {
        let possible =
            self[port].can_link() && self[port].peer.is_some_and(|peer| self[peer].can_link());
        if possible == (self[port].state == State::Down) {
            self.set_link_state(
                port,
                if possible {
                    State::Initialize
                } else {
                    State::Down
                },
            );
        }
    }

    fn retrain(&mut self, port: PortId) {
        if self[port].state != State::Down {
            self.set_link_state(port, State::Down);
        }
        self.train(port);
    }

    fn set_link_state(&mut self, port: PortId, state: State) {
        let Some(peer) = self[port].peer else { return };
        let now = self.now;
        for end in [port, peer] {
            self[end].count_symbol_errors(now);
            self.set_port_state(end, state);
            self[end].counters.link_downed += u64::from(state == State::Down);
        }
        for end in [port, peer] {
            if let Some(switch) = &mut self.nodes[end.node].switch {
                switch.note_port_state_change();
                self.raise_trap(end, Trap::LinkState);
            }
        }
    }

    fn set_port_state(&mut self, port: PortId, state: State) {
        let was_active = self[port].state == State::Active;
        self[port].state = state;
        if self.nodes[port.node].has_host && was_active != (state == State::Active) {
            self.deliveries
                .push_back((port, Delivery::PortActive(!was_active)));
        }
    }

    /// Moves packets until an adapter has something to take, or all are at rest.
    pub fn next_delivery(&mut self) -> Option<(PortId, Delivery)> {
        while self.deliveries.is_empty() {
            let transit = self.in_transit.pop_front()?;
            self.arrive(transit);
        }
        self.deliveries.pop_front()
    }

    pub fn next_due(&self) -> Option<Time> {
        self.agenda.next_due()
    }

    pub fn run_next_task(&mut self) {
        match self.agenda.pop() {
            Some(Task::Arrive(transit)) => self.arrive(transit),
            Some(Task::Unbuffer(transit)) => self.unbuffer(transit),
            Some(Task::Emit(burst)) => self.emit(burst),
            None => {}
        }
    }
}

impl Index<PortId> for Fabric {
    type Output = Port;

    fn index(&self, port: PortId) -> &Port {
        &self.nodes[port.node].ports[usize::from(port.number)]
    }
}

impl IndexMut<PortId> for Fabric {
    fn index_mut(&mut self, port: PortId) -> &mut Port {
        &mut self.nodes[port.node].ports[usize::from(port.number)]
    }
}
