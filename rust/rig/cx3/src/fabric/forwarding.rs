// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! How a packet gets from port to port: by LID, and only along the tables the manager wrote.

use super::faults::Hold;
use super::port::State;
use super::switch::SMP_BUFFER;
use super::transit::Transit;
use super::{Delivery, Fabric, PortId, Task};
use crate::packet::{Packet, PERMISSIVE_LID};
use crate::strict::Pause;

/// These two stand in for packet lifetimes and link buffers: they end a routing loop.
const MAX_HOPS: u8 = 64;
const MAX_IN_TRANSIT: usize = 1 << 16;

impl Fabric {
    /// Sends a packet that starts at `port`'s node.
    pub fn send(&mut self, port: PortId, packet: Packet) {
        let port = self.end_port(port);
        if port.number == 0 || self[port].has_lid(packet.route.destination) {
            if packet.route.management || self[port].state == State::Active {
                self.in_transit.push_back(Transit {
                    port,
                    packet,
                    hops: 0,
                });
            }
            return;
        }
        self.transmit(port, packet, 0);
    }

    /// Hands a packet to the adapter that owns `port`, without using the link.
    pub fn loop_back(&mut self, port: PortId, packet: Packet) {
        self.deliveries.push_back((port, Delivery::Packet(packet)));
    }

    /// Puts a packet on the link of `port`.
    pub(super) fn transmit(&mut self, port: PortId, packet: Packet, hops: u8) {
        if self[port].state == State::Active && self.stops_outbound(port, &packet) {
            return;
        }
        let congested = self.in_transit.len() + self.agenda.len() >= MAX_IN_TRANSIT;
        let node = &mut self.nodes[port.node];
        let exit = &mut node.ports[usize::from(port.number)];
        let needed = if packet.route.management {
            State::Initialize
        } else {
            State::Active
        };
        let passes = exit.state >= needed
            && packet.payload.len() <= exit.mtu()
            && hops < MAX_HOPS
            && !congested;
        let Some(peer) = exit.peer.filter(|_| passes) else {
            exit.counters.transmit_discards += 1;
            return;
        };
        exit.counters.transmitted.add(&packet);
        if exit.faults.drops(&packet, &mut self.loss) {
            node.counters.packets_dropped += 1;
            return;
        }
        let transit = Transit {
            port: peer,
            packet,
            hops: hops + 1,
        };
        match &mut exit.faults.hold {
            Some(hold) if hold.wants(&transit.packet) => {
                node.counters.packets_dropped += u64::from(!hold.keep(transit));
            }
            _ => self.cross(port, transit),
        }
    }

    /// Lets the packets of a hold that has ended at `port` go on, in their order.
    pub fn release(&mut self, port: PortId, hold: Hold) {
        for transit in hold.packets {
            self.cross(port, transit);
        }
    }

    fn cross(&mut self, from: PortId, transit: Transit) {
        let now = self.now;
        match self[from].faults.arrival(now) {
            due if due > self.now => _ = self.agenda.add(due, Task::Arrive(transit)),
            _ => self.in_transit.push_back(transit),
        }
    }

    pub(super) fn arrive(&mut self, transit: Transit) {
        let Transit { port, packet, hops } = &transit;
        let needed = if packet.route.management {
            State::Initialize
        } else {
            State::Armed
        };
        if self[*port].state < needed {
            return;
        }
        if *hops != 0 {
            self[*port].counters.received.add(packet);
        }
        if self.stops_inbound(*port, packet) {
            return;
        }
        let node = &mut self.nodes[port.node];
        match &mut node.switch {
            None => self.accept(transit.port, transit.packet),
            Some(_) if !packet.route.management || !self.strictness.is_on() => self.relay(transit),
            Some(switch) if switch.buffered_smps == SMP_BUFFER => {
                node.counters.smps_overflowed += 1;
                self[*port].counters.management_dropped += 1;
            }
            Some(switch) => {
                switch.buffered_smps += 1;
                switch.busy_until =
                    switch.busy_until.max(self.now) + self.strictness.pause(Pause::Smp);
                self.agenda.add(switch.busy_until, Task::Unbuffer(transit));
            }
        }
    }

    pub(super) fn unbuffer(&mut self, transit: Transit) {
        if let Some(switch) = &mut self.nodes[transit.port.node].switch {
            switch.buffered_smps -= 1;
        }
        self.relay(transit);
    }

    fn relay(&mut self, Transit { port, packet, hops }: Transit) {
        let node = &self.nodes[port.node];
        let Some(switch) = &node.switch else { return };
        let lid = packet.route.destination;
        if packet.is_multicast() {
            let wanted = |&number: &u8| number != port.number && switch.multicasts_to(lid, number);
            for number in (1..=node.record.ports).filter(wanted).collect::<Vec<_>>() {
                self.transmit(PortId { number, ..port }, packet.clone(), hops);
            }
            return;
        }
        match if lid == PERMISSIVE_LID {
            Some(0)
        } else {
            switch.unicast_port(lid)
        } {
            Some(0) => self.accept(port, packet),
            Some(number) if node.has_physical_port(number) && number != port.number => {
                self.transmit(PortId { number, ..port }, packet, hops);
            }
            _ => {
                self[port].counters.relay_errors += 1;
                self.nodes[port.node].counters.packets_misrouted += 1;
            }
        }
    }

    /// Ends a packet's journey at the node of `port`, if it is meant for it.
    fn accept(&mut self, port: PortId, packet: Packet) {
        let lid = packet.route.destination;
        let addressed = self[self.end_port(port)].has_lid(lid)
            || packet.is_multicast()
            || lid == PERMISSIVE_LID && packet.route.management;
        if !addressed {
            self[port].counters.receive_errors += 1;
            self.nodes[port.node].counters.packets_misrouted += 1;
        } else if self.nodes[port.node].has_host {
            self.loop_back(port, packet);
        } else {
            self.manage(port, &packet);
        }
    }
}
