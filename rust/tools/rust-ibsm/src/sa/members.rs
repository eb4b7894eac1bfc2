// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Joining, leaving and listing multicast groups.

use super::{
    mc_member::McMemberRecord,
    query::{lifetime_size, mtu_size, rate_size, Query, SaStatus, EXACTLY, VALUE},
    Sa,
};
use crate::{
    attributes::FULL_MEMBER,
    group_spec::{ipoib_pkey, Gid, GroupSpec, DEFAULT_MTU, DEFAULT_RATE},
    multicast::{join, Origin},
    parameters::Parameter,
    subnet::PortId,
};
use zerocopy::FromZeros;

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

impl Query<McMemberRecord> {
    /// Of one group, or of all.
    pub fn of_groups(group: Option<Gid>) -> Self {
        let template = McMemberRecord {
            group: group.unwrap_or_default(),
            ..McMemberRecord::new_zeroed()
        };
        Self::of(template, group.map(|_| component::GROUP).as_slice())
    }

    fn fits(&self, group: &McMemberRecord) -> bool {
        let asked = &self.template;
        self.matches(group, &component::LOOSE)
            && (!self.has(component::PARTITION)
                || asked.partition.get() | FULL_MEMBER == group.partition.get())
            && self
                .constraint(component::MTU_SELECTOR, asked.mtu)
                .is_met_by(group.mtu & VALUE, mtu_size)
            && self
                .constraint(component::RATE_SELECTOR, asked.rate)
                .is_met_by(group.rate & VALUE, rate_size)
            && self
                .constraint(component::LIFETIME_SELECTOR, asked.lifetime)
                .is_met_by(group.lifetime & VALUE, lifetime_size)
    }
}

impl Sa<'_> {
    /// The port and the state that a join or a leave is about. A port speaks only for itself.
    fn joining_port(&self, query: &Query<McMemberRecord>) -> Result<(PortId, u8), SaStatus> {
        if !query.has(component::PORT) || !query.has(component::STATE) {
            return Err(SaStatus::InsufficientComponents);
        }
        let port = self
            .owner_of_gid(&query.template.port)
            .ok_or(SaStatus::InvalidGid)?;
        let state = query.template.scope_and_state & STATE;
        (state != 0 && self.requester == Some(port))
            .then_some((port, state))
            .ok_or(SaStatus::Invalid)
    }

    fn unused_gid(&self) -> Gid {
        let base = (0xff12_a01b << 96) | (u128::from(self.parameters.prefix()) << 32);
        let mut all = (base + 1..).map(u128::to_be_bytes);
        all.find(|it| !self.groups.by_gid.contains_key(it))
            .unwrap_or_default()
    }

    /// IPoIB's hosts could not join a group of theirs that is unlike their broadcast group.
    fn would_shut_out(&self, group: Gid, pkey: u16, qkey: u32) -> bool {
        ipoib_pkey(group.into()).is_some_and(|named| {
            let mut broadcast = GroupSpec::broadcast(named).mgid.octets();
            broadcast[1] = group[1];
            let broadcast = self.groups.by_gid.get(&broadcast);
            named | FULL_MEMBER != pkey || broadcast.is_some_and(|it| it.record.q_key != qkey)
        })
    }

    fn new_group(
        &self,
        query: &Query<McMemberRecord>,
        state: u8,
        (mtu, rate): (u32, u32),
    ) -> Result<McMemberRecord, SaStatus> {
        use component::*;
        let asked = &query.template;
        if state & (join::FULL | join::FULL_SENDER) == 0 {
            return Err(SaStatus::Invalid);
        } else if ![Q_KEY, TRAFFIC_CLASS, PARTITION, LEVEL, FLOW]
            .into_iter()
            .all(|it| query.has(it))
        {
            return Err(SaStatus::InsufficientComponents);
        }
        let group = Some(asked.group)
            .filter(|it| query.has(GROUP) && *it != [0; 16])
            .unwrap_or_else(|| self.unused_gid());
        let pkey = asked.partition.get() | FULL_MEMBER;
        if group[0] != 0xff
            || !self.is_requester_in(pkey)
            || self.would_shut_out(group, pkey, asked.q_key.get())
        {
            return Err(SaStatus::Invalid);
        }
        // Unless it asks for more, a group gets what later members are likely to manage too.
        let choose = |selector, byte, modest: u8, limit: u32, size: fn(u8) -> u32| {
            let constraint = query.constraint(selector, byte);
            let code = constraint
                .best(limit.min(size(modest)), size)
                .or(constraint.best(limit, size));
            code.map(|it| EXACTLY | it).ok_or(SaStatus::Invalid)
        };
        Ok(McMemberRecord {
            group,
            q_key: asked.q_key,
            mtu: choose(MTU_SELECTOR, asked.mtu, DEFAULT_MTU, mtu, mtu_size)?,
            traffic_class: asked.traffic_class,
            partition: pkey.into(),
            rate: choose(RATE_SELECTOR, asked.rate, DEFAULT_RATE, rate, rate_size)?,
            lifetime: choose(
                LIFETIME_SELECTOR,
                asked.lifetime,
                self.parameters.byte(Parameter::SubnetTimeout),
                u32::MAX,
                lifetime_size,
            )?,
            level_flow_and_hops: asked.level_flow_and_hops,
            scope_and_state: group[1] << 4,
            ..McMemberRecord::new_zeroed()
        })
    }

    pub(super) fn join(
        &mut self,
        query: Query<McMemberRecord>,
    ) -> Result<McMemberRecord, SaStatus> {
        let (port, state) = self.joining_port(&query)?;
        let limits = self.limits_at(port).ok_or(SaStatus::Invalid)?;
        let admits = |it: &McMemberRecord| {
            let is_able =
                mtu_size(it.mtu & VALUE) <= limits.0 && rate_size(it.rate & VALUE) <= limits.1;
            is_able && query.fits(it) && self.is_requester_in(it.partition.get())
        };
        let gid = &query.template.group;
        let group = match self
            .groups
            .by_gid
            .get(gid)
            .filter(|_| query.has(component::GROUP))
        {
            Some(group) if admits(&group.record) => self.groups.by_gid.get_mut(gid),
            Some(group)
                if !group.gives_way() || !self.is_requester_in(group.record.partition.get()) =>
            {
                return Err(SaStatus::Invalid)
            }
            _ => {
                let record = self.new_group(&query, state, limits)?;
                self.groups.create(record, Origin::Joined, self.subnet)
            }
        };
        let group = group.ok_or(SaStatus::NoResources)?;
        let membership = group.members.entry(self.subnet[port].guid).or_default();
        *membership |= state;
        let answer = group.record.of(query.template.port, *membership);
        self.groups.has_changed = true;
        Ok(answer)
    }

    pub(super) fn leave(
        &mut self,
        query: Query<McMemberRecord>,
    ) -> Result<McMemberRecord, SaStatus> {
        let (port, state) = self.joining_port(&query)?;
        let (gid, guid) = (&query.template.group, self.subnet[port].guid);
        let group = self.groups.by_gid.get_mut(gid).ok_or(SaStatus::Invalid)?;
        let held = group
            .members
            .get(&guid)
            .copied()
            .filter(|it| it & state != 0)
            .ok_or(SaStatus::Invalid)?;
        match held & !state {
            0 => group.members.remove(&guid),
            rest => group.members.insert(guid, rest),
        };
        let answer = group.record.of(query.template.port, held & state);
        self.groups.remove_if_deserted(gid);
        self.groups.has_changed = true;
        Ok(answer)
    }

    /// A record for each group; or for each member, if the requester is trusted or names a port.
    pub(super) fn members(
        &self,
        query: Query<McMemberRecord>,
        is_trusted: bool,
    ) -> Vec<McMemberRecord> {
        let mut records = Vec::new();
        let named = query
            .has(component::PORT)
            .then(|| self.owner_of_gid(&query.template.port));
        for group in self.groups.by_gid.values() {
            if !query.fits(&group.record)
                || !(self.is_requester_an_sm || self.is_requester_in(group.record.partition.get()))
            {
                continue;
            }
            if named.is_none() && (!is_trusted || group.members.is_empty()) {
                records.push(group.record);
                continue;
            }
            let ports = group
                .members
                .iter()
                .filter_map(|(guid, &state)| Some((*self.subnet.by_port_guid.get(guid)?, state)));
            let ports = ports
                .filter(|it| self.may_see(it.0) && named.is_none_or(|port| port == Some(it.0)));
            records.extend(ports.map(|(port, state)| group.record.of(self.gid_of(port), state)));
        }
        records
    }
}
