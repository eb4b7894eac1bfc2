// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Getting MRs from the driver that still have a key to give.

use super::{keys::Keys, size::Size};
use crate::rds::counters::{Counters, Limit};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};
use proto::rds::keys::QUARANTINE;
use rdma::{device::Limits, mr::Mr, pd::ProtectionDomain};

/// MRs of one page, which keep the driver from offering an index whose keys are spent.
#[derive(Default)]
struct Placeholders {
    /// Ordered by when they can go, and then by their key.
    mrs: RBTree<(u64, u32), Mr>,
    count: usize,
}

impl Placeholders {
    fn expire(&mut self, now: u64) {
        let is_over = |&(end, _): &(u64, u32)| end <= now;
        while let Some(oldest) = self
            .mrs
            .cursor_front_mut()
            .filter(|at| is_over(at.current().0))
        {
            oldest.remove_current();
            self.count -= 1;
        }
    }
}

#[pin_data]
pub(super) struct Maker {
    #[pin]
    placeholders: Mutex<Placeholders>,
    max_placeholders: usize,
    max_pages: usize,
}

impl Maker {
    pub(super) fn new(limits: &Limits) -> impl PinInit<Self> {
        let (max_placeholders, max_pages) = (limits.max_mr / 4, limits.max_fast_reg_pages);
        pin_init!(Self {
            placeholders <- new_mutex!(Placeholders::default()),
            max_placeholders,
            max_pages,
        })
    }

    /// A new MR with a new key.
    pub(super) fn make(
        &self,
        domain: &Arc<ProtectionDomain>,
        size: Size,
        keys: &Keys,
        counters: &Counters,
    ) -> Result<Mr> {
        let now = keys.now();
        self.placeholders.lock().expire(now);
        let full = || {
            counters.refuse(Limit::AdapterMrs);
            EAGAIN
        };
        let allocate = |pages| {
            Mr::new(domain, pages).map_err(|error| if error == ENOMEM { full() } else { error })
        };
        loop {
            let mut mr = allocate(size.capacity().min(self.max_pages))?;
            if keys.renew(&mut mr)? {
                return Ok(mr);
            }
            let mut placeholders = self.placeholders.lock();
            drop(mr);
            if placeholders.count >= self.max_placeholders {
                return Err(full());
            }
            let placeholder = allocate(1)?;
            let place = (now + QUARANTINE, placeholder.key());
            placeholders
                .mrs
                .try_create_and_insert(place, placeholder, GFP_KERNEL)?;
            placeholders.count += 1;
        }
    }

    pub(super) fn clear(&self) {
        self.placeholders.lock().expire(u64::MAX);
    }
}
