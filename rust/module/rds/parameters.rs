// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The module's parameters that are the transport's.

use os::{parameter, parameter::OutOfRange};
use rdma::cm::{ConnParam, RnrTimer};

parameter!(
    PATH_RETRY,
    "path_retry",
    7,
    0..=7,
    "Resends of an unacknowledged packet, 0 to 7"
);
parameter!(
    RNR_RETRY,
    "rnr_retry",
    7,
    0..=7,
    "Resends by the peer while this host has no receive buffer, 0 to 6, or 7 for no limit"
);
parameter!(
    MAX_SGL,
    "max_sgl",
    1,
    1..=32,
    "Most scatter/gather entries in a work request, 1 to 32"
);
parameter!(
    PACKET_LIFETIME,
    "packet_lifetime",
    0,
    0..=30,
    "Packet lifetime of 4.096 us * 2^N, 1 to 30, or 0 for the path record's"
);
parameter!(
    PEER_TIMEOUT,
    "peer_timeout",
    30,
    0..=3600,
    "Seconds after which a silent peer or an unfinished connect is given up, or 0 for never"
);
parameter!(
    MAX_CONNECTIONS,
    "max_connections",
    16384,
    ANY,
    "Most RDS connections, each a pair of addresses and a type of service"
);
parameter!(
    PACKING,
    "packing",
    1,
    0..=1,
    "Pack messages into long frames for rust_ib peers, 0 or 1"
);
parameter!(
    FAILOVER,
    "failover",
    1,
    0..=1,
    "Carry connections to rust_ib peers over other ports when their path fails, 0 or 1"
);
parameter!(
    LOCAL_DELIVERY,
    "local_delivery",
    1,
    0..=1,
    "Bypass the adapter between this host's addresses, 0 or 1"
);
parameter!(
    LOCAL_RENDEZVOUS_THRESHOLD,
    "local_rendezvous_threshold",
    256,
    0..=1 << 20,
    "Longest message on this host that is copied, and not handed over in its pages"
);

// Under rds_rdma's names, so that its options carry over.
parameter!(
    SMALL_MRS,
    "rds_ib_mr_8k_pool_size",
    348160,
    ANY,
    "Most registrations of up to 8 KiB on an adapter"
);
parameter!(
    LARGE_MRS,
    "rds_ib_mr_1m_pool_size",
    4096,
    ANY,
    "Most larger registrations on an adapter"
);
parameter!(
    RETRY_COUNT,
    "rds_ib_retry_count",
    7,
    ANY,
    "Another name for path_retry; the lower holds"
);

const ANY: core::ops::RangeInclusive<u32> = 0..=i32::MAX as u32;

/// What the module's parameters say.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) conn_param: ConnParam,
    pub(crate) max_sgl: usize,
    /// In seconds, or 0 for none.
    pub(crate) peer_timeout: u32,
    pub(crate) connections: usize,
    pub(crate) packing: bool,
    pub(crate) failover: bool,
    pub(crate) local_delivery: bool,
    pub(crate) rendezvous_threshold: usize,
    /// The most small registrations on an adapter, and the most large ones.
    pub(crate) max_mrs: [usize; 2],
}

pub(crate) fn read() -> Result<Limits, OutOfRange<'static>> {
    Ok(Limits {
        conn_param: ConnParam {
            retry_count: PATH_RETRY.get()?.min(RETRY_COUNT.get()?) as u8,
            rnr_retry_count: RNR_RETRY.byte()?,
            min_rnr_timer: RnrTimer::MICROS_320,
            packet_lifetime: Some(PACKET_LIFETIME.byte()?).filter(|&lifetime| lifetime != 0),
        },
        max_sgl: MAX_SGL.byte()?.into(),
        peer_timeout: PEER_TIMEOUT.get()?,
        connections: MAX_CONNECTIONS.get()? as usize,
        packing: PACKING.get()? != 0,
        failover: FAILOVER.get()? != 0,
        local_delivery: LOCAL_DELIVERY.get()? != 0,
        rendezvous_threshold: LOCAL_RENDEZVOUS_THRESHOLD.get()? as usize,
        max_mrs: [SMALL_MRS.get()? as usize, LARGE_MRS.get()? as usize],
    })
}
