// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The keys that have been given out, on all adapters: a socket tells its keys apart by number.

use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    static_lock_class,
};
use os::lock::SpinLockIrq;
use proto::rds::keys::{prefix, History};
use rdma::mr::Mr;

/// How many histories each new one has looked at, to forget those that are over.
const SWEEP: usize = 3;

#[derive(Default)]
struct Histories {
    by_prefix: RBTree<u32, History>,
    registrations: u64,
    sweep_from: u32,
}

impl Histories {
    fn sweep(&mut self) {
        let mut cursor = self.by_prefix.cursor_lower_bound_mut(&self.sweep_from);
        for _ in 0..SWEEP {
            cursor = cursor.and_then(|at| match at.current().1.is_over(self.registrations) {
                true => at.remove_current().0,
                false => at.move_next(),
            });
        }
        self.sweep_from = cursor.map_or(0, |at| *at.current().0);
    }
}

pub(super) struct Keys(Pin<KBox<SpinLockIrq<Histories>>>);

impl Keys {
    pub(super) fn new() -> Result<Self> {
        KBox::pin_init(
            SpinLockIrq::new(Histories::default(), c"Keys", static_lock_class!()),
            GFP_KERNEL,
        )
        .map(Self)
    }

    /// The time by which keys are kept dead.
    pub(super) fn now(&self) -> u64 {
        self.0.lock().registrations
    }

    /// Gives `mr` a key that is neither live nor lately freed. Returns false if it has none.
    pub(super) fn renew(&self, mr: &mut Mr) -> Result<bool> {
        let (prefix, random) = (prefix(mr.key()), os::random() as u32);
        let mut all = self.0.lock();
        if all.by_prefix.get(&prefix).is_none() {
            drop(all);
            let node = RBTreeNode::new(prefix, History::default(), GFP_KERNEL)?;
            all = self.0.lock();
            all.sweep();
            // Another adapter may have come first.
            if all.by_prefix.get(&prefix).is_none() {
                all.by_prefix.insert(node);
            }
        }
        let now = all.registrations;
        let history = all.by_prefix.get_mut(&prefix);
        let Some(bits) = history.and_then(|history| history.take(now, random)) else {
            return Ok(false);
        };
        all.registrations += 1;
        mr.set_key(bits);
        Ok(true)
    }

    /// Any context.
    pub(super) fn release(&self, key: u32) {
        let mut all = self.0.lock();
        let now = all.registrations;
        if let Some(history) = all.by_prefix.get_mut(&prefix(key)) {
            history.release(now);
        }
    }
}
