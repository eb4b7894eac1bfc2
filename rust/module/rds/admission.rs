// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Who may have how many connections.
//!
//! `rds.ko` frees none before unloading. One that is parked costs only a little memory, so it
//! stops counting against `max_connections`, and counts against a looser limit.

use super::{ledger::Ledger, parameters};
use kernel::{
    prelude::*,
    static_lock_class,
    sync::atomic::{Atomic, Relaxed},
};
use os::lock::SpinLockIrq;
use proto::rds::{idle::IDLE_SECONDS, quota::Usage};
use rds::Origin;

/// The parts of a connection's cost: that it is not parked, and that it exists.
const ACTIVE: Usage<2> = Usage([1, 0]);
const KEPT: Usage<2> = Usage([0, 1]);

/// What one connection is charged, and to whom.
pub(super) struct Charge {
    origin: Origin,
    is_active: Atomic<bool>,
    unused_seconds: Atomic<u32>,
}

impl Charge {
    pub(super) fn new(origin: Origin) -> Self {
        Self {
            origin,
            is_active: Atomic::new(true),
            unused_seconds: Atomic::new(0),
        }
    }

    /// It is false from when the connection is parked until it is up again.
    pub(super) fn is_active(&self) -> bool {
        self.is_active.load(Relaxed)
    }
}

/// A peer can pose as many, so all of them share one part, and this host's users another.
struct Sides {
    peers: Ledger<Origin, 2>,
    host: Ledger<Origin, 2>,
}

impl Sides {
    fn of(&mut self, origin: Origin) -> &mut Ledger<Origin, 2> {
        match origin {
            Origin::Peer(_) => &mut self.peers,
            Origin::User(_) | Origin::Transport => &mut self.host,
        }
    }
}

/// Its methods may be called in any context.
pub(super) struct Admission {
    sides: Pin<KBox<SpinLockIrq<Sides>>>,
}

impl Admission {
    pub(super) fn new() -> Result<Self> {
        let sides = Sides {
            peers: Ledger::new(),
            host: Ledger::new(),
        };
        Ok(Self {
            sides: KBox::pin_init(
                SpinLockIrq::new(sides, c"Admission", static_lock_class!()),
                GFP_KERNEL,
            )?,
        })
    }

    pub(super) fn admit(&self, &Charge { origin, .. }: &Charge) -> Result {
        let most = parameters::max_connections();
        let limits = Usage([most, 2 * most]);
        let mut sides = self.sides.lock();
        let all = sides.peers.all.plus(sides.host.all);
        let (side, cost) = (sides.of(origin), ACTIVE.plus(KEPT));
        match side.shortage(limits.share(all, side.all), &origin, cost) {
            Some(_) => Err(ENOSPC),
            None => side.charge(origin, cost, GFP_ATOMIC),
        }
    }

    /// Becoming active is never refused, since others than its origin may be using it.
    pub(super) fn set_active(&self, charge: &Charge, is_active: bool) {
        let mut sides = self.sides.lock();
        let side = sides.of(charge.origin);
        match (charge.is_active.xchg(is_active, Relaxed), is_active) {
            // The origin has an entry, so nothing is allocated.
            (false, true) => drop(side.charge(charge.origin, ACTIVE, GFP_ATOMIC)),
            (true, false) => side.refund(&charge.origin, ACTIVE),
            _ => {}
        }
    }

    /// Counts a second for a connection that has never tried, and so is not parked either.
    pub(super) fn tick_unused(&self, charge: &Charge) {
        if charge.unused_seconds.fetch_add(1, Relaxed) == IDLE_SECONDS {
            self.set_active(charge, false);
        }
    }

    pub(super) fn dismiss(&self, charge: &Charge) {
        self.set_active(charge, false);
        self.sides
            .lock()
            .of(charge.origin)
            .refund(&charge.origin, KEPT);
    }
}
