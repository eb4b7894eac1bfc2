// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The adapters that the transport can use.

use super::{
    memory::{Class, Pool},
    news::News,
    parameters, settings,
    trigger::Trigger,
};
use crate::exp::Provider;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use os::{
    loan::Loan,
    net::{Address, Namespace},
};
use rdma::{
    device::{Device, Limits},
    event::{DeviceEvent, EventWatch},
    exp::{Extensions, Verbs},
    gid::LocalGid,
    pd::ProtectionDomain,
    port::Endpoint,
    qp::{NewQp, QpCap, QpInitAttr, QueuePair, ReceiveHalf, SendHalf, SendMr, MAX_SEND_SGE},
};
use rds::PathInfo;

pub(super) struct Adapter {
    pub(super) pool: Pin<KBox<Pool>>,
    pub(super) domain: Arc<ProtectionDomain>,
    pub(super) limits: Limits,
    /// Present if it serves this adapter.
    provider: Option<Arc<Provider>>,
    /// As of the last [`Self::refresh`], since asking for a LID takes a firmware command.
    pub(super) endpoints: Pin<KBox<Mutex<KVec<Endpoint>>>>,
    news: Arc<News>,
    _events: EventWatch,
}

impl Adapter {
    /// Each of its events asks for the `survey`.
    pub(super) fn new(
        device: Loan<Device>,
        provider: Option<&Arc<Provider>>,
        survey: Trigger,
    ) -> Result<Self> {
        let extended = provider.and_then(|provider| provider.limits(device.identity()).ok());
        let limits = extended.unwrap_or_else(|| device.limits());
        let news = Arc::new(News::new(), GFP_KERNEL)?;
        let heard = news.clone();
        Ok(Self {
            pool: Pool::new(&device, &limits)?,
            limits,
            provider: extended.and(provider).cloned(),
            news,
            _events: EventWatch::new(&device, move |event| {
                match event {
                    DeviceEvent::Fatal => heard.note_failure(),
                    DeviceEvent::PortError(port) => heard.note_port_error(port),
                    DeviceEvent::SmChange(_) | DeviceEvent::ClientReregister(_) => return,
                    _ => heard.note_change(),
                }
                survey.now();
            })?,
            endpoints: {
                let endpoints = device.endpoints(Namespace::initial())?;
                KBox::pin_init(new_mutex!(endpoints), GFP_KERNEL)?
            },
            domain: Arc::new(ProtectionDomain::new(device)?, GFP_KERNEL)?,
        })
    }

    pub(super) fn device(&self) -> &Device {
        self.domain.device()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.news.has_failed()
    }

    /// How often `port` has gone down.
    pub(super) fn port_errors(&self, port: u32) -> u32 {
        self.news.port_errors(port)
    }

    /// Catches up with its events.
    pub(super) fn refresh(&self) -> Result {
        if !self.news.take_change() {
            return Ok(());
        }
        if self.has_failed() {
            for endpoint in self.endpoints.lock().iter_mut() {
                endpoint.is_active = false;
            }
            return Ok(());
        }
        let fresh = self.device().endpoints(Namespace::initial());
        *self.endpoints.lock() = fresh.inspect_err(|_| self.news.note_change())?;
        Ok(())
    }

    /// A port under `gid`, which on InfiniBand may be any of its GIDs.
    pub(super) fn endpoint(&self, port: u32, gid: [u8; 16]) -> Option<Endpoint> {
        let is_it = |it: &&Endpoint| it.port == port && (it.interface.is_none() || it.gid == gid);
        let found = self.endpoints.lock().iter().find(is_it).copied();
        // A new RoCE GID can be in use before the survey has run.
        let found = found.or_else(|| {
            let fresh = self.device().endpoints(Namespace::initial()).ok()?;
            fresh.iter().find(is_it).copied()
        });
        found.map(|it| Endpoint { gid, ..it })
    }

    pub(super) fn is_extended(&self) -> bool {
        self.provider.is_some()
    }

    pub(super) fn create_qp<'a>(&self, init_attr: QpInitAttr<'a>) -> Result<NewQp<'a>> {
        match &self.provider {
            Some(provider) => provider.create_qp(init_attr, Extensions::default()),
            None => init_attr.create(),
        }
    }

    /// A queue pair with as long a send queue as the sysctl asks for, within the adapter's limits.
    pub(super) fn create_pair(
        &self,
        max_recv_wr: usize,
    ) -> Result<(Arc<QueuePair>, SendHalf, ReceiveHalf)> {
        // Drivers need a few entries of their own.
        let longest = self.limits.max_qp_wr.min(self.limits.max_cqe) / 2;
        let cap = QpCap {
            max_send_wr: settings::MAX_SEND_WR.get().min(longest),
            max_recv_wr: max_recv_wr.min(longest),
            max_send_sge: parameters::max_sgl()
                .min(self.limits.max_send_sge)
                .min(MAX_SEND_SGE),
        };
        QueuePair::create(&self.domain, cap, |init_attr| self.create_qp(init_attr))
    }

    /// Whether its send queues get MRs. A software adapter copies each byte anyway, and would
    /// stop sending for a round trip at each invalidation.
    pub(super) fn has_send_mrs(&self) -> bool {
        !self.device().is_software()
    }

    pub(super) fn make_send_mr(&self) -> Option<KBox<SendMr>> {
        self.has_send_mrs()
            .then(|| SendMr::new(&self.domain).ok())?
    }

    /// The part of a connection's record that is the adapter's.
    pub(super) fn describe(&self) -> PathInfo {
        PathInfo {
            rdma_mr_max: Class::Large.limit(self.limits.max_mr) as u32,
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

    pub(super) fn add(&self, adapter: Adapter) -> Result {
        let adapter = Arc::new(adapter, GFP_KERNEL)?;
        Ok(self.0.lock().push(adapter, GFP_KERNEL)?)
    }

    pub(super) fn remove(&self, device: &Device) {
        self.0.lock().retain(|adapter| adapter.device() != device);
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

    /// The same for the adapter that has `gid`.
    pub(super) fn with_gid(&self, gid: [u8; 16]) -> Result<Arc<Adapter>> {
        let gid = LocalGid::of_path(gid, Default::default());
        self.first(|device| gid.is_on(device)).ok_or(ENODEV)
    }

    /// Holds no lock between steps. It goes backwards, so that a removal meanwhile can make it
    /// repeat an adapter, but not miss one.
    pub(super) fn each(&self) -> impl Iterator<Item = Arc<Adapter>> + '_ {
        let mut at = usize::MAX;
        core::iter::from_fn(move || {
            let all = self.0.lock();
            at = at.min(all.len()).checked_sub(1)?;
            all.get(at).cloned()
        })
    }
}
