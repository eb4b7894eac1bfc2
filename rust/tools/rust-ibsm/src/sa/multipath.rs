// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Paths between two sets of ports, such as both ports of two hosts.

use super::{
    path_record::{component, PathRecord},
    paths::{disjoint_first, Wish},
    query::{record, Query, Record, Refusal, SaStatus},
    Sa,
};
use crate::group_spec::Gid;
use zerocopy::{
    big_endian::{U16, U32},
    FromBytes, FromZeros,
};

record! {
    MultiPathRecord = 0x3a, [1, 3, 20, 8, 8, 1, 7, 16, 12, 4, 2, 6, 2, 6, 2, 6, 8, 2, 6, 8, 8, 56] {
        flow_and_hops: U32,
        traffic_class: u8,
        reversible_and_count: u8,
        partition: U16,
        class_and_level: U16,
        mtu: u8,
        rate: u8,
        lifetime: u8,
        service_start: u8,
        independence: u8,
        sources: u8,
        destinations: u8,
        service_end: [u8; 7],
    }
}

/// So many components are those of a path record, from its component `SHARED_FROM` on.
const SHARED: u32 = 16;
const SHARED_FROM: u32 = 6;
const SERVICE_START: u32 = 16;
const SOURCES: u32 = 19;
const DESTINATIONS: u32 = 20;
const SERVICE_END: u32 = 21;

const MOST_GIDS: usize = 32;
/// The most that a query can ask for.
const MOST_PATHS: usize = 127;

impl Query<MultiPathRecord> {
    fn for_each_pair(&self) -> Query<PathRecord> {
        let asked = &self.template;
        let mut service = [asked.service_start; 8];
        service[1..].copy_from_slice(&asked.service_end);
        let has_service = self.has(SERVICE_START) && self.has(SERVICE_END);
        Query {
            template: PathRecord {
                service,
                flow_and_hops: asked.flow_and_hops,
                traffic_class: asked.traffic_class,
                reversible_and_count: asked.reversible_and_count,
                partition: asked.partition,
                class_and_level: asked.class_and_level,
                mtu: asked.mtu,
                rate: asked.rate,
                lifetime: asked.lifetime,
                ..PathRecord::new_zeroed()
            },
            mask: ((self.mask % (1 << SHARED)) << SHARED_FROM)
                | ((0b11 * u64::from(has_service)) << component::SERVICE),
        }
    }
}

impl Sa<'_> {
    /// The first paths share no port, as far as there are ports, and then no LID.
    pub(super) fn multipaths(&self, payload: &[u8], mask: u64) -> Result<Vec<PathRecord>, Refusal> {
        let query = Query::<MultiPathRecord>::new(payload, mask)?;
        if !query.has(SOURCES) || !query.has(DESTINATIONS) {
            return Err(SaStatus::InsufficientComponents.because("it lacks its counts of GIDs"));
        }
        let [near, far] = [query.template.sources, query.template.destinations].map(usize::from);
        if near + far > MOST_GIDS {
            return Err(SaStatus::NoResources.because(format!("it has over {MOST_GIDS} GIDs")));
        }
        let gids = <[Gid]>::ref_from_prefix_with_elems(
            &payload[size_of::<MultiPathRecord>()..],
            near + far,
        );
        let (gids, _) = (gids.ok().filter(|_| near != 0 && far != 0))
            .ok_or_else(|| SaStatus::Invalid.because("it lacks its sources or its destinations"))?;
        let ends = gids
            .iter()
            .filter_map(|it| self.end(Some(it), None).transpose());
        let ends = Result::<Vec<_>, _>::from_iter(ends).map_err(|refusal| Refusal {
            status: SaStatus::InvalidGid,
            ..refusal
        })?;

        let wish = Wish::new(query.for_each_pair())?;
        let most = wish.count().unwrap_or(MOST_PATHS);
        let mut paths = Vec::new();
        for (source, target) in disjoint_first(near, far) {
            let between = self.paths_between(wish, ends[source], ends[near + target]);
            paths.extend(between.take(most).flatten().enumerate());
        }
        paths.sort_by_key(|it| it.0);
        Ok(paths.into_iter().take(most).map(|it| it.1).collect())
    }
}
