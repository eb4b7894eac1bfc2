// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Path records, from the tables that the switches were given.

use super::{
    query::{
        lifetime_size, mtu_size, rate_size, record, Query, Record, SaStatus, EXACTLY, FLOW_LABEL,
        VALUE,
    },
    Sa,
};
use crate::{
    group_spec::{Gid, GroupSpec},
    parameters::Parameter,
    pkey_table::base,
    subnet::{Lid, PortId},
};
use mad_port::Route;
use zerocopy::{
    big_endian::{U16, U32},
    FromZeros,
};

record! {
    PathRecord = 0x35, [
        32, 32, 128, 128, 16, 16, 1, 3, 20, 8, 8, 1, 7, 16, 12, 4, 2, 6, 2, 6, 2, 6, 8, 48
    ] {
        service: [u8; 8],
        destination: Gid,
        source: Gid,
        destination_lid: U16,
        source_lid: U16,
        flow_and_hops: U32,
        traffic_class: u8,
        reversible_and_count: u8,
        partition: U16,
        class_and_level: U16,
        mtu: u8,
        rate: u8,
        lifetime: u8,
        preference: u8,
        reserved: [u8; 6],
    }
}

mod component {
    pub const SERVICE: u32 = 0;
    pub const DESTINATION: u32 = 2;
    pub const SOURCE: u32 = 3;
    pub const DESTINATION_LID: u32 = 4;
    pub const SOURCE_LID: u32 = 5;
    pub const TRAFFIC_CLASS: u32 = 10;
    pub const COUNT: u32 = 12;
    pub const PARTITION: u32 = 13;
    pub const LEVEL: u32 = 15;
    pub const MTU_SELECTOR: u32 = 16;
    pub const RATE_SELECTOR: u32 = 18;
    pub const LIFETIME_SELECTOR: u32 = 20;
}

const REVERSIBLE: u8 = 0x80;
const LEVEL: u16 = 0xf;
const LINK_LOCAL: u64 = 0xfe80 << 48;
/// A query without ends on a large subnet would hold everything else up.
const MOST_PAIRS: usize = 1 << 20;

/// A port, and the LID that was asked for, if any.
type End = (PortId, Option<Lid>);

impl Query<PathRecord> {
    pub fn between(source: Lid, destination: Lid, pkey: u16) -> Self {
        use component::*;
        let template = PathRecord {
            source_lid: source.into(),
            destination_lid: destination.into(),
            partition: pkey.into(),
            ..PathRecord::new_zeroed()
        };
        Self::of(template, &[SOURCE_LID, DESTINATION_LID, PARTITION])
    }

    pub fn to_group(destination: Gid) -> Self {
        Self::of(
            PathRecord {
                destination,
                ..PathRecord::new_zeroed()
            },
            &[component::DESTINATION],
        )
    }
}

impl PathRecord {
    pub fn level(&self) -> u8 {
        (self.class_and_level.get() & LEVEL) as u8
    }

    /// A path to a group tells all of it but its Q_Key.
    pub fn describe(&self, group: GroupSpec) -> GroupSpec {
        GroupSpec {
            mlid: self.destination_lid.get(),
            mtu: self.mtu & VALUE,
            rate: self.rate & VALUE,
            sl: self.level(),
            tclass: self.traffic_class,
            flow_label: (self.flow_and_hops.get() >> 8) & FLOW_LABEL,
            hop_limit: self.flow_and_hops.get() as u8,
            packet_life: Some(self.lifetime & VALUE),
            ..group
        }
    }
}

impl Sa<'_> {
    pub(super) fn gid_of(&self, port: PortId) -> Gid {
        ((u128::from(self.parameters.prefix()) << 64) | u128::from(self.subnet[port].guid))
            .to_be_bytes()
    }

    pub(super) fn owner_of_gid(&self, gid: &Gid) -> Option<PortId> {
        let gid = u128::from_be_bytes(*gid);
        let is_ours = [self.parameters.prefix(), LINK_LOCAL].contains(&((gid >> 64) as u64));
        self.subnet
            .by_port_guid
            .get(&(gid as u64))
            .copied()
            .filter(|_| is_ours)
    }

    fn ends(&self, gid: Option<&Gid>, lid: Option<Lid>) -> Result<Vec<End>, SaStatus> {
        let by_gid = gid
            .map(|it| self.owner_of_gid(it).ok_or(SaStatus::InvalidGid))
            .transpose()?;
        let by_lid = lid
            .map(|it| self.subnet.owner_of(it).ok_or(SaStatus::NoRecords))
            .transpose()?;
        let mut ends = match by_gid.or(by_lid) {
            Some(port) => Vec::from_iter(by_lid.is_none_or(|it| it == port).then_some((port, lid))),
            None => self.subnet.end_ports().map(|it| (it.0, None)).collect(),
        };
        ends.retain(|it| self.may_see(it.0));
        Ok(ends)
    }

    /// The MTU in bytes and the rate in Mb/s that a port can take.
    pub(super) fn limits_at(&self, port: PortId) -> Option<(u32, u32)> {
        let info = self.subnet[port].info?;
        Some(match port.number {
            // A switch's own port has no link to limit its rate.
            0 => (mtu_size(info.mtu_capacity().max(1)), u32::MAX),
            _ => (
                mtu_size(info.neighbor_mtu().min(info.mtu_capacity())),
                self.subnet.rate(port)?.max(rate_size(2)),
            ),
        })
    }

    /// The least of those along the way, or `None` if the tables lead nowhere.
    fn limits(&self, source: PortId, target: PortId, lid: Lid) -> Option<(u32, u32)> {
        let (mut at, mut least) = (source, self.limits_at(target)?);
        for _ in 0..=Route::MAX_HOPS {
            if at == target {
                return Some(least);
            }
            let node = &self.subnet[at.node];
            if node.info.is_switch() {
                at.number = self.tables.exit(node.guid(), lid)?;
            }
            let here = node
                .ports
                .get(usize::from(at.number))
                .and_then(|_| self.limits_at(at))?;
            least = (least.0.min(here.0), least.1.min(here.1));
            at = if at.number == 0 {
                at
            } else {
                self.subnet[at].peer?
            };
        }
        None
    }

    fn path(
        &self,
        query: &Query<PathRecord>,
        source: (PortId, Lid),
        target: (PortId, Lid),
    ) -> Option<PathRecord> {
        let out = self.limits(source.0, target.0, target.1)?;
        let back = self.limits(target.0, source.0, source.1)?;
        let asked = &query.template;
        let (near, far) = (self.keys(source.0)?, self.keys(target.0)?);
        let pkey = match query.has(component::PARTITION) {
            true => Some(asked.partition.get()).filter(|&it| near.reaches(far, it)),
            false => near.shared_with(far),
        }?;
        let level = match query.has(component::LEVEL) {
            true => asked.level(),
            false => self.levels.get(&base(pkey)).copied().unwrap_or(0),
        };
        let lifetime = match source.0 == target.0 {
            true => 0,
            false => self.parameters.byte(Parameter::SubnetTimeout),
        };
        let given = |component| u8::from(query.has(component));
        Some(PathRecord {
            service: asked.service.map(|it| it * given(component::SERVICE)),
            destination: self.gid_of(target.0),
            source: self.gid_of(source.0),
            destination_lid: target.1.into(),
            source_lid: source.1.into(),
            traffic_class: asked.traffic_class * given(component::TRAFFIC_CLASS),
            reversible_and_count: REVERSIBLE,
            partition: pkey.into(),
            class_and_level: u16::from(level).into(),
            mtu: EXACTLY
                | query
                    .constraint(component::MTU_SELECTOR, asked.mtu)
                    .best(out.0.min(back.0), mtu_size)?,
            rate: EXACTLY
                | query
                    .constraint(component::RATE_SELECTOR, asked.rate)
                    .best(out.1.min(back.1), rate_size)?,
            lifetime: EXACTLY
                | query
                    .constraint(component::LIFETIME_SELECTOR, asked.lifetime)
                    .best(lifetime_size(lifetime), lifetime_size)?,
            ..PathRecord::new_zeroed()
        })
    }

    fn lids(&self, (port, asked): End) -> Vec<(PortId, Lid)> {
        let first = self.subnet[port].lid;
        let all = (first..first + (1 << self.subnet[port].lmc)).filter(|_| first != 0);
        all.filter(|&it| asked.is_none_or(|lid| lid == it))
            .map(|it| (port, it))
            .collect()
    }

    /// With `only_one` each pair of ports has just its first path.
    pub(super) fn paths(
        &self,
        query: Query<PathRecord>,
        only_one: bool,
    ) -> Result<impl Iterator<Item = PathRecord> + '_, SaStatus> {
        let asked = &query.template;
        let sources = self.ends(
            query.has(component::SOURCE).then_some(&asked.source),
            query
                .has(component::SOURCE_LID)
                .then_some(asked.source_lid.get()),
        )?;
        let targets = self.ends(
            query
                .has(component::DESTINATION)
                .then_some(&asked.destination),
            query
                .has(component::DESTINATION_LID)
                .then_some(asked.destination_lid.get()),
        )?;
        if sources.len() * targets.len() > MOST_PAIRS {
            return Err(SaStatus::NoResources);
        }
        let most = match asked.reversible_and_count & !REVERSIBLE {
            _ if only_one => 1,
            count @ 1.. if query.has(component::COUNT) => count.into(),
            _ => usize::MAX,
        };
        let pairs = (0..sources.len() * targets.len())
            .map(move |it| (sources[it / targets.len()], targets[it % targets.len()]));
        Ok(pairs.flat_map(move |(source, target)| {
            // Paths that share neither LID come first, since they are the most likely to be apart.
            let (near, far) = (self.lids(source), self.lids(target));
            let count = near.len() * far.len();
            let choices = (0..count).map(move |it| {
                (
                    near[(it % far.len() + it / far.len()) % near.len()],
                    far[it % far.len()],
                )
            });
            let choices = Vec::from_iter(choices.take(most));
            choices
                .into_iter()
                .filter_map(move |(source, target)| self.path(&query, source, target))
        }))
    }
}
