// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The IB client, and which connections are on which adapter.

use super::{
    adapters::Adapter,
    connection::Conn,
    transport::{Connection, Registered},
};
use crate::exp::Provider;
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use os::{loan::Loan, net::Address, series::EOPNOTSUPP};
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
}

impl device::Client for AdapterClient {
    fn add(&self, device: Loan<Device>) -> Result {
        if !device.is_channel_adapter() {
            return Err(EOPNOTSUPP);
        }
        let name = device.name();
        let add = || -> Result {
            let survey = &self.transport.survey;
            let adapter = Adapter::new(device, self.provider.as_ref(), survey.clone())?;
            self.transport.adapters.add(adapter)?;
            survey.now();
            Ok(())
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
        self.transport.survey.now();
        for connection in self.transport.connections() {
            if connection.peer().uses(device) {
                Conn(connection).reset(Cause::AdapterRemoved);
            }
        }
    }
}
