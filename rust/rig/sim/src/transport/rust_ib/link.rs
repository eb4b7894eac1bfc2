// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A connection's failover with what it knows, and the ports and the hash that it is given.

use crate::clock::{Clock, MILLISECOND};
use crate::model::fabric::{gid_of, lid_of};
use crate::model::machine::Machine;
use proto::rds::failover::{Failover, Millis, Partner, Path, Ports};
use proto::rds::note::{Key, Port};
use std::hash::{DefaultHasher, Hash, Hasher};

pub struct Link {
    pub failover: Failover,
    pub partner: Partner,
}

/// It stands in for SipHash with that key.
fn hash(key: &Key, text: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    (key, text).hash(&mut hasher);
    hasher.finish()
}

pub fn draw_key(clock: &Clock) -> Key {
    u128::from(clock.draw(0..=u64::MAX)).to_be_bytes()
}

pub fn now(clock: &Clock) -> Millis {
    clock.now() / MILLISECOND
}

pub fn path_of(ports: [usize; 2]) -> Path {
    Path {
        gids: ports.map(gid_of),
        lids: ports.map(lid_of),
    }
}

pub fn ports_of(machine: &Machine) -> Ports {
    let mut ports = machine.ports().map(|port| Port {
        gid: gid_of(port),
        lid: lid_of(port),
        mtu: 0,
        is_active: machine.is_active(port),
        is_on_home_adapter: true,
    });
    std::array::from_fn(|_| ports.next())
}

impl Link {
    pub fn new(machine: &Machine) -> Self {
        let mut partner = Partner::new(hash, draw_key(&machine.clock));
        partner.set_ours(ports_of(machine));
        Self {
            failover: Failover::default(),
            partner,
        }
    }
}
