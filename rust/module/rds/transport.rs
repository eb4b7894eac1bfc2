// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What all connections share.

use super::{
    adapters::Adapters,
    admission::Admission,
    counters::{Counters, Limit},
    local::slots::Slots,
    memory::Memory,
    partners::Partners,
    payload::Budget,
    reaper::Reaper,
    settings,
    trigger::Trigger,
};
use core::fmt;
use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
};
use os::ratelimit::RateLimit;

pub(super) type Connection = rds::Connection<Transport>;
pub(super) type Registered = rds::Registered<Transport>;

pub(super) struct Transport {
    pub(super) adapters: Adapters,
    pub(super) admission: Admission,
    pub(super) memory: Memory,
    pub(super) slots: Slots,
    pub(super) partners: Partners,
    pub(super) reaper: Reaper,
    /// These ask for the jobs of the same names.
    pub(super) survey: Trigger,
    pub(super) steering: Trigger,
    pub(super) resolving: Trigger,
    pub(super) counters: Arc<Counters>,
    /// Whether a QP has ever been on another adapter than its local address.
    pub(super) has_strays: Atomic<bool>,
    /// What all unread messages take up.
    pub(super) unread: Budget,
    notices: Pin<KBox<RateLimit>>,
    warnings: Pin<KBox<RateLimit>>,
}

impl Transport {
    pub(super) fn new() -> Result<Self> {
        let (adapters, counters) = (Adapters::new()?, Arc::new(Counters::new()?, GFP_KERNEL)?);
        Ok(Self {
            memory: Memory::new(adapters.clone(), counters.clone())?,
            partners: Partners::new(adapters.clone())?,
            reaper: Reaper::new()?,
            survey: Trigger::new()?,
            steering: Trigger::new()?,
            resolving: Trigger::new()?,
            adapters,
            admission: Admission::new()?,
            slots: Slots::new()?,
            counters,
            has_strays: Atomic::new(false),
            unread: Budget::new(),
            notices: KBox::pin_init(RateLimit::new(), GFP_KERNEL)?,
            warnings: KBox::pin_init(RateLimit::new(), GFP_KERNEL)?,
        })
    }

    /// Whether unread messages leave room to begin another on a connection that has `own`.
    ///
    /// A connection may use half of what the others leave free. Any context.
    #[inline]
    pub(super) fn admits_message(&self, own: &Budget) -> bool {
        let has_room = self.unread.used().saturating_add(own.used()) < settings::receive_memory();
        if !has_room {
            self.counters.refuse(Limit::ReceiveMemory);
        }
        has_room
    }

    /// Logs an ordinary event, at a limited rate. Any context.
    pub(super) fn notice(&self, text: fmt::Arguments<'_>) {
        if self.notices.allows() {
            pr_info!("{text}\n");
        }
    }

    /// Logs bad input, at a limited rate that ordinary events do not use up. Any context.
    pub(super) fn warn(&self, text: fmt::Arguments<'_>) {
        if self.warnings.allows() {
            pr_warn!("{text}\n");
        }
    }
}
