// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The record of a path.

use super::query::{record, Query, Record, FLOW_LABEL, VALUE};
use crate::{
    group_spec::{Gid, GroupSpec},
    qos::policy,
    subnet::Lid,
};
use zerocopy::{
    big_endian::{U16, U32},
    FromZeros,
};

record! {
    PathRecord = 0x35, [
        32, 32, 128, 128, 16, 16, 1, 3, 20, 8, 8, 1, 7, 16, 12, 4, 2, 6, 2, 6, 2, 6, 8, 48
    ] {
        pub(super) service: [u8; 8],
        pub(super) destination: Gid,
        pub(super) source: Gid,
        pub(super) destination_lid: U16,
        pub(super) source_lid: U16,
        pub(super) flow_and_hops: U32,
        pub(super) traffic_class: u8,
        pub(super) reversible_and_count: u8,
        pub(super) partition: U16,
        pub(super) class_and_level: U16,
        pub(super) mtu: u8,
        pub(super) rate: u8,
        pub(super) lifetime: u8,
        pub(super) preference: u8,
        pub(super) reserved: [u8; 6],
    }
}

pub mod component {
    pub const SERVICE: u32 = 0;
    pub const DESTINATION: u32 = 2;
    pub const SOURCE: u32 = 3;
    pub const DESTINATION_LID: u32 = 4;
    pub const SOURCE_LID: u32 = 5;
    pub const FLOW: u32 = 8;
    pub const HOP_LIMIT: u32 = 9;
    pub const TRAFFIC_CLASS: u32 = 10;
    pub const REVERSIBLE: u32 = 11;
    pub const COUNT: u32 = 12;
    pub const PARTITION: u32 = 13;
    pub const QOS_CLASS: u32 = 14;
    pub const LEVEL: u32 = 15;
    pub const MTU_SELECTOR: u32 = 16;
    pub const RATE_SELECTOR: u32 = 18;
    pub const LIFETIME_SELECTOR: u32 = 20;
}

pub const REVERSIBLE: u8 = 0x80;
const LEVEL: u16 = 0xf;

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

    pub fn for_qos(&self) -> policy::Query {
        use component::*;
        let (asked, has_service) = (&self.template, self.has(SERVICE) && self.has(SERVICE + 1));
        policy::Query {
            service_id: has_service.then_some(u64::from_be_bytes(asked.service)),
            qos_class: self
                .has(QOS_CLASS)
                .then_some(asked.class_and_level.get() >> 4),
            pkey: self.has(PARTITION).then_some(asked.partition.get()),
        }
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
