// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The bound on connections within this host.

use core::net::IpAddr;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use os::net::Address;

const SLOTS: usize = 256;

/// What the two directions between a pair of addresses have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Pair {
    ends: [IpAddr; 2],
    scope: u32,
    tos: u8,
}

impl Pair {
    fn of(local: Address, remote: Address, tos: u8) -> Self {
        Self {
            ends: [local.ip.min(remote.ip), local.ip.max(remote.ip)],
            scope: local.scope,
            tos,
        }
    }
}

/// A slot's pair, and how many directions are attached. One with none is free.
type Occupancy = (Pair, usize);

#[derive(Clone)]
pub(in crate::rds) struct Slots(Arc<Mutex<KVec<Occupancy>>>);

impl Slots {
    pub(in crate::rds) fn new() -> Result<Self> {
        Arc::pin_init(new_mutex!(KVec::new()), GFP_KERNEL).map(Self)
    }
}

/// A connection's place in a slot, until this is dropped.
pub(in crate::rds) struct Slot {
    pub(in crate::rds) index: usize,
    slots: Slots,
}

impl Slot {
    /// Joins the other direction, or else takes the lowest free slot if there is one.
    pub(super) fn take(
        all: &Slots,
        [local, remote]: [Address; 2],
        tos: u8,
    ) -> Result<Option<Self>> {
        let pair = Pair::of(local, remote, tos);
        let mut slots = all.0.lock();
        let joined = slots
            .iter()
            .position(|&(other, users)| users != 0 && other == pair);
        let free = || slots.iter().position(|&(_, users)| users == 0);
        let index = joined.or_else(free).unwrap_or(slots.len());
        match slots.get_mut(index) {
            Some(slot) => *slot = (pair, slot.1 + 1),
            None if index == SLOTS => return Ok(None),
            None => slots.push((pair, 1), GFP_KERNEL)?,
        }
        let slots = all.clone();
        Ok(Some(Self { index, slots }))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut slots = self.slots.0.lock();
        if let Some((_, users)) = slots.get_mut(self.index) {
            *users -= 1;
        }
    }
}
