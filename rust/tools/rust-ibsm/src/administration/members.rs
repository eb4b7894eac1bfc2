// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Joining, leaving and listing multicast groups.

use super::{
    query::{lifetime_size, mtu_size, rate_size, Query, Record, Refusal, EXACTLY, VALUE},
    records::record,
    Administrator,
};
use crate::{
    attributes::{DEFAULT_PARTITION, FULL_MEMBER},
    multicast::{join, Gid},
    settings::Settings,
    subnet::{Lid, PortId},
};
use std::net::Ipv6Addr;
use zerocopy::{
    big_endian::{U16, U32},
    FromZeros,
};

record! {
    Member = 0x38, [128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 1, 23] {
        pub group: Gid,
        port: Gid,
        q_key: U32,
        pub lid: U16,
        mtu: u8,
        traffic_class: u8,
        partition: U16,
        rate: u8,
        lifetime: u8,
        level_flow_and_hops: U32,
        scope_and_state: u8,
        proxy: [u8; 3],
    }
}

mod component {
    pub const GROUP: u32 = 0;
    pub const PORT: u32 = 1;
    pub const Q_KEY: u32 = 2;
    pub const MTU_SELECTOR: u32 = 4;
    pub const TRAFFIC_CLASS: u32 = 6;
    pub const PARTITION: u32 = 7;
    pub const RATE_SELECTOR: u32 = 8;
    pub const LIFETIME_SELECTOR: u32 = 10;
    pub const LEVEL: u32 = 12;
    pub const FLOW: u32 = 13;
    pub const STATE: u32 = 16;
    /// Those that are not compared bit for bit with a group's.
    pub const LOOSE: [u32; 11] = [1, 4, 5, 7, 8, 9, 10, 11, 16, 17, 18];
}

const STATE: u8 = 0xf;
const LINK_LOCAL_SCOPE: u8 = 2;
/// 2,048 bytes and 10 Gb/s, which nearly every port can take.
const BROADCAST_MTU: u8 = 4;
const BROADCAST_RATE: u8 = 3;

impl Member {
    /// IPoIB's broadcast group, which its hosts join without being able to create it.
    pub fn broadcast(settings: &Settings) -> Self {
        Self {
            group: Ipv6Addr::new(0xff12, 0x401b, DEFAULT_PARTITION, 0, 0, 0, 0xffff, 0xffff)
                .octets(),
            q_key: 0x0b1b.into(),
            mtu: EXACTLY | BROADCAST_MTU,
            partition: DEFAULT_PARTITION.into(),
            rate: EXACTLY | BROADCAST_RATE,
            lifetime: EXACTLY | settings.subnet_timeout,
            scope_and_state: LINK_LOCAL_SCOPE << 4,
            ..Self::new_zeroed()
        }
    }

    fn of(self, port: Gid, state: u8) -> Self {
        Self {
            port,
            scope_and_state: self.scope_and_state | state,
            ..self
        }
    }
}

impl Query<Member> {
    fn fits(&self, group: &Member) -> bool {
        let asked = &self.template;
        self.matches(group, &component::LOOSE)
            && (!self.has(component::PARTITION)
                || asked.partition.get() | FULL_MEMBER == group.partition.get())
            && self
                .wish(component::MTU_SELECTOR, asked.mtu)
                .is_met_by(group.mtu & VALUE, mtu_size)
            && self
                .wish(component::RATE_SELECTOR, asked.rate)
                .is_met_by(group.rate & VALUE, rate_size)
            && self
                .wish(component::LIFETIME_SELECTOR, asked.lifetime)
                .is_met_by(group.lifetime & VALUE, lifetime_size)
    }
}

impl Administrator<'_> {
    /// The port and the state that a join or a leave is about. A port speaks only for itself.
    fn applicant(&self, query: &Query<Member>, sender: Lid) -> Result<(PortId, u8), Refusal> {
        if !query.has(component::PORT) || !query.has(component::STATE) {
            return Err(Refusal::InsufficientComponents);
        }
        let port = self
            .owner_of_gid(&query.template.port)
            .ok_or(Refusal::InvalidGid)?;
        let state = query.template.scope_and_state & STATE;
        (state != 0 && self.subnet.owner_of(sender) == Some(port))
            .then_some((port, state))
            .ok_or(Refusal::Invalid)
    }

    fn unused_gid(&self) -> Gid {
        let base = (0xff12_a01b << 96) | (u128::from(self.settings.subnet_prefix) << 32);
        let mut all = (base + 1..).map(u128::to_be_bytes);
        all.find(|it| !self.groups.by_gid.contains_key(it))
            .unwrap_or_default()
    }

    fn new_group(
        &self,
        query: &Query<Member>,
        state: u8,
        (mtu, rate): (u32, u32),
    ) -> Result<Member, Refusal> {
        use component::*;
        let asked = &query.template;
        if state & (join::FULL | join::FULL_SENDER) == 0 {
            return Err(Refusal::Invalid);
        } else if ![Q_KEY, TRAFFIC_CLASS, PARTITION, LEVEL, FLOW]
            .into_iter()
            .all(|it| query.has(it))
        {
            return Err(Refusal::InsufficientComponents);
        }
        let group = Some(asked.group)
            .filter(|it| query.has(GROUP) && *it != [0; 16])
            .unwrap_or_else(|| self.unused_gid());
        if group[0] != 0xff || asked.partition.get() | FULL_MEMBER != DEFAULT_PARTITION {
            return Err(Refusal::Invalid);
        }
        // Unless it asks for more, a group gets what later members are likely to manage too.
        let choose = |selector, byte, modest: u8, limit: u32, size: fn(u8) -> u32| {
            let wish = query.wish(selector, byte);
            let code = wish
                .best(limit.min(size(modest)), size)
                .or(wish.best(limit, size));
            code.map(|it| EXACTLY | it).ok_or(Refusal::Invalid)
        };
        Ok(Member {
            group,
            q_key: asked.q_key,
            mtu: choose(MTU_SELECTOR, asked.mtu, BROADCAST_MTU, mtu, mtu_size)?,
            traffic_class: asked.traffic_class,
            partition: DEFAULT_PARTITION.into(),
            rate: choose(RATE_SELECTOR, asked.rate, BROADCAST_RATE, rate, rate_size)?,
            lifetime: choose(
                LIFETIME_SELECTOR,
                asked.lifetime,
                self.settings.subnet_timeout,
                u32::MAX,
                lifetime_size,
            )?,
            level_flow_and_hops: asked.level_flow_and_hops,
            scope_and_state: group[1] << 4,
            ..Member::new_zeroed()
        })
    }

    pub(super) fn join(&mut self, query: Query<Member>, sender: Lid) -> Result<Member, Refusal> {
        let (port, state) = self.applicant(&query, sender)?;
        let limits = self.limits_at(port).ok_or(Refusal::Invalid)?;
        let existing = self.groups.by_gid.get_mut(&query.template.group);
        let group = match existing.filter(|_| query.has(component::GROUP)) {
            Some(group) => {
                let it = &group.record;
                let is_able =
                    mtu_size(it.mtu & VALUE) <= limits.0 && rate_size(it.rate & VALUE) <= limits.1;
                Some(group)
                    .filter(|it| is_able && query.fits(&it.record))
                    .ok_or(Refusal::Invalid)?
            }
            None => {
                let record = self.new_group(&query, state, limits)?;
                self.groups
                    .create(record, false, self.subnet)
                    .ok_or(Refusal::NoResources)?
            }
        };
        let membership = group.members.entry(self.subnet[port].guid).or_default();
        *membership |= state;
        let answer = group.record.of(query.template.port, *membership);
        self.groups.has_changed = true;
        Ok(answer)
    }

    pub(super) fn leave(&mut self, query: Query<Member>, sender: Lid) -> Result<Member, Refusal> {
        let (port, state) = self.applicant(&query, sender)?;
        let (gid, guid) = (&query.template.group, self.subnet[port].guid);
        let group = self.groups.by_gid.get_mut(gid).ok_or(Refusal::Invalid)?;
        let held = group
            .members
            .get(&guid)
            .copied()
            .filter(|it| it & state != 0)
            .ok_or(Refusal::Invalid)?;
        match held & !state {
            0 => group.members.remove(&guid),
            rest => group.members.insert(guid, rest),
        };
        let answer = group.record.of(query.template.port, held & state);
        self.groups.remove_if_deserted(gid);
        self.groups.has_changed = true;
        Ok(answer)
    }

    /// A record for each group; or for each member, if the asker is trusted or names a port.
    pub(super) fn members(&self, query: Query<Member>, is_trusted: bool) -> Vec<Member> {
        let mut records = Vec::new();
        let named = query
            .has(component::PORT)
            .then(|| self.owner_of_gid(&query.template.port));
        for group in self
            .groups
            .by_gid
            .values()
            .filter(|it| query.fits(&it.record))
        {
            if named.is_none() && (!is_trusted || group.members.is_empty()) {
                records.push(group.record);
                continue;
            }
            let ports = group
                .members
                .iter()
                .filter_map(|(guid, &state)| Some((*self.subnet.by_port_guid.get(guid)?, state)));
            let ports = ports.filter(|it| named.is_none_or(|port| port == Some(it.0)));
            records.extend(ports.map(|(port, state)| group.record.of(self.gid_of(port), state)));
        }
        records
    }
}
