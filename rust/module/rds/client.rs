// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The IB client, and which connections are on which adapter.

use super::{
    adapters::Adapter,
    connection::Conn,
    qp::Qp,
    transport::{Connection, Registered},
};
use crate::exp::Provider;
use kernel::{
    prelude::*,
    static_lock_class,
    sync::{atomic::Relaxed, Arc},
};
use os::{
    loan::{Lender, Loan},
    net::Address,
    work::{Deferred, Job},
};
use proto::rds::reset::Cause;
use rdma::{
    device::{self, Device},
    gid::LocalGid,
};

/// The adapter at which peers will present a key of `address`, and a GID there.
///
/// That is the address's own, unless the `connection` for which the key is made runs through
/// another. If none is named, all the QPs of the address must.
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
        match each.peer().control.lock().qp() {
            Some(qp) if qp.adapter.device() == owner.0.device() => return Some(owner),
            Some(qp) => stray = Some((qp.adapter.clone(), qp.gid.clone())),
            None => {}
        }
    }
    stray.or(Some(owner))
}

/// Keeps the transport's list of adapters up to date.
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
            let (gid_check, limits) = (self.gid_check.lend(), &self.transport.limits);
            let gid_changed = move || gid_check.run_now();
            let adapter = Adapter::new(device, self.provider.as_ref(), limits, gid_changed)?;
            self.transport.adapters.add(adapter)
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
        adapters.remove(device);
        for connection in self.transport.connections() {
            if connection.peer().uses(device) {
                Conn(connection).reset(Cause::AdapterRemoved);
            }
        }
    }
}

/// Resets the connections whose GID has left their adapter.
pub(super) struct GidCheck(Loan<Registered>);

impl GidCheck {
    pub(super) fn new(transport: Loan<Registered>) -> Result<Lender<Deferred<Self>>> {
        Deferred::new(Self(transport), c"GidCheck", static_lock_class!()).and_then(Lender::new)
    }
}

impl Job for GidCheck {
    fn run(&self) {
        for connection in self.0.connections() {
            let control = connection.peer().control.lock();
            if control.qp().is_some_and(Qp::has_lost_gid) {
                Conn(connection).reset(Cause::GidRemoved);
            }
        }
    }
}
