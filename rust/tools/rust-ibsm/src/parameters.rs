// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The values that a manager gives to every port: as told, or else as the subnet has them.

use crate::{
    group_spec::Gid,
    settings::{Enforcement, Settings},
    subnet::{Guid, PortId, Subnet},
};
use mad_port::attribute::PortInfo;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const MOST_VLS: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parameter {
    SubnetPrefix,
    Lmc,
    SmSl,
    SubnetTimeout,
    MKeyLeasePeriod,
    MKeyProtectionLevel,
    MaxOpVls,
    PacketLifeTime,
    HeadOfQueueLifetime,
    LeafHeadOfQueueLifetime,
    VlStallCount,
    LeafVlStallCount,
    LocalPhyErrorsThreshold,
    OverrunErrorsThreshold,
    PartEnforce,
}
use Parameter::*;

pub type Values = BTreeMap<Parameter, u64>;

const DEFAULTS: [(Parameter, u64); 15] = [
    (SubnetPrefix, 0xfe80 << 48),
    (Lmc, 0),
    (SmSl, 0),
    (SubnetTimeout, 0x12),
    (MKeyLeasePeriod, 0),
    (MKeyProtectionLevel, 0),
    (MaxOpVls, MOST_VLS as u64),
    (PacketLifeTime, 0x12),
    (HeadOfQueueLifetime, 0x12),
    (LeafHeadOfQueueLifetime, 0x10),
    (VlStallCount, 7),
    (LeafVlStallCount, 7),
    (LocalPhyErrorsThreshold, 8),
    (OverrunErrorsThreshold, 8),
    (PartEnforce, 0),
];

impl Parameter {
    pub fn all() -> impl Iterator<Item = Self> {
        DEFAULTS.into_iter().map(|it| it.0)
    }

    fn told(self, it: &Settings, has_partition_file: bool) -> Option<u64> {
        let byte = match self {
            SubnetPrefix => return it.subnet_prefix,
            MKeyLeasePeriod => return it.m_key_lease_period.map(u64::from),
            Lmc => it.lmc,
            SmSl => it.sm_sl,
            SubnetTimeout => it.subnet_timeout,
            // Ports that have no key show no sign of one.
            MKeyProtectionLevel => it.m_key_protection_level.or((it.m_key == 0).then_some(0)),
            MaxOpVls => it.max_op_vls,
            PacketLifeTime => it.packet_life_time,
            HeadOfQueueLifetime => it.head_of_queue_lifetime,
            LeafHeadOfQueueLifetime => it.leaf_head_of_queue_lifetime,
            VlStallCount => it.vl_stall_count,
            LeafVlStallCount => it.leaf_vl_stall_count,
            LocalPhyErrorsThreshold => it.local_phy_errors_threshold.or(it.error_threshold),
            OverrunErrorsThreshold => it.overrun_errors_threshold.or(it.error_threshold),
            PartEnforce => match it.part_enforce {
                Some(Enforcement::Off) => Some(0),
                Some(Enforcement::Out) => Some(1),
                Some(Enforcement::In) => Some(2),
                Some(Enforcement::Both) => Some(3),
                None => has_partition_file.then_some(3),
            },
        };
        byte.map(u64::from)
    }

    /// What port `id` has if it says `info`, or `None` if the parameter is not one of that port.
    pub fn read(self, subnet: &Subnet, id: PortId, info: &PortInfo) -> Option<u64> {
        let (port, switch) = (&subnet[id], subnet[id.node].switch);
        let is_leaf = subnet.host_behind(id).is_some();
        let is_trunk = switch.is_some() && port.peer.is_some() && !is_leaf;
        let (applies, byte) = match self {
            SubnetPrefix => return (port.guid != 0).then_some(info.gid_prefix.get()),
            MKeyLeasePeriod => return (port.guid != 0).then_some(info.m_key_lease.get().into()),
            Lmc => (port.guid != 0 && id.number != 0, info.lmc()),
            SmSl => (port.guid != 0, info.manager_sl()),
            SubnetTimeout => (port.guid != 0, info.subnet_timeout()),
            MKeyProtectionLevel => (port.guid != 0, info.m_key_protection()),
            MaxOpVls => {
                let most = subnet[port.peer?]
                    .info?
                    .vl_capacity()
                    .min(info.vl_capacity());
                let limit = Some(info.operational_vls()).filter(|&it| it < most);
                (true, limit.unwrap_or(MOST_VLS))
            }
            PacketLifeTime => (id.number == 0, switch?.packet_life()),
            HeadOfQueueLifetime => (is_trunk, info.head_of_queue_life()),
            LeafHeadOfQueueLifetime => (is_leaf, info.head_of_queue_life()),
            VlStallCount => (is_trunk, info.vl_stall_count()),
            LeafVlStallCount => (is_leaf, info.vl_stall_count()),
            LocalPhyErrorsThreshold => (port.peer.is_some(), info.physical_error_threshold()),
            OverrunErrorsThreshold => (port.peer.is_some(), info.overrun_threshold()),
            PartEnforce => (
                is_leaf && switch?.enforcement_capacity != 0,
                info.enforcement(),
            ),
        };
        applies.then_some(byte.into())
    }

    fn write(self, info: &mut PortInfo, value: u64) {
        let byte = value as u8;
        match self {
            SubnetPrefix => info.gid_prefix.set(value),
            MKeyLeasePeriod => info.m_key_lease.set(value as u16),
            SmSl => info.set_manager_sl(byte),
            SubnetTimeout => info.set_subnet_timeout(byte),
            MKeyProtectionLevel => info.set_m_key_protection(byte),
            HeadOfQueueLifetime | LeafHeadOfQueueLifetime => info.set_head_of_queue_life(byte),
            VlStallCount | LeafVlStallCount => info.set_vl_stall_count(byte),
            LocalPhyErrorsThreshold => info.set_physical_error_threshold(byte),
            OverrunErrorsThreshold => info.set_overrun_threshold(byte),
            PartEnforce => info.set_enforcement(byte),
            // These go with the LIDs, the link's other end and the switch's table.
            Lmc | MaxOpVls | PacketLifeTime => {}
        }
    }
}

/// Notes the value that most ports in service have. Those that only were up once fill the gaps.
pub fn observe(subnet: &Subnet, known: &mut Values) {
    for (parameter, default) in DEFAULTS {
        let mut votes: [BTreeMap<u64, usize>; 2] = Default::default();
        for (id, port, info) in subnet.ports() {
            let was_managed = port.guid != 0 && info.manager_lid != 0;
            let value =
                (port.is_in_service || was_managed).then(|| parameter.read(subnet, id, info));
            // A port that ignores a field leaves it at 0, which as a time or a limit would do harm.
            if let Some(value) = value.flatten().filter(|&it| it != 0 || default == 0) {
                *votes[usize::from(port.is_in_service)]
                    .entry(value)
                    .or_default() += 1;
            }
        }
        let [once, now] = votes.map(|it| Some(it.into_iter().max_by_key(|it| it.1)?.0));
        let value = now.or(known.get(&parameter).copied()).or(once);
        known.extend(value.map(|it| (parameter, it)));
    }
}

pub struct Parameters {
    pub values: Values,
    /// The ones that also ports in service get.
    imposed: Vec<Parameter>,
}

impl Parameters {
    pub fn new(settings: &Settings, has_partition_file: bool, adopted: &Values) -> Self {
        let told = |it: Parameter| it.told(settings, has_partition_file);
        let value = |(it, default)| {
            (
                it,
                told(it).or(adopted.get(&it).copied()).unwrap_or(default),
            )
        };
        // A subnet has one prefix.
        let is_imposed = |&it: &Parameter| it == SubnetPrefix || told(it).is_some();
        Self {
            values: DEFAULTS.map(value).into(),
            imposed: Parameter::all().filter(is_imposed).collect(),
        }
    }

    pub fn prefix(&self) -> u64 {
        self.values[&SubnetPrefix]
    }

    pub fn gid(&self, guid: Guid) -> Gid {
        ((u128::from(self.prefix()) << 64) | u128::from(guid)).to_be_bytes()
    }

    pub fn byte(&self, parameter: Parameter) -> u8 {
        self.values[&parameter] as u8
    }

    /// Whether ports in service get it too.
    pub fn imposes(&self, parameter: Parameter) -> bool {
        self.imposed.contains(&parameter)
    }

    /// What port `id` is to have. One that is in service keeps its own unless we are told.
    pub fn at(&self, parameter: Parameter, subnet: &Subnet, id: PortId) -> Option<u64> {
        let own = parameter.read(subnet, id, subnet[id].info.as_ref()?)?;
        let is_kept = subnet[id].is_in_service && !self.imposes(parameter);
        Some(if is_kept {
            own
        } else {
            self.values[&parameter]
        })
    }

    pub fn give(&self, subnet: &Subnet, id: PortId, info: &mut PortInfo) {
        for parameter in Parameter::all() {
            if let Some(value) = self.at(parameter, subnet, id) {
                parameter.write(info, value);
            }
        }
    }
}
