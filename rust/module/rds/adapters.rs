// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The adapters that the transport can use.

use super::{reason::Reason, Registered};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::{
    address::{Address, LocalGid},
    device::{self, Device},
    os::{instance::Instance, loan::Loan},
    pd::ProtectionDomain,
};

/// One protection domain for each adapter.
pub(super) struct Adapters(Pin<KBox<Mutex<KVec<Arc<ProtectionDomain>>>>>);

impl Adapters {
    pub(super) fn new() -> Result<Self> {
        KBox::pin_init(new_mutex!(KVec::new()), GFP_KERNEL).map(Self)
    }

    /// Whether `address` is this host's, and on a port of one of the adapters.
    pub(super) fn have(&self, address: Address) -> bool {
        LocalGid::of(address).is_some_and(|gid| {
            self.0
                .lock()
                .iter()
                .any(|domain| gid.is_on(domain.device()))
        })
    }

    /// The caller holds a peer's `control`, and stores the result there. Removal then finds it.
    pub(super) fn domain_of(&self, device: &Device) -> Result<Arc<ProtectionDomain>> {
        let domains = self.0.lock();
        let found = domains.iter().find(|domain| **domain.device() == *device);
        found.cloned().ok_or(ENODEV)
    }
}

/// Keeps the transport's [`Adapters`] up to date.
pub(super) struct AdapterClient(pub(super) Loan<Registered>);

impl device::Client for AdapterClient {
    const NAME: &'static CStr = c"rust_ib_rds";

    fn instance() -> &'static Instance<device::Registered<Self>> {
        static INSTANCE: Instance<device::Registered<AdapterClient>> = Instance::new();
        &INSTANCE
    }

    fn add(&self, device: Loan<Device>) -> Result {
        if !device.is_channel_adapter() {
            return Err(EOPNOTSUPP);
        }
        let name = device.name();
        let add = || -> Result {
            let domain = Arc::new(ProtectionDomain::new(device)?, GFP_KERNEL)?;
            Ok(self.0.adapters.0.lock().push(domain, GFP_KERNEL)?)
        };
        add().inspect_err(|error| {
            self.0
                .warn(format_args!("{name}: not used for RDS: {error:?}"))
        })
    }

    fn remove(&self, device: &Device) {
        self.0
            .adapters
            .0
            .lock()
            .retain(|domain| **domain.device() != *device);
        for connection in self.0.connections() {
            if connection.peer().uses(device) {
                Reason::AdapterRemoved.reset(connection);
            }
        }
    }
}
