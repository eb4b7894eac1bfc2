// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The record of a multicast group, or of one of its members.

use super::query::{record, Record, EXACTLY, FLOW_LABEL, VALUE};
use crate::{
    attributes::FULL_MEMBER,
    group_spec::{Gid, GroupSpec},
};
use zerocopy::{
    big_endian::{U16, U32},
    FromZeros,
};

record! {
    McMemberRecord = 0x38, [128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 1, 23] {
        pub group: Gid,
        pub(super) port: Gid,
        pub(super) q_key: U32,
        pub lid: U16,
        pub(super) mtu: u8,
        pub(super) traffic_class: u8,
        pub(super) partition: U16,
        pub(super) rate: u8,
        pub(super) lifetime: u8,
        pub(super) level_flow_and_hops: U32,
        pub(super) scope_and_state: u8,
        pub(super) proxy: [u8; 3],
    }
}

impl From<GroupSpec> for McMemberRecord {
    fn from(spec: GroupSpec) -> Self {
        let group = spec.mgid.octets();
        let flow_and_hops = ((spec.flow_label & FLOW_LABEL) << 8) | u32::from(spec.hop_limit);
        Self {
            group,
            q_key: spec.qkey.into(),
            lid: spec.mlid.into(),
            mtu: EXACTLY | spec.mtu,
            traffic_class: spec.tclass,
            partition: spec.pkey.into(),
            rate: EXACTLY | spec.rate,
            lifetime: EXACTLY | spec.packet_life.unwrap_or_default(),
            level_flow_and_hops: ((u32::from(spec.sl) << 28) | flow_and_hops).into(),
            scope_and_state: group[1] << 4,
            ..Self::new_zeroed()
        }
    }
}

impl McMemberRecord {
    pub fn spec(&self) -> GroupSpec {
        let level_flow_and_hops = self.level_flow_and_hops.get();
        GroupSpec {
            mgid: self.group.into(),
            mlid: self.lid.get(),
            pkey: self.partition.get() | FULL_MEMBER,
            qkey: self.q_key.get(),
            mtu: self.mtu & VALUE,
            rate: self.rate & VALUE,
            sl: (level_flow_and_hops >> 28) as u8,
            tclass: self.traffic_class,
            flow_label: (level_flow_and_hops >> 8) & FLOW_LABEL,
            hop_limit: level_flow_and_hops as u8,
            packet_life: Some(self.lifetime & VALUE),
        }
    }

    pub(super) fn of(self, port: Gid, state: u8, is_proxy: bool) -> Self {
        Self {
            port,
            proxy: [u8::from(is_proxy) << 7, 0, 0],
            scope_and_state: self.scope_and_state | state,
            ..self
        }
    }
}
