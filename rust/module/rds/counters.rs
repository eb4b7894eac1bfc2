// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The counters in `RDS_INFO_COUNTERS`. One that means what `rds_rdma`'s does has its name.

use kernel::prelude::*;
use os::ratelimit::RateLimit;

macro_rules! counters {
    ($($counter:ident = $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub(super) enum Counter {
            $($counter,)*
        }

        const NAMES: &[&CStr] = &[$($name,)*];
    };
}

counters! {
    ConnectRaced = c"ib_connect_raced",
    ClosedStale = c"ib_listen_closed_stale",
    Polls = c"ib_tasklet_call",
    SendCompletions = c"ib_tx_cq_event",
    SendRingFull = c"ib_tx_ring_full",
    ReceiveCompletions = c"ib_rx_cq_event",
    ReceiveLimit = c"ib_rx_alloc_limit",
    AcksSent = c"ib_ack_sent",
    AcksDelayed = c"ib_ack_send_delayed",
    AcksPiggybacked = c"ib_ack_send_piggybacked",
    AcksReceived = c"ib_ack_received",
    Throttled = c"ib_tx_throttle",
    MappingFailures = c"ib_tx_sg_mapping_failure",
    CreditsGranted = c"ib_tx_credit_updates",
    CreditsReceived = c"ib_rx_credit_updates",
    SmallRegionsMade = c"ib_rdma_mr_8k_alloc",
    SmallRegionsFreed = c"ib_rdma_mr_8k_free",
    SmallRegionsUsed = c"ib_rdma_mr_8k_used",
    SmallRegionsReused = c"ib_rdma_mr_8k_reused",
    SmallRegionsTrimmed = c"ib_rdma_mr_8k_trimmed",
    SmallRegionsDepleted = c"ib_rdma_mr_8k_pool_depleted",
    LargeRegionsMade = c"ib_rdma_mr_1m_alloc",
    LargeRegionsFreed = c"ib_rdma_mr_1m_free",
    LargeRegionsUsed = c"ib_rdma_mr_1m_used",
    LargeRegionsReused = c"ib_rdma_mr_1m_reused",
    LargeRegionsTrimmed = c"ib_rdma_mr_1m_trimmed",
    LargeRegionsDepleted = c"ib_rdma_mr_1m_pool_depleted",
    AdapterRegionsDepleted = c"ib_rdma_mr_adapter_full",
    CompareSwaps = c"ib_atomic_cswp",
    FetchAdds = c"ib_atomic_fadd",
    PeerTimeouts = c"ib_peer_timeout",
    ConnectionLimit = c"ib_connect_limit",
    BadConnectData = c"ib_connect_bad_data",
    BadFrames = c"ib_rx_bad_frame",
    Oversized = c"ib_rx_oversized",
    ReceiveNoMemory = c"ib_rx_alloc_failed",
    Reclaimed = c"ib_buffers_reclaimed",
    Declined = c"ib_atomic_declined",
    Gathered = c"ib_tx_gathered",
    QueueErrors = c"ib_qp_error",
    LocalCopied = c"ib_local_copied",
    LocalHandedOver = c"ib_local_handed_over",
    LocalSlotsFull = c"ib_local_slots_full",
}

/// A bound on what the transport takes on.
#[derive(Clone, Copy)]
pub(super) enum Limit {
    Connections,
    ReceiveMemory,
    SmallRegions,
    LargeRegions,
    AdapterRegions,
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
            Limit::SmallRegions => (
                Counter::SmallRegionsDepleted,
                "registrations are refused",
                "rds_ib_mr_8k_pool_size",
            ),
            Limit::LargeRegions => (
                Counter::LargeRegionsDepleted,
                "registrations are refused",
                "rds_ib_mr_1m_pool_size",
            ),
            Limit::AdapterRegions => (
                Counter::AdapterRegionsDepleted,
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
