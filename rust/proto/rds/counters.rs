// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The counters in `RDS_INFO_COUNTERS`. One that means what `rds_rdma`'s does has its name.

use core::ffi::CStr;

macro_rules! counters {
    ($($counter:ident = $name:literal,)*) => {
        /// An index into [`NAMES`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(missing_docs, reason = "the manual explains each under its name")]
        pub enum Counter {
            $($counter,)*
        }

        /// The name of each [`Counter`].
        pub const NAMES: &[&CStr] = &[$($name,)*];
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
    SmallMrsMade = c"ib_rdma_mr_8k_alloc",
    SmallMrsFreed = c"ib_rdma_mr_8k_free",
    SmallMrsUsed = c"ib_rdma_mr_8k_used",
    SmallMrsReused = c"ib_rdma_mr_8k_reused",
    SmallMrsTrimmed = c"ib_rdma_mr_8k_trimmed",
    SmallMrsDepleted = c"ib_rdma_mr_8k_pool_depleted",
    LargeMrsMade = c"ib_rdma_mr_1m_alloc",
    LargeMrsFreed = c"ib_rdma_mr_1m_free",
    LargeMrsUsed = c"ib_rdma_mr_1m_used",
    LargeMrsReused = c"ib_rdma_mr_1m_reused",
    LargeMrsTrimmed = c"ib_rdma_mr_1m_trimmed",
    LargeMrsDepleted = c"ib_rdma_mr_1m_pool_depleted",
    AdapterMrsDepleted = c"ib_rdma_mr_adapter_full",
    CompareSwaps = c"ib_atomic_cswp",
    FetchAdds = c"ib_atomic_fadd",
    PeerTimeouts = c"ib_peer_timeout",
    Failovers = c"ib_failover",
    Failbacks = c"ib_failback",
    Unproven = c"ib_connect_unproven",
    ConnectionLimit = c"ib_connect_limit",
    BadConnectData = c"ib_connect_bad_data",
    BadFrames = c"ib_rx_bad_frame",
    Oversized = c"ib_rx_oversized",
    ReceiveNoMemory = c"ib_rx_alloc_failed",
    Reclaimed = c"ib_buffers_reclaimed",
    Declined = c"ib_atomic_declined",
    Gathered = c"ib_tx_gathered",
    HandedOver = c"ib_rx_handed_over",
    QueueErrors = c"ib_qp_error",
    LocalCopied = c"ib_local_copied",
    LocalHandedOver = c"ib_local_handed_over",
    LocalSlotsFull = c"ib_local_slots_full",
}
