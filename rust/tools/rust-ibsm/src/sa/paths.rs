// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Path records, from the tables that the switches were given.

use super::{
    path_record::{component, PathRecord, REVERSIBLE},
    query::{lifetime_size, mtu_size, rate_size, Constraint, Query, Refusal, SaStatus, EXACTLY},
    Sa,
};
use crate::{
    attributes::FULL_MEMBER,
    group_spec::Gid,
    parameters::Parameter,
    pkey_table::base,
    qos::smps::dropped_sls,
    subnet::{gigabits, Guid, Lid, PortId},
};
use mad_port::Route;
use std::{fmt, net::Ipv6Addr};
use zerocopy::FromZeros;

/// A query without ends on a large subnet would hold everything else up.
const MOST_PAIRS: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct End {
    port: PortId,
    /// Its own, or an alias.
    guid: Guid,
    /// The one that was asked for, or 0 for any.
    lid: Lid,
}

#[derive(Clone, Copy)]
pub enum NoPath {
    Unrouted,
    NoPartition,
    Partition(u16),
    Mtu(u32),
    Rate(u32),
    Lifetime,
    PolicyPartitions,
    PolicyLevel(u8),
    Dropped(u8),
    Irreversible,
}

impl fmt::Display for NoPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Unrouted => write!(f, "the switches have no route between them"),
            Self::NoPartition => write!(f, "they share no partition in which one is a full member"),
            Self::Partition(pkey) => write!(
                f,
                "both must be in partition {:#06x}, and one as a full member",
                base(pkey)
            ),
            Self::Mtu(most) => write!(f, "its MTU of {most} bytes is not what was asked for"),
            Self::Rate(most) => {
                write!(
                    f,
                    "its rate of {} is not what was asked for",
                    gigabits(most)
                )
            }
            Self::Lifetime => write!(f, "its packet lifetime is not what was asked for"),
            Self::PolicyPartitions => {
                write!(f, "the QoS policy allows it only in other partitions")
            }
            Self::PolicyLevel(sl) => write!(f, "the QoS policy allows it only SL {sl}"),
            Self::Dropped(sl) => write!(f, "the SL-to-VL tables drop SL {sl}"),
            Self::Irreversible => write!(f, "QoS allows no such path back"),
        }
    }
}

/// A query whose codes have been checked.
#[derive(Clone, Copy)]
pub struct Wish {
    query: Query<PathRecord>,
    mtu: Constraint,
    rate: Constraint,
}

impl Wish {
    pub fn new(query: Query<PathRecord>) -> Result<Self, Refusal> {
        let [mtu, rate] = query.mtu_and_rate(
            (component::MTU_SELECTOR, query.template.mtu),
            (component::RATE_SELECTOR, query.template.rate),
        )?;
        Ok(Self { query, mtu, rate })
    }

    /// The most paths that it asks for.
    pub fn count(&self) -> Option<usize> {
        let count = self.query.template.reversible_and_count & !REVERSIBLE;
        (count != 0 && self.query.has(component::COUNT)).then_some(count.into())
    }
}

/// Each pair of indices once. Those that share neither come first, since such paths are the most
/// likely to be apart.
pub fn disjoint_first(near: usize, far: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..near * far).map(move |it| ((it % far + it / far) % near, it % far))
}

impl Sa<'_> {
    /// The port with this GID, this LID or both. `None` if neither is given.
    pub(super) fn end(&self, gid: Option<&Gid>, lid: Option<Lid>) -> Result<Option<End>, Refusal> {
        let absent = |what| SaStatus::NoRecords.because(format!("no port has the {what}"));
        let by_gid = gid.map(|&gid| {
            let found = self.owner_of_gid(&gid).zip(self.guid_in(&gid));
            found.ok_or_else(|| absent(format!("GID {}", Ipv6Addr::from(gid))))
        });
        let by_lid = lid.map(|lid| {
            let found = self
                .subnet
                .owner_of(lid)
                .map(|it| (it, self.subnet[it].guid));
            found.ok_or_else(|| absent(format!("LID {lid}")))
        });
        let (by_gid, by_lid) = (by_gid.transpose()?, by_lid.transpose()?);
        let Some((port, guid)) = by_gid.or(by_lid) else {
            return Ok(None);
        };
        let lid = lid.unwrap_or(0);
        if by_lid.is_some_and(|it| it.0 != port) {
            Err(SaStatus::Invalid
                .because(format!("LID {lid} is not that of the port with the GID")))
        } else if !self.may_see(port) {
            Err(SaStatus::NoRecords.because(format!(
                "it shares no partition with {} in which one is a full member",
                self.subnet.name(port)
            )))
        } else {
            Ok(Some(End { port, guid, lid }))
        }
    }

    fn all_ends(&self) -> Vec<End> {
        let ports = self.subnet.end_ports().filter(|it| self.may_see(it.0));
        let ends = ports.map(|(port, it, _)| End {
            port,
            guid: it.guid,
            lid: 0,
        });
        ends.collect()
    }

    /// The MTU in bytes and the rate in Mb/s that a port can take.
    pub(super) fn limits_at(&self, port: PortId) -> Option<(u32, u32)> {
        let info = self.subnet[port].info?;
        let mtu = match port.number {
            0 => info.mtu_capacity().max(1),
            _ => info.neighbor_mtu().min(info.mtu_capacity()),
        };
        // A switch's own port has no link, and is as fast as the best that the switch has.
        let links = self
            .ports_behind(port)
            .filter(|&it| self.subnet[it].peer.is_some());
        let rate = links.filter_map(|it| self.subnet.rate(it)).max();
        Some((mtu_size(mtu), rate.unwrap_or(0).max(rate_size(2))))
    }

    /// The least of those along the way and a bit for each SL that is dropped there, or `None` if
    /// the tables lead nowhere.
    fn limits(&self, source: PortId, target: PortId, lid: Lid) -> Option<(u32, u32, u16)> {
        let (mut at, mut least) = (source, self.limits_at(target)?);
        let drops = |input, port| dropped_sls(self.subnet, self.qos, input, port);
        let mut dropped = if source == target {
            drops(0, source)
        } else {
            0
        };
        for _ in 0..=Route::MAX_HOPS {
            if at == target {
                return Some((least.0, least.1, dropped));
            }
            let node = &self.subnet[at.node];
            let mut input = 0;
            if node.info.is_switch() {
                input = at.number;
                at.number = self.tables.exit(node.guid(), lid)?;
            }
            let here = node
                .ports
                .get(usize::from(at.number))
                .and_then(|_| self.limits_at(at))?;
            least = (least.0.min(here.0), least.1.min(here.1));
            dropped |= drops(input, at);
            at = if at.number == 0 {
                at
            } else {
                self.subnet[at].peer?
            };
        }
        None
    }

    /// Both ends have their LIDs.
    fn path(&self, wish: &Wish, source: End, target: End) -> Result<PathRecord, NoPath> {
        let mut path = self.one_way(wish, source, target)?;
        // Only QoS can treat the two directions differently.
        if self.qos.is_on && self.one_way(wish, target, source).is_err() {
            let asked = wish.query.template.reversible_and_count;
            if wish.query.has(component::REVERSIBLE) && asked & REVERSIBLE != 0 {
                return Err(NoPath::Irreversible);
            }
            path.reversible_and_count = 0;
        }
        Ok(path)
    }

    fn one_way(&self, wish: &Wish, source: End, target: End) -> Result<PathRecord, NoPath> {
        let (query, asked) = (&wish.query, &wish.query.template);
        let ends = [source.port, target.port];
        let qos = (self.qos_policy).map(|it| it.level(self.subnet, ends, query.for_qos()));
        let (near, far) =
            (self.keys(source.port).zip(self.keys(target.port))).ok_or(NoPath::NoPartition)?;
        let pkey = match (query.has(component::PARTITION), asked.partition.get()) {
            (true, pkey) if qos.is_some_and(|it| !it.allows(pkey)) => {
                return Err(NoPath::PolicyPartitions)
            }
            (true, pkey) if near.reaches(far, pkey) => pkey,
            (true, pkey) => return Err(NoPath::Partition(pkey)),
            (false, _) => match qos.filter(|it| !it.pkeys.is_empty()) {
                Some(qos) => qos.shared_pkey(near, far).ok_or(NoPath::PolicyPartitions)?,
                None => near.shared_with(far).ok_or(NoPath::NoPartition)?,
            },
        };
        let out = self.limits(source.port, target.port, target.lid);
        let back = self.limits(target.port, source.port, source.lid);
        let (out, back) = out.zip(back).ok_or(NoPath::Unrouted)?;
        let mtu = qos.and_then(|it| it.mtu_limit).map_or(u32::MAX, mtu_size);
        let rate = qos.and_then(|it| it.rate_limit).map_or(u32::MAX, rate_size);
        let (mtu, rate) = (mtu.min(out.0).min(back.0), rate.min(out.1).min(back.1));
        let level = match (query.has(component::LEVEL), qos) {
            (true, Some(qos)) if qos.sl != asked.level() => {
                return Err(NoPath::PolicyLevel(qos.sl))
            }
            (true, _) => asked.level(),
            (false, Some(qos)) => qos.sl,
            (false, None) => self.levels.get(&base(pkey)).copied().unwrap_or(0),
        };
        if out.2 & (1 << (level & 0xf)) != 0 {
            return Err(NoPath::Dropped(level));
        }
        let lifetime = match source.port == target.port {
            true => 0,
            false => (qos.and_then(|it| it.packet_life))
                .unwrap_or(self.parameters.byte(Parameter::SubnetTimeout)),
        };
        let lifetime = query
            .constraint(component::LIFETIME_SELECTOR, asked.lifetime)
            .best(lifetime_size(lifetime), lifetime_size);
        let given = |component| u8::from(query.has(component));
        Ok(PathRecord {
            service: asked.service.map(|it| it * given(component::SERVICE)),
            destination: self.gid_of(target.guid),
            source: self.gid_of(source.guid),
            destination_lid: target.lid.into(),
            source_lid: source.lid.into(),
            traffic_class: asked.traffic_class * given(component::TRAFFIC_CLASS),
            reversible_and_count: REVERSIBLE,
            partition: pkey.into(),
            class_and_level: u16::from(level).into(),
            mtu: EXACTLY | wish.mtu.best(mtu, mtu_size).ok_or(NoPath::Mtu(mtu))?,
            rate: EXACTLY | wish.rate.best(rate, rate_size).ok_or(NoPath::Rate(rate))?,
            lifetime: EXACTLY | lifetime.ok_or(NoPath::Lifetime)?,
            ..PathRecord::new_zeroed()
        })
    }

    fn with_lids(&self, end: End) -> Vec<End> {
        let port = &self.subnet[end.port];
        let all = (port.lid..port.lid + (1 << port.lmc)).filter(|_| port.lid != 0);
        let lids = all.filter(|it| [0, *it].contains(&end.lid));
        lids.map(|lid| End { lid, ..end }).collect()
    }

    /// One for each pair of their LIDs.
    pub(super) fn paths_between(
        &self,
        wish: Wish,
        source: End,
        target: End,
    ) -> impl Iterator<Item = Result<PathRecord, NoPath>> + '_ {
        let (near, far) = (self.with_lids(source), self.with_lids(target));
        disjoint_first(near.len(), far.len()).map(move |it| self.path(&wish, near[it.0], far[it.1]))
    }

    /// A source, if there is one, must be a member.
    fn path_to_group(&self, wish: Wish, source: Option<End>) -> Result<PathRecord, Refusal> {
        use component::*;
        let (query, asked) = (&wish.query, &wish.query.template);
        let refusal = |why| {
            let mgid = Ipv6Addr::from(asked.destination);
            SaStatus::NoRecords.because(format!("the group {mgid} {why}"))
        };
        let group = self.groups.by_gid.get(&asked.destination);
        let group = (group.filter(|it| self.may_see_group(&it.record)))
            .ok_or_else(|| refusal("is in none of its partitions"))?;
        if source.is_some_and(|it| !group.members.contains_key(&it.guid)) {
            return Err(refusal("does not have the source as a member"));
        }
        let spec = group.record.spec();
        let path = PathRecord {
            destination_lid: spec.mlid.into(),
            flow_and_hops: ((spec.flow_label << 8) | u32::from(spec.hop_limit)).into(),
            traffic_class: spec.tclass,
            reversible_and_count: 1,
            partition: spec.pkey.into(),
            class_and_level: u16::from(spec.sl).into(),
            mtu: group.record.mtu,
            rate: group.record.rate,
            lifetime: group.record.lifetime,
            ..*asked
        };
        let exact = [DESTINATION_LID, FLOW, HOP_LIMIT, TRAFFIC_CLASS, LEVEL];
        let fits = query.only(&exact).matches(&path, &[])
            && (!query.has(PARTITION) || asked.partition.get() | FULL_MEMBER == spec.pkey)
            && wish.mtu.is_met_by(spec.mtu, mtu_size)
            && wish.rate.is_met_by(spec.rate, rate_size);
        fits.then_some(path)
            .ok_or_else(|| refusal("does not have the parameters that were asked for"))
    }

    /// With `only_one` each pair of ports has just its first path.
    pub(super) fn paths(
        &self,
        query: Query<PathRecord>,
        only_one: bool,
    ) -> Result<Box<dyn Iterator<Item = PathRecord> + '_>, Refusal> {
        use component::*;
        let (wish, asked) = (Wish::new(query)?, &query.template);
        let source = self.end(
            query.has(SOURCE).then_some(&asked.source),
            query.has(SOURCE_LID).then_some(asked.source_lid.get()),
        )?;
        if query.has(DESTINATION) && Ipv6Addr::from(asked.destination).is_multicast() {
            return Ok(Box::new([self.path_to_group(wish, source)?].into_iter()));
        }
        let target = self.end(
            query.has(DESTINATION).then_some(&asked.destination),
            (query.has(DESTINATION_LID)).then_some(asked.destination_lid.get()),
        )?;
        let most = if only_one { Some(1) } else { wish.count() };
        let between = move |source, target| {
            let paths = self.paths_between(wish, source, target);
            paths.take(most.unwrap_or(usize::MAX))
        };
        if let Some((source, target)) = source.zip(target) {
            let (found, failed): (Vec<_>, Vec<_>) =
                between(source, target).partition(Result::is_ok);
            return match failed.first() {
                Some(Err(why)) if found.is_empty() => {
                    let [near, far] = [source, target].map(|it| self.subnet.name(it.port));
                    Err(SaStatus::NoRecords.because(format!("from {near} to {far}, {why}")))
                }
                _ => Ok(Box::new(found.into_iter().flatten())),
            };
        }
        let [sources, targets] =
            [source, target].map(|it| it.map_or_else(|| self.all_ends(), |it| vec![it]));
        let count = sources.len() * targets.len();
        if count > MOST_PAIRS {
            return Err(
                SaStatus::NoResources.because(format!("it is about {count} pairs of ports"))
            );
        }
        let pairs =
            (0..count).map(move |it| (sources[it / targets.len()], targets[it % targets.len()]));
        Ok(Box::new(
            pairs.flat_map(move |it| between(it.0, it.1).flatten()),
        ))
    }
}
