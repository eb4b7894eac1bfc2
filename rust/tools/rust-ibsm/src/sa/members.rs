// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Joining, leaving and listing multicast groups.

use super::{
    mc_member::McMemberRecord,
    query::{
        lifetime_size, mtu_size, rate_size, Constraint, Query, Refusal, SaStatus, EXACTLY, VALUE,
    },
    Sa,
};
use crate::{
    attributes::FULL_MEMBER,
    group_spec::{broadcast_of, ipoib_pkey, objection, Gid, LINK_LOCAL},
    multicast::{join, Group, Member, Origin},
    parameters::Parameter,
    pkey_table::base,
    subnet::{gigabits, Guid, PortId},
};
use zerocopy::FromZeros;

mod component {
    pub const GROUP: u32 = 0;
    pub const PORT: u32 = 1;
    pub const Q_KEY: u32 = 2;
    pub const LID: u32 = 3;
    pub const MTU_SELECTOR: u32 = 4;
    pub const TRAFFIC_CLASS: u32 = 6;
    pub const PARTITION: u32 = 7;
    pub const RATE_SELECTOR: u32 = 8;
    pub const LIFETIME_SELECTOR: u32 = 10;
    pub const LEVEL: u32 = 12;
    pub const FLOW: u32 = 13;
    pub const HOP_LIMIT: u32 = 14;
    pub const SCOPE: u32 = 15;
    pub const STATE: u32 = 16;
    pub const PROXY: u32 = 17;
}

const STATE: u8 = 0xf;

/// Who a join or a leave is about.
struct Joiner {
    port: PortId,
    /// Its own, or an alias.
    guid: Guid,
    state: u8,
}

fn invalid<T>(why: impl Into<String>) -> Result<T, Refusal> {
    Err(SaStatus::Invalid.because(why))
}

impl Query<McMemberRecord> {
    /// Of one group, or of all.
    pub fn of_groups(group: Option<Gid>) -> Self {
        let template = McMemberRecord {
            group: group.unwrap_or_default(),
            ..McMemberRecord::new_zeroed()
        };
        Self::of(template, group.map(|_| component::GROUP).as_slice())
    }

    fn constraints(&self) -> Result<[Constraint; 2], Refusal> {
        self.mtu_and_rate(
            (component::MTU_SELECTOR, self.template.mtu),
            (component::RATE_SELECTOR, self.template.rate),
        )
    }

    fn lifetime(&self) -> Constraint {
        self.constraint(component::LIFETIME_SELECTOR, self.template.lifetime)
    }

    /// The first parameter in which `group` is not what it asks for.
    fn difference(&self, group: &McMemberRecord) -> Option<&'static str> {
        use component::*;
        let asked = &self.template;
        let is_same = |component| self.only(&[component]).matches(group, &[]);
        let meets = |selector, byte, own: u8, size| {
            self.constraint(selector, byte).is_met_by(own & VALUE, size)
        };
        let pkey = asked.partition.get() | FULL_MEMBER;
        let checks = [
            ("P_Key", !self.has(PARTITION) || group.partition == pkey),
            ("Q_Key", is_same(Q_KEY)),
            ("MTU", meets(MTU_SELECTOR, asked.mtu, group.mtu, mtu_size)),
            (
                "rate",
                meets(RATE_SELECTOR, asked.rate, group.rate, rate_size),
            ),
            ("SL", is_same(LEVEL)),
            ("TClass", is_same(TRAFFIC_CLASS)),
            ("flow label", is_same(FLOW)),
            ("hop limit", is_same(HOP_LIMIT)),
            ("scope", is_same(SCOPE)),
            ("MLID", is_same(LID)),
            (
                "packet lifetime",
                self.lifetime()
                    .is_met_by(group.lifetime & VALUE, lifetime_size),
            ),
        ];
        checks.into_iter().find(|it| !it.1).map(|it| it.0)
    }
}

impl Sa<'_> {
    pub(super) fn may_see_group(&self, group: &McMemberRecord) -> bool {
        self.is_requester_an_sm || self.is_requester_in(group.partition.get())
    }

    fn joiner(&self, query: &Query<McMemberRecord>) -> Result<Joiner, Refusal> {
        if !query.has(component::PORT) || !query.has(component::STATE) {
            return Err(SaStatus::InsufficientComponents.because("it names no port or no state"));
        }
        query.constraints()?;
        let (gid, state) = (&query.template.port, query.template.scope_and_state & STATE);
        let guid = (self.guid_in(gid))
            .ok_or_else(|| SaStatus::InvalidGid.because("the port's GID is of another subnet"))?;
        match self.owner_of_gid(gid).filter(|&it| self.may_see(it)) {
            None => invalid(format!("it shares no partition with a port {guid:#018x}")),
            Some(_) if state == 0 => invalid("its join state is 0"),
            Some(port) => Ok(Joiner { port, guid, state }),
        }
    }

    /// A membership that a port made itself is its own. Any other is its partition's.
    fn check_right(
        &self,
        joiner: &Joiner,
        pkey: u16,
        held: Option<&Member>,
    ) -> Result<(), Refusal> {
        let name = || self.subnet.name(joiner.port);
        if !self.is_requester_in(pkey) {
            invalid(format!("it is not in partition {:#06x}", base(pkey)))
        } else if !self.is_in(joiner.port, pkey) {
            invalid(format!(
                "{} is not in partition {:#06x}",
                name(),
                base(pkey)
            ))
        } else if held.is_some_and(|it| !it.is_proxy) && self.requester != Some(joiner.port) {
            invalid(format!("{} has joined by itself", name()))
        } else {
            Ok(())
        }
    }

    fn limits_of(&self, joiner: &Joiner) -> (u32, u32) {
        self.limits_at(joiner.port).unwrap_or_default()
    }

    /// `name` is for the message.
    fn check_fit(
        &self,
        query: &Query<McMemberRecord>,
        joiner: &Joiner,
        (group, name): (&McMemberRecord, &str),
    ) -> Result<(), Refusal> {
        let (spec, (mtu, rate)) = (group.spec(), self.limits_of(joiner));
        let (its_mtu, its_rate) = (mtu_size(spec.mtu), rate_size(spec.rate));
        if let Some(what) = query.difference(group) {
            invalid(format!(
                "it asks for another {what} than {name} has: {spec}"
            ))
        } else if its_mtu > mtu {
            invalid(format!(
                "{name} has an MTU of {its_mtu} bytes, and the port only {mtu}"
            ))
        } else if its_rate > rate {
            let [its_rate, rate] = [its_rate, rate].map(gigabits);
            invalid(format!(
                "{name} has a rate of {its_rate}, and the port only {rate}"
            ))
        } else {
            Ok(())
        }
    }

    /// With the best MTU and rate that the creator's port has and that it allows.
    fn as_asked(
        &self,
        query: &Query<McMemberRecord>,
        joiner: &Joiner,
    ) -> Result<McMemberRecord, Refusal> {
        let ([mtu, rate], limits) = (query.constraints()?, self.limits_of(joiner));
        let timeout = lifetime_size(self.parameters.byte(Parameter::SubnetTimeout));
        let lifetime = [timeout, u32::MAX].map(|it| query.lifetime().best(it, lifetime_size));
        let exactly = |code: Option<u8>, what| match code {
            Some(code) => Ok(EXACTLY | code),
            None => invalid(format!("the port cannot have the {what} that it asks for")),
        };
        let asked = &query.template;
        Ok(McMemberRecord {
            q_key: asked.q_key,
            mtu: exactly(mtu.best(limits.0, mtu_size), "MTU")?,
            traffic_class: asked.traffic_class,
            partition: (asked.partition.get() | FULL_MEMBER).into(),
            rate: exactly(rate.best(limits.1, rate_size), "rate")?,
            lifetime: exactly(lifetime[0].or(lifetime[1]), "packet lifetime")?,
            level_flow_and_hops: asked.level_flow_and_hops,
            ..McMemberRecord::new_zeroed()
        })
    }

    fn create(
        &mut self,
        query: &Query<McMemberRecord>,
        joiner: &Joiner,
    ) -> Result<McMemberRecord, Refusal> {
        use component::*;
        let asked = &query.template;
        let needed = [Q_KEY, TRAFFIC_CLASS, PARTITION, LEVEL, FLOW];
        if joiner.state & (join::FULL | join::FULL_SENDER) == 0 {
            return invalid("there is no such group, and only a full member can create one");
        } else if !needed.into_iter().all(|it| query.has(it)) {
            let why = "there is no such group, and it gives too few parameters to create one";
            return Err(SaStatus::InsufficientComponents.because(why));
        }
        let pkey = asked.partition.get() | FULL_MEMBER;
        self.check_right(joiner, pkey, None)?;

        let named = Some(asked.group).filter(|it| query.has(GROUP) && *it != [0; 16]);
        let existing = |mgid: std::net::Ipv6Addr| self.groups.by_gid.get(&mgid.octets());
        if let Some(why) = named.and_then(|it| objection(it.into(), |it| existing(it).is_some())) {
            return invalid(why);
        } else if named
            .and_then(|it| ipoib_pkey(it.into()))
            .is_some_and(|it| it | FULL_MEMBER != pkey)
        {
            return invalid(format!("the P_Key in its MGID is not {pkey:#06x}"));
        }
        // IPoIB's hosts could not join a group of theirs that is unlike their broadcast group.
        let mut record = match named.and_then(|it| existing(broadcast_of(it.into())?)) {
            Some(Group { record, .. }) => {
                self.check_fit(&query.without(LID), joiner, (record, "the broadcast group"))?;
                *record
            }
            None => self.as_asked(query, joiner)?,
        };
        let scope = Some(asked.scope_and_state >> 4).filter(|_| query.has(SCOPE));
        let (scope, prefix) = (scope.unwrap_or(LINK_LOCAL), self.parameters.prefix());
        record.group = named.unwrap_or_else(|| self.groups.unused_gid(scope, prefix));
        (record.lid, record.scope_and_state) = (0.into(), record.group[1] << 4);
        (self.groups.create(record, Origin::Joined))
            .ok_or_else(|| SaStatus::NoResources.because("the switches have no multicast LID left"))
    }

    fn named_group(&self, query: &Query<McMemberRecord>) -> Option<&Group> {
        let group = self.groups.by_gid.get(&query.template.group);
        group.filter(|_| query.has(component::GROUP))
    }

    pub(super) fn join(&mut self, query: Query<McMemberRecord>) -> Result<McMemberRecord, Refusal> {
        let joiner = self.joiner(&query)?;
        let (record, held) = match self.named_group(&query) {
            None => (self.create(&query, &joiner)?, 0),
            Some(group) => {
                let held = group.members.get(&joiner.guid);
                self.check_right(&joiner, group.record.partition.get(), held)?;
                match self.check_fit(&query, &joiner, (&group.record, "the group")) {
                    Ok(()) => (group.record, held.map_or(0, |it| it.state)),
                    Err(_) if group.gives_way() => (self.create(&query, &joiner)?, 0),
                    Err(refusal) => return Err(refusal),
                }
            }
        };
        let member = Member {
            port: self.subnet[joiner.port].guid,
            state: held | joiner.state,
            is_proxy: self.requester != Some(joiner.port),
        };
        self.groups.set_member(&record.group, joiner.guid, member);
        Ok(record.of(query.template.port, member.state, member.is_proxy))
    }

    /// The answer has the state that is left.
    pub(super) fn leave(
        &mut self,
        query: Query<McMemberRecord>,
    ) -> Result<McMemberRecord, Refusal> {
        let joiner = self.joiner(&query)?;
        let held = |it: &Group| Some((it.record, *it.members.get(&joiner.guid)?));
        // It is no fault worth logging: hosts leave what a new master has never heard of.
        let (record, mut member) =
            (self.named_group(&query).and_then(held)).ok_or(SaStatus::Invalid)?;
        self.check_right(&joiner, record.partition.get(), Some(&member))?;
        if joiner.state & !member.state != 0 {
            let (asked, held) = (joiner.state, member.state);
            return invalid(format!(
                "it gives up the join state {asked:#x}, but has {held:#x}"
            ));
        }
        member.state &= !joiner.state;
        self.groups.set_member(&record.group, joiner.guid, member);
        Ok(record.of(query.template.port, member.state, member.is_proxy))
    }

    /// A record for each group; or for each member, if the requester is trusted or names a port.
    pub(super) fn members(
        &self,
        query: Query<McMemberRecord>,
        is_trusted: bool,
    ) -> Result<Vec<McMemberRecord>, Refusal> {
        use component::*;
        query.constraints()?;
        let all = (!query.has(GROUP)).then(|| self.groups.by_gid.values());
        let groups = (self.named_group(&query).into_iter()).chain(all.into_iter().flatten());
        let named = query.has(PORT).then(|| self.guid_in(&query.template.port));
        let mut records = Vec::new();
        for Group {
            record, members, ..
        } in groups
        {
            if query.difference(record).is_some() || !self.may_see_group(record) {
                continue;
            }
            if named.is_none() && (!is_trusted || members.is_empty()) {
                records.push(*record);
                continue;
            }
            let is_shown = |(guid, member): &(&Guid, &Member)| {
                let port = self.subnet.by_port_guid.get(&member.port);
                named.is_none_or(|it| it == Some(**guid))
                    && port.is_some_and(|&it| self.may_see(it))
            };
            let shown = members.iter().filter(is_shown);
            let shown =
                shown.map(|(&guid, it)| record.of(self.gid_of(guid), it.state, it.is_proxy));
            records.extend(shown.filter(|it| query.only(&[STATE, PROXY]).matches(it, &[])));
        }
        Ok(records)
    }
}
