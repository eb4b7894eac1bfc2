// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Registering, finding and deleting services.

use super::{
    query::{Query, Refusal, SaStatus},
    service_record::{Service, ServiceRecord},
    Sa,
};
use crate::{
    attributes::DEFAULT_PARTITION,
    group_spec::Gid,
    pkey_table::base,
    subnet::{Guid, PortId},
};
use std::{net::Ipv6Addr, time::Duration};

const ID: u32 = 0;
const GID: u32 = 1;
const PARTITION: u32 = 2;
const LEASE: u32 = 4;

const FOR_EVER: u32 = u32::MAX;
const MOST_PER_PORT: usize = 1024;

fn identity(record: &ServiceRecord) -> (u64, Gid, u16) {
    let pkey = Some(base(record.partition.get())).filter(|&it| it != 0);
    (
        record.id.get(),
        record.gid,
        pkey.unwrap_or(base(DEFAULT_PARTITION)),
    )
}

impl Sa<'_> {
    /// As in OpenSM, the GID's prefix does not count. osmtest gives it in the wrong byte order.
    fn host_of(&self, record: &ServiceRecord) -> Option<PortId> {
        let guid = u128::from_be_bytes(record.gid) as Guid;
        self.store.aliases.owner(self.subnet, guid)
    }

    /// With what is left of its lease. Only a trusted requester sees its key.
    fn shown(&self, service: &Service, is_trusted: bool) -> ServiceRecord {
        let mut record = service.record;
        let left = service
            .expiry
            .map(|it| it.saturating_duration_since(self.now));
        record
            .lease
            .set(left.map_or(FOR_EVER, |it| it.as_millis().div_ceil(1000) as u32));
        record.key = record.key.map(|it| it * u8::from(is_trusted));
        record
    }

    pub(super) fn services(
        &self,
        query: Query<ServiceRecord>,
        is_trusted: bool,
    ) -> impl Iterator<Item = ServiceRecord> + '_ {
        let services = self
            .store
            .services
            .iter()
            .filter(move |((_, _, pkey), it)| {
                it.is_alive(self.now)
                    && self.is_requester_in(*pkey)
                    && query.matches(&it.record, &[LEASE])
            });
        services.map(move |it| self.shown(it.1, is_trusted))
    }

    /// Another tenant must not be able to take a service over, or away.
    fn check_service_right(
        &mut self,
        asked: &ServiceRecord,
        is_trusted: bool,
    ) -> Result<(), Refusal> {
        let (now, identity) = (self.now, identity(asked));
        self.store.services.retain(|_, it| it.is_alive(now));
        if !self.is_requester_in(identity.2) {
            return Err(
                SaStatus::Invalid.because(format!("it is not in partition {:#06x}", identity.2))
            );
        }
        let is_others = self.store.services.get(&identity).is_some_and(|it| {
            let owners = [
                self.subnet.by_port_guid.get(&it.owner).copied(),
                self.host_of(asked),
            ];
            let has_key = asked.key != [0; 16] && asked.key == it.record.key;
            !(is_trusted || has_key || owners.contains(&self.requester))
        });
        match is_others {
            true => Err(SaStatus::Denied.because("another port has registered it")),
            false => Ok(()),
        }
    }

    pub(super) fn register(
        &mut self,
        query: Query<ServiceRecord>,
        is_trusted: bool,
    ) -> Result<ServiceRecord, Refusal> {
        let mut record = query.template;
        if !query.has(ID) || !query.has(GID) {
            return Err(SaStatus::Invalid.because("it names no service ID or no GID"));
        }
        if !query.has(PARTITION) {
            record.partition.set(DEFAULT_PARTITION);
        }
        self.check_service_right(&record, is_trusted)?;
        let (gid, identity) = (Ipv6Addr::from(record.gid), identity(&record));
        let host = self.host_of(&record);
        if !gid.is_multicast() && !host.is_some_and(|it| self.is_in(it, identity.2)) {
            let why = format!("no port in partition {:#06x} has the GID {gid}", identity.2);
            return Err(SaStatus::Invalid.because(why));
        }
        let owner = self.requester.map_or(0, |it| self.subnet[it].guid);
        let others = self.store.services.iter().filter(|it| *it.0 != identity);
        if others.filter(|it| it.1.owner == owner).count() >= MOST_PER_PORT {
            return Err(SaStatus::NoResources.because(format!("it has {MOST_PER_PORT} services")));
        }
        let lease = Some(record.lease.get()).filter(|&it| query.has(LEASE) && it != FOR_EVER);
        let service = Service {
            record,
            owner,
            expiry: lease.map(|it| self.now + Duration::from_secs(it.into())),
        };
        let shown = self.shown(&service, is_trusted);
        self.store.services.insert(identity, service);
        Ok(shown)
    }

    /// The template names the service, whatever the mask says. Programs rely on that in OpenSM.
    pub(super) fn unregister(
        &mut self,
        Query { template, .. }: Query<ServiceRecord>,
        is_trusted: bool,
    ) -> Result<ServiceRecord, Refusal> {
        self.check_service_right(&template, is_trusted)?;
        let service = self.store.services.remove(&identity(&template));
        Ok(self.shown(&service.ok_or(SaStatus::NoRecords)?, is_trusted))
    }
}
