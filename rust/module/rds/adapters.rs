// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The adapters that the transport can use.

use super::{
    addresses::GidCheck,
    memory::{Class, Pool},
    reason::Reason,
    settings, Connection, Registered,
};
use crate::exp::Provider;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{atomic::Relaxed, Arc, Mutex},
};
use os::net::Namespace;
use os::{
    loan::{Lender, Loan},
    net::Address,
    work::Deferred,
};
use rdma::{
    device::{self, Device, Limits},
    event::{DeviceEvent, EventWatch},
    exp::{Extensions, Verbs},
    gid::LocalGid,
    pd::ProtectionDomain,
    qp::{NewQp, QpCap, QpInitAttr, QueuePair, ReceiveHalf, SendHalf, MAX_SEND_SGE},
};
use rds::PathInfo;

pub(super) struct Adapter {
    pub(super) pool: Pin<KBox<Mutex<Pool>>>,
    pub(super) domain: Arc<ProtectionDomain>,
    pub(super) limits: Limits,
    /// Present if it serves this adapter.
    provider: Option<Arc<Provider>>,
    _gids: EventWatch,
}

impl Adapter {
    fn new(
        device: Loan<Device>,
        provider: Option<&Arc<Provider>>,
        wanted: &super::Limits,
        gid_check: Loan<Deferred<GidCheck>>,
    ) -> Result<Self> {
        let extended = provider.and_then(|provider| provider.limits(device.identity()).ok());
        let limits = extended.unwrap_or_else(|| device.limits());
        let pool = Pool::new(wanted, &device, &limits)?;
        Ok(Self {
            pool: KBox::pin_init(new_mutex!(pool), GFP_KERNEL)?,
            limits,
            provider: extended.and(provider).cloned(),
            _gids: EventWatch::new(&device, move |event| {
                if let DeviceEvent::GidChange(_) = event {
                    gid_check.run_now();
                }
            })?,
            domain: Arc::new(ProtectionDomain::new(device)?, GFP_KERNEL)?,
        })
    }

    pub(super) fn device(&self) -> &Device {
        self.domain.device()
    }

    pub(super) fn is_extended(&self) -> bool {
        self.provider.is_some()
    }

    pub(super) fn create_qp<'a>(&self, blueprint: QpInitAttr<'a>) -> Result<NewQp<'a>> {
        match &self.provider {
            Some(provider) => provider.create_qp(blueprint, Extensions::default()),
            None => blueprint.create(),
        }
    }

    /// A queue pair with as long a send queue as the sysctl asks for, within the adapter's limits.
    pub(super) fn create_pair(
        &self,
        receives: usize,
        max_sgl: usize,
    ) -> Result<(Arc<QueuePair>, SendHalf, ReceiveHalf)> {
        // Drivers need a few entries of their own.
        let longest = self.limits.max_qp_wr.min(self.limits.max_cqe) / 2;
        let shape = QpCap {
            max_send_wr: settings::MAX_SEND_WR.get().min(longest),
            max_recv_wr: receives.min(longest),
            max_send_sge: max_sgl.min(self.limits.max_send_sge).min(MAX_SEND_SGE),
        };
        QueuePair::create(&self.domain, shape, |plan| self.create_qp(plan))
    }

    /// The part of a connection's record that is the adapter's.
    pub(super) fn describe(&self, limits: &super::Limits) -> PathInfo {
        PathInfo {
            rdma_mr_max: Class::Large.limit(limits, &self.limits) as u32,
            rdma_mr_size: Class::Large.pages().min(self.limits.max_fast_reg_pages) as u32,
            ..Default::default()
        }
    }
}

/// The list of adapters. A clone is the same list.
#[derive(Clone)]
pub(super) struct Adapters(Arc<Mutex<KVec<Arc<Adapter>>>>);

impl Adapters {
    pub(super) fn new() -> Result<Self> {
        Arc::pin_init(new_mutex!(KVec::new()), GFP_KERNEL).map(Self)
    }

    fn first(&self, test: impl Fn(&Device) -> bool) -> Option<Arc<Adapter>> {
        self.0
            .lock()
            .iter()
            .find(|adapter| test(adapter.device()))
            .cloned()
    }

    /// The adapter on which `address` is, if it is this host's, and its GID there.
    pub(super) fn owner_of(&self, address: Address) -> Option<(Arc<Adapter>, LocalGid)> {
        let gid = LocalGid::of(Namespace::initial(), address)?;
        Some((self.first(|device| gid.is_on(device))?, gid))
    }

    /// The caller holds a peer's `control`, and stores the result there. Removal then finds it.
    pub(super) fn find(&self, device: &Device) -> Result<Arc<Adapter>> {
        self.first(|other| other == device).ok_or(ENODEV)
    }

    /// Holds no lock between steps, and so may miss one while another is removed.
    pub(super) fn each(&self) -> impl Iterator<Item = Arc<Adapter>> + '_ {
        (0..).map_while(|at: usize| self.0.lock().get(at).cloned())
    }

    /// Misses none, but keeps others from the list meanwhile.
    pub(super) fn for_each(&self, mut visit: impl FnMut(&Adapter)) {
        self.0.lock().iter().for_each(|adapter| visit(adapter));
    }
}

/// The adapter at which peers will present a key of `address`, and a GID there.
///
/// That is the address's own, unless the `connection` for which the key is made runs through
/// another. If none is named, all the links of the address must.
pub(super) fn for_keys(
    transport: &Registered,
    address: Address,
    connection: Option<&Connection>,
) -> Option<(Arc<Adapter>, LocalGid)> {
    let owner = transport.adapters.owner_of(address)?;
    if !transport.has_strays.load(Relaxed) {
        return Some(owner);
    }
    let all = connection.is_none().then(|| transport.connections());
    let mut stray = None;
    for each in Iterator::chain(connection.into_iter(), all.into_iter().flatten()) {
        if !each.local().is(address) {
            continue;
        }
        match each.peer().control.lock().link() {
            Some(link) if link.adapter.device() == owner.0.device() => return Some(owner),
            Some(link) => stray = Some((link.adapter.clone(), link.gid.clone())),
            None => {}
        }
    }
    stray.or(Some(owner))
}

/// Keeps the transport's [`Adapters`] up to date.
pub(super) struct AdapterClient {
    pub(super) transport: Loan<Registered>,
    pub(super) provider: Option<Arc<Provider>>,
    pub(super) gid_check: Lender<Deferred<GidCheck>>,
}

impl device::Client for AdapterClient {
    fn add(&self, device: Loan<Device>) -> Result {
        if !device.is_channel_adapter() {
            return Err(EOPNOTSUPP);
        }
        let name = device.name();
        let add = || -> Result {
            let adapter = Adapter::new(
                device,
                self.provider.as_ref(),
                &self.transport.limits,
                self.gid_check.lend(),
            )?;
            let adapter = Arc::new(adapter, GFP_KERNEL)?;
            Ok(self.transport.adapters.0.lock().push(adapter, GFP_KERNEL)?)
        };
        add().inspect_err(|error| {
            self.transport
                .warn(format_args!("{name}: not used for RDS: {error:?}"))
        })
    }

    fn remove(&self, device: &Device) {
        let adapters = &self.transport.adapters;
        // While it is still listed, so that an invalidating free waits for this.
        if let Ok(adapter) = adapters.find(device) {
            self.transport.memory.withdraw(&adapter);
        }
        adapters
            .0
            .lock()
            .retain(|adapter| adapter.device() != device);
        for connection in self.transport.connections() {
            if connection.peer().uses(device) {
                Reason::AdapterRemoved.reset(connection);
            }
        }
    }
}
