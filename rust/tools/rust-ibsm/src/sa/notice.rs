// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! An event, as subscribers are told of it.

use super::query::{record, Record};
use crate::{group_spec::Gid, pkey_table::PKeyTable, subnet::Lid};
use mad_port::attribute::Data;
use zerocopy::{big_endian::U16, transmute, FromZeros};

record! {
    NoticeRecord = 0x02, [1, 7, 24, 16, 16, 16, 432, 128] {
        pub kind: u8,
        /// A vendor's own has the vendor here, and its device as the number.
        pub producer: [u8; 3],
        pub number: U16,
        pub issuer_lid: U16,
        count: U16,
        details: [u8; 54],
        pub issuer: Gid,
    }
}

pub const GENERIC: u8 = 0x80;
const SUBNET_MANAGEMENT: u8 = 3;
const CLASS_MANAGER: [u8; 3] = [0, 0, 4];
/// Where the details of the SA's own notices have their GID.
const SUBJECT: std::ops::Range<usize> = 6..22;

/// Each with the number of the trap that says that it has come. The next says that it has gone.
#[derive(Clone, Copy)]
pub enum Subject {
    Port = 64,
    Group = 66,
}

pub struct Event {
    pub(super) notice: NoticeRecord,
    /// What it is about, which is its issuer unless the SA is that.
    pub(super) subject: (Gid, Lid),
    /// Only ports that could talk to a port with these keys hear of it.
    pub(super) pkeys: PKeyTable,
}

impl Event {
    pub fn of_sa(
        issuer: (Gid, Lid),
        (kind, has_come): (Subject, bool),
        subject: (Gid, Lid),
        pkeys: PKeyTable,
    ) -> Self {
        let mut notice = NoticeRecord {
            kind: GENERIC | SUBNET_MANAGEMENT,
            producer: CLASS_MANAGER,
            number: (kind as u16 + u16::from(!has_come)).into(),
            issuer_lid: issuer.1.into(),
            issuer: issuer.0,
            ..NoticeRecord::new_zeroed()
        };
        notice.details[SUBJECT].copy_from_slice(&subject.0);
        Self {
            notice,
            subject,
            pkeys,
        }
    }

    /// A trap has no room for its issuer's GID.
    pub fn of_trap(trap: &Data, issuer: Gid, pkeys: PKeyTable) -> Self {
        let mut bytes = [0; size_of::<NoticeRecord>()];
        bytes[..trap.len()].copy_from_slice(trap);
        let notice = NoticeRecord {
            issuer,
            ..transmute!(bytes)
        };
        Self {
            notice,
            subject: (issuer, notice.issuer_lid.get()),
            pkeys,
        }
    }
}
