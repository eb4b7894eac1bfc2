// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The module's parameters.

use crate::rds;
use rdma::{cm::Reliability, os::parameter::OutOfRange, parameter};

parameter!(
    EXP,
    "exp",
    1,
    0..=1,
    "Provide the mlx4 extension verbs, 0 or 1"
);
parameter!(RDS, "rds", 1, 0..=1, "Register the RDS transport, 0 or 1");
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

/// The parameters, checked.
pub(crate) struct Parameters {
    pub(crate) exp: bool,
    /// `None` leaves the transport out.
    pub(crate) rds: Option<rds::Limits>,
}

impl Parameters {
    pub(crate) fn read() -> Result<Self, OutOfRange<'static>> {
        let limits = rds::Limits {
            reliability: Reliability {
                retry_count: PATH_RETRY.get()?,
                rnr_retry: RNR_RETRY.get()?,
                packet_lifetime: Some(PACKET_LIFETIME.get()?).filter(|&lifetime| lifetime != 0),
            },
            max_sgl: MAX_SGL.get()?.into(),
        };
        Ok(Self {
            exp: EXP.get()? != 0,
            rds: (RDS.get()? != 0).then_some(limits),
        })
    }
}
