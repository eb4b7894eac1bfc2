// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Loss, delay and holds that a test imposes on the packets that leave a port, and its cable.

use std::time::Duration;

use super::cable::Cable;
use super::traffic::Traffic;
use super::transit::Transit;
use crate::agenda::Time;
use crate::packet::Packet;

#[derive(Clone, Copy, Default)]
pub struct Loss {
    pub traffic: Traffic,
    pub percent: u8,
    /// The loss ends after this many packets.
    pub limit: Option<u64>,
}

/// Packets that wait at a port until they are released, while others pass them.
pub struct Hold {
    traffic: Traffic,
    /// Whether it takes every packet of its kind, or only the first.
    takes_all: bool,
    pub(super) packets: Vec<Transit>,
}

impl Hold {
    /// A flood must not use up the host's memory. What finds no room is lost.
    const CAPACITY: usize = 1 << 16;

    pub fn new(traffic: Traffic, takes_all: bool) -> Self {
        Self {
            traffic,
            takes_all,
            packets: Vec::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.packets.len()
    }

    pub(super) fn wants(&self, packet: &Packet) -> bool {
        (self.takes_all || self.packets.is_empty()) && self.traffic.includes(packet)
    }

    /// Returns false if it is full.
    pub(super) fn keep(&mut self, transit: Transit) -> bool {
        let has_room = self.count() < Self::CAPACITY;
        self.packets.extend(has_room.then_some(transit));
        has_room
    }
}

#[derive(Default)]
pub struct Faults {
    pub loss: Loss,
    pub hold: Option<Hold>,
    pub delay: Duration,
    /// The same at both ends of a link.
    pub cable: Cable,
    last_arrival: Time,
}

impl Faults {
    pub fn drops(&mut self, packet: &Packet, rng: &mut fastrand::Rng) -> bool {
        let Loss {
            traffic,
            percent,
            limit,
        } = &mut self.loss;
        let dropped = *percent != 0
            && *limit != Some(0)
            && traffic.includes(packet)
            && rng.u8(..100) < *percent;
        if let (true, Some(left)) = (dropped, limit) {
            *left -= 1;
        }
        dropped
    }

    /// When a packet sent `now` arrives. A link keeps its order even if its delay shrinks.
    pub fn arrival(&mut self, now: Time) -> Time {
        self.last_arrival = self.last_arrival.max(now + self.delay);
        self.last_arrival
    }
}
