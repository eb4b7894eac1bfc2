// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The adapters that the transport can use.

use super::{reason::Reason, Registered};
use crate::exp::Provider;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::{
    address::{Address, LocalGid},
    device::{self, Device, Limits},
    exp::{Extensions, Verbs},
    os::{instance::Instance, loan::Loan},
    pd::ProtectionDomain,
    qp::{Blueprint, Created},
};

pub(super) struct Adapter {
    pub(super) domain: Arc<ProtectionDomain>,
    pub(super) limits: Limits,
    /// Present if it serves this adapter.
    provider: Option<Arc<Provider>>,
}

impl Adapter {
    fn new(device: Loan<Device>, provider: Option<&Arc<Provider>>) -> Result<Self> {
        let extended = provider.and_then(|provider| provider.query_device(device.identity()).ok());
        Ok(Self {
            limits: extended.map_or_else(|| device.limits(), |all| Limits::from_extended(&all)),
            provider: extended.and(provider).cloned(),
            domain: Arc::new(ProtectionDomain::new(device)?, GFP_KERNEL)?,
        })
    }

    pub(super) fn device(&self) -> &Device {
        self.domain.device()
    }

    pub(super) fn is_extended(&self) -> bool {
        self.provider.is_some()
    }

    pub(super) fn create_qp<'a>(&self, blueprint: Blueprint<'a>) -> Result<Created<'a>> {
        match &self.provider {
            Some(provider) => provider.create_qp(blueprint, Extensions::default()),
            None => blueprint.create(),
        }
    }
}

pub(super) struct Adapters(Pin<KBox<Mutex<KVec<Arc<Adapter>>>>>);

impl Adapters {
    pub(super) fn new() -> Result<Self> {
        KBox::pin_init(new_mutex!(KVec::new()), GFP_KERNEL).map(Self)
    }

    /// Whether `address` is this host's, and on a port of one of the adapters.
    pub(super) fn have(&self, address: Address) -> bool {
        LocalGid::of(address)
            .is_some_and(|gid| self.0.lock().iter().any(|each| gid.is_on(each.device())))
    }

    /// The caller holds a peer's `control`, and stores the result there. Removal then finds it.
    pub(super) fn find(&self, device: &Device) -> Result<Arc<Adapter>> {
        let adapters = self.0.lock();
        let found = adapters.iter().find(|adapter| adapter.device() == device);
        found.cloned().ok_or(ENODEV)
    }
}

/// Keeps the transport's [`Adapters`] up to date.
pub(super) struct AdapterClient {
    pub(super) transport: Loan<Registered>,
    pub(super) provider: Option<Arc<Provider>>,
}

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
            let adapter = Arc::new(Adapter::new(device, self.provider.as_ref())?, GFP_KERNEL)?;
            Ok(self.transport.adapters.0.lock().push(adapter, GFP_KERNEL)?)
        };
        add().inspect_err(|error| {
            self.transport
                .warn(format_args!("{name}: not used for RDS: {error:?}"))
        })
    }

    fn remove(&self, device: &Device) {
        let adapters = &self.transport.adapters.0;
        adapters.lock().retain(|adapter| adapter.device() != device);
        for connection in self.transport.connections() {
            if connection.peer().uses(device) {
                Reason::AdapterRemoved.reset(connection);
            }
        }
    }
}
