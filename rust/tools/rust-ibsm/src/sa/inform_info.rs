// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A subscription to events, and which events it is for.

use super::{
    notice::{Event, GENERIC},
    query::{record, Record},
};
use crate::{group_spec::Gid, subnet::Guid, violations::KEY_TRAPS};
use mad_port::UmadHeader;
use std::collections::BTreeMap;
use zerocopy::big_endian::U16;

record! {
    InformInfo = 0x03, [128, 16, 16, 16, 8, 8, 16, 16, 24, 3, 5, 8, 24] {
        pub gid: Gid,
        first_lid: U16,
        last_lid: U16,
        reserved: U16,
        is_generic: u8,
        pub subscribe: u8,
        kind: U16,
        number: U16,
        pub qpn: [u8; 3],
        response_time: [u8; 2],
        producer: [u8; 3],
    }
}

record! {
    InformInfoRecord = 0xf3, [128, 16, 48, 128, 16, 16, 16, 8, 8, 16, 16, 24, 3, 5, 8, 24] {
        pub subscriber: Gid,
        /// Tells a subscriber's records apart.
        pub index: U16,
        pub reserved: [u8; 6],
        pub info: InformInfo,
    }
}

const ANY: u16 = 0xffff;

pub struct Subscription {
    pub info: InformInfo,
    /// Where its reports go, but for the LID, which may change.
    pub address: UmadHeader,
    pub is_trusted: bool,
    /// It has left a report unanswered, so no other waits for it.
    pub is_silent: bool,
}

/// By port GUID, with the oldest first.
pub type Subscriptions = BTreeMap<Guid, Vec<Subscription>>;

impl InformInfo {
    pub fn is_about_keys(&self) -> bool {
        self.is_generic != 0 && KEY_TRAPS.contains(&self.number.get())
    }

    /// Whether the two ask for the same events, for the same QP.
    pub fn is_same(&self, other: &Self) -> bool {
        let scope = |it: &Self| match it.gid == [0; 16] {
            true => Err((it.first_lid, it.last_lid)),
            false => Ok(it.gid),
        };
        let key = |it: &Self| {
            (
                scope(it),
                it.is_generic != 0,
                it.kind,
                it.number,
                it.producer,
                it.qpn,
            )
        };
        key(self) == key(other)
    }

    fn covers(&self, (gid, lid): (Gid, u16)) -> bool {
        let (first, last) = (self.first_lid.get(), self.last_lid.get());
        match self.gid == [0; 16] {
            true => first == ANY || (first..=last.max(first)).contains(&lid),
            false => self.gid == gid,
        }
    }
}

impl Subscription {
    pub fn wants(&self, event: &Event) -> bool {
        let (info, notice) = (&self.info, &event.notice);
        let is_generic = notice.kind & GENERIC != 0;
        // These tell the keys that others have tried.
        let is_secret = is_generic && KEY_TRAPS.contains(&notice.number.get());
        (info.is_generic != 0) == is_generic
            && [ANY, (notice.kind & !GENERIC).into()].contains(&info.kind.get())
            && [ANY, notice.number.get()].contains(&info.number.get())
            && [[0xff; 3], notice.producer].contains(&info.producer)
            && (info.covers(event.subject) || info.covers((notice.issuer, notice.issuer_lid.get())))
            && (self.is_trusted || !is_secret)
    }
}
