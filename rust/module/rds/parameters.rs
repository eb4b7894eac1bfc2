// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The module's parameters that are the transport's.
//!
//! Root can change most of them at any time, so each is read where it is used. Any context.

use os::parameter;
use rdma::cm::{ConnParam, RnrTimer};

parameter!(
    PATH_RETRY,
    "path_retry",
    7,
    0..=7,
    Writable,
    "Resends of an unacknowledged packet, 0 to 7"
);
parameter!(
    RNR_RETRY,
    "rnr_retry",
    7,
    0..=7,
    Writable,
    "Resends by the peer while this host has no receive buffer, 0 to 6, or 7 for no limit"
);
parameter!(
    MAX_SGL,
    "max_sgl",
    1,
    1..=32,
    Writable,
    "Most scatter/gather entries in a work request, 1 to 32"
);
parameter!(
    PACKET_LIFETIME,
    "packet_lifetime",
    0,
    0..=30,
    Writable,
    "Packet lifetime of 4.096 us * 2^N, 1 to 30, or 0 for the path record's"
);
parameter!(
    PEER_TIMEOUT,
    "peer_timeout",
    30,
    0..=3600,
    Writable,
    "Seconds after which a silent peer or an unfinished connect is given up, or 0 for never"
);
parameter!(
    MAX_CONNECTIONS,
    "max_connections",
    16384,
    ANY,
    Writable,
    "Most RDS connections, each a pair of addresses and a type of service"
);
parameter!(
    PACKING,
    "packing",
    1,
    0..=1,
    Writable,
    "Pack messages into long frames for rust_ib peers, 0 or 1"
);
parameter!(
    FAILOVER,
    "failover",
    1,
    0..=1,
    ReadOnly,
    "Carry connections to rust_ib peers over other ports when their path fails, 0 or 1"
);
parameter!(
    LOCAL_DELIVERY,
    "local_delivery",
    1,
    0..=1,
    ReadOnly,
    "Bypass the adapter between this host's addresses, 0 or 1"
);
parameter!(
    LOCAL_RENDEZVOUS_THRESHOLD,
    "local_rendezvous_threshold",
    256,
    0..=1 << 20,
    Writable,
    "Longest message on this host that is copied, and not handed over in its pages"
);

// Under rds_rdma's names, so that its options carry over.
parameter!(
    SMALL_MRS,
    "rds_ib_mr_8k_pool_size",
    348160,
    ANY,
    Writable,
    "Most registrations of up to 8 KiB on an adapter"
);
parameter!(
    LARGE_MRS,
    "rds_ib_mr_1m_pool_size",
    4096,
    ANY,
    Writable,
    "Most larger registrations on an adapter"
);
parameter!(
    RETRY_COUNT,
    "rds_ib_retry_count",
    7,
    ANY,
    Writable,
    "Another name for path_retry; the lower holds"
);

const ANY: core::ops::RangeInclusive<u32> = 0..=i32::MAX as u32;

pub(super) fn conn_param() -> ConnParam {
    ConnParam {
        retry_count: PATH_RETRY.get().min(RETRY_COUNT.get()) as u8,
        rnr_retry_count: RNR_RETRY.get() as u8,
        min_rnr_timer: RnrTimer::MICROS_320,
        packet_lifetime: Some(PACKET_LIFETIME.get() as u8).filter(|&lifetime| lifetime != 0),
    }
}

pub(super) fn max_sgl() -> usize {
    MAX_SGL.get() as usize
}

/// In seconds, or 0 for none.
pub(super) fn peer_timeout() -> u32 {
    PEER_TIMEOUT.get()
}

pub(super) fn max_connections() -> usize {
    MAX_CONNECTIONS.get() as usize
}

pub(super) fn packing() -> bool {
    PACKING.get() != 0
}

pub(super) fn failover() -> bool {
    FAILOVER.get() != 0
}

pub(super) fn local_delivery() -> bool {
    LOCAL_DELIVERY.get() != 0
}

#[inline]
pub(super) fn rendezvous_threshold() -> usize {
    LOCAL_RENDEZVOUS_THRESHOLD.get() as usize
}

/// The most small registrations on an adapter, and the most large ones.
pub(super) fn max_mrs() -> [usize; 2] {
    [SMALL_MRS.get() as usize, LARGE_MRS.get() as usize]
}
