// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Asking the master's SA for its groups and service levels, one query at a time.

use super::{
    class_port_info::ClassPortInfo,
    header::{method, SaHeader, QKEY},
    mc_member::McMemberRecord,
    path_record::PathRecord,
    query::{Query, Record, SaStatus},
};
use crate::{
    attributes::{DEFAULT_PARTITION, FULL_MEMBER},
    group_spec::GroupSpec,
    partitions::members,
    pkey_table::base,
    subnet::{Lid, Port, Subnet},
};
use mad_port::{smp, Batch, UmadHeader};
use std::{
    collections::{BTreeMap, VecDeque},
    net::Ipv6Addr,
    time::{Duration, Instant},
};
use zerocopy::{FromBytes, FromZeros};

/// An SA answers more slowly than a node.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Lookup {
    Capabilities,
    Groups,
    /// Where there is no RMPP, the table of groups is cut short.
    Broadcast {
        pkey: u16,
        is_member: bool,
    },
    /// OpenSM shows a group only to its partition, but the path to it to anyone.
    BroadcastPath {
        pkey: u16,
    },
    Level {
        pkey: u16,
        ends: (Lid, Lid),
    },
}

#[derive(Default)]
pub struct Findings {
    pub groups: BTreeMap<Ipv6Addr, GroupSpec>,
    pub levels: BTreeMap<u16, u8>,
    /// What the master would not tell.
    pub assumed: Vec<String>,
    pub has_qos: bool,
}

pub struct SaClient {
    umad_header: UmadHeader,
    transaction: u32,
    /// The first is on the wire if there is a deadline.
    lookups: VecDeque<Lookup>,
    pub deadline: Option<Instant>,
    earlier: Vec<GroupSpec>,
    /// `None` once the master has failed to answer.
    pub findings: Option<Findings>,
}

fn request<R: Record>(method: u8, transaction: u32, query: Query<R>) -> Vec<u8> {
    let mut header = SaHeader::new(method, R::ID, transaction);
    header.mask.set(query.mask);
    header.with(query.template.as_bytes())
}

impl SaClient {
    /// `None` if the local port has no way to its master yet. `earlier` fills what it will not tell.
    pub fn begin(
        subnet: &Subnet,
        agent: u32,
        timeout: Duration,
        transaction: u32,
        earlier: Vec<GroupSpec>,
    ) -> Option<Self> {
        let (info, own) = (subnet.local_info()?, subnet[subnet.local?].pkeys.as_ref()?);
        let ports = Vec::from_iter(
            subnet
                .end_ports()
                .filter(|it| it.1.is_in_service)
                .filter_map(|(_, Port { pkeys, .. }, info)| {
                    Some((info.lid.get(), pkeys.as_ref()?))
                }),
        );
        let mut lookups = VecDeque::from([Lookup::Capabilities, Lookup::Groups]);
        let mut findings = Findings::default();
        for pkey in members::partitions(ports.iter().map(|it| it.1)) {
            findings.levels.insert(pkey, 0);
            lookups.push_back(Lookup::Broadcast {
                pkey,
                is_member: own.is_in(pkey),
            });
            let visible = ports
                .iter()
                .filter(|it| it.1.is_in(pkey) && own.shared_with(it.1).is_some());
            if let Some(full) = visible.clone().find(|it| it.1.holds(pkey | FULL_MEMBER)) {
                let ends = (full.0, visible.map(|it| it.0).next_back()?);
                lookups.push_back(Lookup::Level { pkey, ends });
            }
        }
        let umad_header = UmadHeader {
            id: agent,
            qpn: 1.into(),
            qkey: QKEY.into(),
            lid: info.manager_lid,
            sl: info.manager_sl(),
            pkey_index: own.index_of(DEFAULT_PARTITION)? as u16,
            timeout_ms: timeout.max(SHORTEST_TIMEOUT).as_millis() as u32,
            ..UmadHeader::default()
        };
        Some(Self {
            umad_header,
            transaction,
            lookups,
            deadline: None,
            earlier,
            findings: Some(findings),
        })
    }

    pub fn is_over(&self) -> bool {
        self.lookups.is_empty()
    }

    pub fn advance(&mut self, now: Instant, out: &mut Batch) {
        if self.deadline.is_some_and(|it| it <= now) {
            self.give_up();
        }
        let Some(&lookup) = self.lookups.front().filter(|_| self.deadline.is_none()) else {
            return;
        };
        self.transaction = self.transaction.wrapping_add(1);
        let (id, broadcast) = (self.transaction, |it| {
            GroupSpec::broadcast(it).mgid.octets()
        });
        let mad = match lookup {
            Lookup::Capabilities => {
                request(method::GET, id, Query::of(ClassPortInfo::new_zeroed(), &[]))
            }
            Lookup::Groups => request(method::GET_TABLE, id, Query::of_groups(None)),
            Lookup::Broadcast { pkey, .. } => {
                request(method::GET, id, Query::of_groups(Some(broadcast(pkey))))
            }
            Lookup::BroadcastPath { pkey } => {
                request(method::GET, id, Query::to_group(broadcast(pkey)))
            }
            Lookup::Level { pkey, ends } => request(
                method::GET,
                id,
                Query::between(ends.0, ends.1, pkey | FULL_MEMBER),
            ),
        };
        out.push(self.umad_header, &mad);
        // The kernel reports a timeout, but not a send that failed.
        self.deadline = Some(now + 2 * Duration::from_millis(self.umad_header.timeout_ms.into()));
    }

    fn give_up(&mut self) {
        (self.lookups, self.deadline, self.findings) = Default::default();
    }

    /// Takes an answer, or our own query back if it has had none.
    pub fn take(&mut self, umad_header: &UmadHeader, mad: &[u8]) {
        let Ok((header, payload)) = SaHeader::read_from_prefix(mad) else {
            return;
        };
        if header.common.transaction.get() as u32 != self.transaction || self.deadline.is_none() {
            return;
        }
        if umad_header.status != 0 || header.common.status.get() & smp::status::BUSY != 0 {
            return self.give_up();
        }
        self.deadline = None;
        let records = if header.common.status == 0 {
            payload
        } else {
            &[]
        };
        let is_absent = header.common.status == SaStatus::NoRecords as u16;
        match self.lookups.pop_front() {
            Some(Lookup::BroadcastPath { .. }) if is_absent => {}
            Some(lookup) => self.note(lookup, records, 8 * usize::from(header.stride.get())),
            None => {}
        }
    }

    fn note(&mut self, lookup: Lookup, records: &[u8], stride: usize) {
        let Some(found) = &mut self.findings else {
            return;
        };
        let groups = records
            .chunks(stride.max(size_of::<McMemberRecord>()))
            .flat_map(McMemberRecord::read_from_prefix);
        let groups = groups
            .map(|it| it.0.spec())
            .filter(|it| it.mgid.is_multicast());
        let path = PathRecord::read_from_prefix(records).ok().map(|it| it.0);
        match lookup {
            Lookup::Capabilities => {
                found.has_qos =
                    ClassPortInfo::read_from_prefix(records).is_ok_and(|it| it.0.has_qos())
            }
            Lookup::Groups => groups.for_each(|it| found.add(it)),
            Lookup::Broadcast { pkey, is_member } => {
                groups.take(1).for_each(|it| found.add(it));
                if !is_member
                    && !found
                        .groups
                        .values()
                        .any(|it| it.is_broadcast() && base(it.pkey) == pkey)
                {
                    self.lookups.push_front(Lookup::BroadcastPath { pkey });
                }
            }
            Lookup::BroadcastPath { pkey } => {
                let plain = GroupSpec::broadcast(pkey);
                let earlier = *self
                    .earlier
                    .iter()
                    .find(|it| it.mgid == plain.mgid)
                    .unwrap_or(&plain);
                found.add(path.map_or(earlier, |it| it.describe(earlier)));
                found.assumed.push(match path {
                    Some(_) => format!(
                        "the broadcast group of partition {pkey:#06x} has the Q_Key {:#x}",
                        earlier.qkey
                    ),
                    None => format!("partition {pkey:#06x} has a broadcast group with {earlier}"),
                });
            }
            Lookup::Level { pkey, .. } => found.levels.extend(path.map(|it| (pkey, it.level()))),
        }
    }
}

impl Findings {
    fn add(&mut self, group: GroupSpec) {
        // Unless a path tells otherwise.
        if group.is_broadcast() {
            self.levels.insert(base(group.pkey), group.sl);
        }
        self.groups.insert(group.mgid, group);
    }
}
