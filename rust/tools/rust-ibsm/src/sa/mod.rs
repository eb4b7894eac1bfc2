// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The subnet administrator (SA), which answers hosts' queries.

mod class_port_info;
mod client;
mod guids;
mod header;
mod inform_info;
mod mc_member;
mod members;
mod multipath;
mod notice;
mod path_record;
mod paths;
mod query;
mod records;
mod reports;
mod server;
mod service_record;
mod services;
mod subscriptions;
mod table_records;
#[cfg(test)]
mod tests;

use crate::{
    aliases::Aliases,
    attributes::SmInfo,
    election::RemoteSm,
    group_spec::Gid,
    multicast::Groups,
    parameters::Parameters,
    pkey_table::PKeyTable,
    port_tables::PortTables,
    qos::policy::Policy,
    settings::qos::QosOptions,
    subnet::{Guid, PortId, Subnet},
    tables::Tables,
};
pub use client::{Findings, SaClient};
pub use header::{method, QKEY, VERSION};
use inform_info::Subscriptions;
use mad_port::UmadHeader;
pub use mc_member::McMemberRecord;
pub use notice::{Event, Subject};
pub use reports::Reports;
pub use server::Reply;
use service_record::Services;
use std::{collections::BTreeMap, time::Instant};
use zerocopy::big_endian::U16;

const LINK_LOCAL_PREFIX: u64 = 0xfe80 << 48;
/// The first component of each record that is about a port.
const LID: u32 = 0;

/// What hosts have registered with the SA, and what it has read for them.
#[derive(Default)]
pub struct Store {
    pub aliases: Aliases,
    pub services: Services,
    pub subscriptions: Subscriptions,
    pub port_tables: PortTables,
}

/// The SA, for one request.
pub struct Sa<'a> {
    pub subnet: &'a Subnet,
    pub tables: &'a Tables,
    pub groups: &'a mut Groups,
    pub store: &'a mut Store,
    pub parameters: &'a Parameters,
    /// The SL of each partition's paths.
    pub levels: &'a BTreeMap<u16, u8>,
    pub qos: &'a QosOptions,
    pub qos_policy: Option<&'a Policy>,
    /// That of trusted queries, or 0 for none.
    pub key: u64,
    pub now: Instant,
    /// Where the request came from.
    pub address: UmadHeader,
    pub requester: Option<PortId>,
    /// A standby must know every partition's groups to take them over.
    pub is_requester_an_sm: bool,
    pub own: SmInfo,
    pub remote_sms: &'a [RemoteSm],
}

impl Sa<'_> {
    fn keys(&self, port: PortId) -> Option<&PKeyTable> {
        self.subnet[self.subnet.end_port(port)].pkeys.as_ref()
    }

    fn shared_key(&self, one: PortId, other: PortId) -> Option<u16> {
        self.keys(one)?.shared_with(self.keys(other)?)
    }

    /// The requester learns only of itself, and of the ports that it can talk to.
    fn may_see(&self, port: PortId) -> bool {
        self.requester.is_some_and(|it| {
            it == self.subnet.end_port(port) || self.shared_key(it, port).is_some()
        })
    }

    fn is_in(&self, port: PortId, pkey: u16) -> bool {
        self.keys(port).is_some_and(|it| it.is_in(pkey))
    }

    fn is_requester_in(&self, pkey: u16) -> bool {
        self.requester.is_some_and(|it| self.is_in(it, pkey))
    }

    fn gid_of(&self, guid: Guid) -> Gid {
        self.parameters.gid(guid)
    }

    /// `None` if the GID is of another subnet.
    fn guid_in(&self, gid: &Gid) -> Option<Guid> {
        let gid = u128::from_be_bytes(*gid);
        let is_ours = [self.parameters.prefix(), LINK_LOCAL_PREFIX].contains(&((gid >> 64) as u64));
        is_ours.then_some(gid as Guid)
    }

    fn owner_of_gid(&self, gid: &Gid) -> Option<PortId> {
        self.store.aliases.owner(self.subnet, self.guid_in(gid)?)
    }

    fn lid_of(&self, port: PortId) -> U16 {
        self.subnet[self.subnet.end_port(port)].lid.into()
    }

    /// Any of a port's LIDs stands for it.
    fn to_first(&self, lid: &mut U16) {
        *lid = (self.subnet.owner_of(lid.get())).map_or(*lid, |it| self.lid_of(it));
    }

    /// The end ports that the requester may see: all, or if `is_given` the one with `lid`.
    fn addressed(&self, is_given: bool, lid: &mut U16) -> impl Iterator<Item = PortId> + '_ {
        self.to_first(lid);
        let one = self.subnet.owner_of(lid.get()).filter(|_| is_given);
        let all = (!is_given).then(|| self.subnet.end_ports().map(|it| it.0));
        (one.into_iter().chain(all.into_iter().flatten())).filter(|&it| self.may_see(it))
    }

    /// Those that go by this end port's LID: all of a switch's, or else just itself.
    fn ports_behind(&self, port: PortId) -> impl Iterator<Item = PortId> + Clone {
        let last = match port.number {
            0 => self.subnet[port.node].info.ports,
            number => number,
        };
        (port.number..=last).map(move |number| PortId { number, ..port })
    }
}
