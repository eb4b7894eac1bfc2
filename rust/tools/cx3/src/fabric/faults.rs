// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Loss and delay that a test imposes on the packets that leave a port.

use std::time::Duration;

use crate::agenda::Time;
use crate::packet::{Packet, GENERAL_SERVICES_QP};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Traffic {
    #[default]
    All,
    /// Subnet management, on QP0
    Smp,
    /// All but subnet management, so that the manager sees nothing wrong
    NonSmp,
    /// General services, on QP1
    Gmp,
    /// Every other queue pair
    Data,
}

impl Traffic {
    fn includes(self, packet: &Packet) -> bool {
        let kind = match packet.destination_qp {
            _ if packet.route.management => Self::Smp,
            GENERAL_SERVICES_QP => Self::Gmp,
            _ => Self::Data,
        };
        self == Self::All || self == kind || self == Self::NonSmp && kind != Self::Smp
    }
}

#[derive(Clone, Copy, Default)]
pub struct Loss {
    pub traffic: Traffic,
    pub percent: u8,
    /// The loss ends after this many packets.
    pub limit: Option<u64>,
}

#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub loss: Loss,
    pub delay: Duration,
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
