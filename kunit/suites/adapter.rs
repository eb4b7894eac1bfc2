// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The adapter that the suites run on.

use core::net::{IpAddr, Ipv4Addr};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    time::{delay::fsleep, Delta},
};
use os::{
    loan::Loan,
    net::{Address, Namespace},
};
use rdma::{
    device::{self, Device},
    gid::LocalGid,
    pd::ProtectionDomain,
    qp::{QpCap, QueuePair, ReceiveHalf, SendHalf},
};

/// The first guest's address.
pub(super) const HERE: Address = Address {
    ip: IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)),
    scope: 0,
};

pub(super) fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
    for _ in 0..2500 {
        if let Some(found) = attempt() {
            return Ok(found);
        }
        fsleep(Delta::from_millis(10));
    }
    Err(ETIMEDOUT)
}

struct Finder(LocalGid, Arc<Mutex<Option<Loan<Device>>>>);

impl device::Client for Finder {
    fn add(&self, device: Loan<Device>) -> Result {
        self.0.place_on(&device).ok_or(ENODEV)?;
        *self.1.lock() = Some(device);
        Ok(())
    }

    fn remove(&self, _: &Device) {
        *self.1.lock() = None;
    }
}

/// The one that has [`HERE`]. Dropping it proves that nothing holds the device back from removal.
pub(super) struct Adapter {
    pub(super) domain: Arc<ProtectionDomain>,
    pub(super) gid: LocalGid,
    _client: device::Registration,
}

impl Adapter {
    pub(super) fn find() -> Result<Self> {
        let gid = LocalGid::of(Namespace::initial(), HERE).ok_or(ENODEV)?;
        let found = Arc::pin_init(new_mutex!(None), GFP_KERNEL)?;
        let client =
            device::Registration::new(c"rust_ib_test", Finder(gid.clone(), found.clone()))?;
        let device = found.lock().take().ok_or(ENODEV)?;
        Ok(Self {
            domain: Arc::new(ProtectionDomain::new(device)?, GFP_KERNEL)?,
            gid,
            _client: client,
        })
    }

    /// A QP whose two queues have this `length`.
    pub(super) fn create_qp(
        &self,
        length: usize,
    ) -> Result<(Arc<QueuePair>, SendHalf, ReceiveHalf)> {
        let cap = QpCap {
            max_send_wr: length,
            max_recv_wr: length,
            max_send_sge: 1,
        };
        QueuePair::create(&self.domain, cap, |attr| attr.create())
    }
}
