// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Ports, and packets between them.

use crate::clock::{Clock, Time};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;

pub const HOSTS: usize = 3;
/// A host's first port has its number and its addresses. Its second is [`HOSTS`] further on.
pub const PORTS: usize = 2 * HOSTS;

#[derive(Default)]
pub struct Port {
    /// How many faults keep it from passing anything.
    pub outages: Cell<u32>,
    /// How many of those its host is told of.
    pub pulls: Cell<u32>,
    /// How many keep it from passing anything but MADs.
    pub data_losses: Cell<u32>,
    pub loss_percent: Cell<u64>,
    /// The most that it adds to a packet's journey.
    pub delay: Cell<Time>,
    last_arrival: Cell<Time>,
}

pub struct Fabric {
    pub clock: Rc<Clock>,
    pub ports: [Port; PORTS],
    /// Where ARP last placed each address.
    pub neighbours: RefCell<BTreeMap<IpAddr, usize>>,
    /// Whether a path needs an answer from the SA, as on InfiniBand.
    pub has_sa: bool,
}

pub fn gid_of(port: usize) -> [u8; 16] {
    ((0xfe80 << 112) | port as u128).to_be_bytes()
}

pub fn port_of(gid: [u8; 16]) -> usize {
    gid[15].into()
}

pub fn lid_of(port: usize) -> u16 {
    port as u16 + 1
}

impl Fabric {
    pub fn new(clock: &Rc<Clock>) -> Rc<Self> {
        Rc::new(Self {
            clock: clock.clone(),
            ports: Default::default(),
            neighbours: RefCell::default(),
            has_sa: clock.one_in(2),
        })
    }

    /// Whether one packet gets through `port`.
    pub fn passes(&self, port: usize) -> bool {
        let port = &self.ports[port];
        let loss = port.loss_percent.get();
        port.outages.get() == 0 && (loss == 0 || self.clock.draw(1..=100) > loss)
    }

    /// Sends a packet, which is lost or arrives in order.
    pub fn send<T: 'static>(
        &self,
        [from, to]: [usize; 2],
        target: &Rc<T>,
        arrive: impl FnOnce(&Rc<T>) + 'static,
    ) {
        if !self.passes(from) || !self.passes(to) {
            return;
        }
        let (now, last) = (self.clock.now(), &self.ports[to].last_arrival);
        let longest = 10 + self.ports[from].delay.get() + self.ports[to].delay.get();
        last.set(last.get().max(now + self.clock.draw(2..=longest)));
        self.clock.after(last.get() - now, target, arrive);
    }
}
