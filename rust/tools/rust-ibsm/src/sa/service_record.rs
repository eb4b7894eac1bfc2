// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The record of a service that a host has registered.

use super::query::{record, Record};
use crate::{group_spec::Gid, subnet::Guid};
use std::{collections::BTreeMap, time::Instant};
use zerocopy::big_endian::{U16, U32, U64};

record! {
    ServiceRecord = 0x31, [
        64, 128, 16, 16, 32, 128, 512, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8,
        16, 16, 16, 16, 16, 16, 16, 16, 32, 32, 32, 32, 64, 64
    ] {
        pub id: U64,
        pub gid: Gid,
        pub partition: U16,
        reserved: U16,
        /// In seconds.
        pub lease: U32,
        pub key: [u8; 16],
        name: [u8; 64],
        data: [u8; 64],
    }
}

pub struct Service {
    pub record: ServiceRecord,
    /// The port that registered it.
    pub owner: Guid,
    pub expiry: Option<Instant>,
}

impl Service {
    pub fn is_alive(&self, now: Instant) -> bool {
        self.expiry.is_none_or(|it| it > now)
    }
}

/// By ID, GID and partition.
pub type Services = BTreeMap<(u64, Gid, u16), Service>;
