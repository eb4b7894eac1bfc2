// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The values of the counters, and the log line for each limit that is met.

use kernel::prelude::*;
use os::ratelimit::RateLimit;
pub(super) use proto::rds::counters::Counter;
use proto::rds::counters::NAMES;

/// A bound on what the transport takes on.
#[derive(Clone, Copy)]
pub(super) enum Limit {
    Connections,
    ReceiveMemory,
    SmallMrs,
    LargeMrs,
    AdapterMrs,
}

pub(super) struct Counters {
    values: os::counters::Counters<{ NAMES.len() }>,
    /// For each [`Limit`].
    notices: Pin<KBox<[RateLimit; 5]>>,
}

impl Counters {
    pub(super) fn new() -> Result<Self> {
        let notices = pin_init::pin_init_array_from_fn(|_| RateLimit::rare());
        Ok(Self {
            values: os::counters::Counters::new()?,
            notices: KBox::pin_init(notices, GFP_KERNEL)?,
        })
    }

    /// Counts a refusal, and names its limit in the log. Any context.
    #[cold]
    pub(super) fn refuse(&self, limit: Limit) {
        let (counter, effect, name) = match limit {
            Limit::Connections => (
                Counter::ConnectionLimit,
                "connections are refused",
                "max_connections",
            ),
            Limit::ReceiveMemory => (
                Counter::ReceiveLimit,
                "messages wait",
                "net.rds.ib.max_recv_allocation",
            ),
            Limit::SmallMrs => (
                Counter::SmallMrsDepleted,
                "registrations are refused",
                "rds_ib_mr_8k_pool_size",
            ),
            Limit::LargeMrs => (
                Counter::LargeMrsDepleted,
                "registrations are refused",
                "rds_ib_mr_1m_pool_size",
            ),
            Limit::AdapterMrs => (
                Counter::AdapterMrsDepleted,
                "registrations are refused",
                "what the adapter can spare",
            ),
        };
        self.count(counter);
        if self
            .notices
            .get(limit as usize)
            .is_some_and(RateLimit::allows)
        {
            pr_warn!("{}\n", format_args!("{effect} at the limit of {name}"));
        }
    }

    #[inline]
    pub(super) fn add(&self, counter: Counter, amount: usize) {
        if amount != 0 {
            self.values.add(counter as usize, amount as u64);
        }
    }

    #[inline]
    pub(super) fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }

    pub(super) fn totals(&self) -> impl Iterator<Item = (&'static CStr, u64)> {
        NAMES.iter().copied().zip(self.values.totals())
    }
}
