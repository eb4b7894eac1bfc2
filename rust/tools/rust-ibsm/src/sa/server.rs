// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Turns a query into its answer.

use super::{
    class_port_info::ClassPortInfo,
    guids::GuidInfoRecord,
    header::{method, SaHeader, VERSION},
    inform_info::{InformInfo, InformInfoRecord},
    mc_member::McMemberRecord,
    multipath::MultiPathRecord,
    path_record::PathRecord,
    query::{Query, Record, Refusal, SaStatus},
    records::{LinkRecord, NodeRecord, PortInfoRecord, SmInfoRecord},
    service_record::ServiceRecord,
    table_records::{
        ArbitrationRecord, LinearTableRecord, MulticastTableRecord, PKeyTableRecord, SlToVlRecord,
        Source, SwitchInfoRecord, TABLE_OFFSET,
    },
    Sa,
};
use crate::port_tables::{TableId, MOST_TABLES};
use mad_port::smp::Common;
use std::net::Ipv6Addr;
use zerocopy::{
    big_endian::{U16, U64},
    FromBytes, IntoBytes,
};

const LONGEST_TABLE: usize = 16 << 20;

/// RMPP's version, its type for data, and its flag for being in use. The kernel does the rest.
const TRANSFER: [u8; 3] = [1, 1, 1];

pub enum Reply {
    /// With what was refused and why, if that is worth logging.
    Answer(Vec<u8>, Option<(String, String)>),
    /// The query is to be made again once these have been read.
    Later(Vec<TableId>),
    WrongKey,
    TooShort,
}

/// Records one after another.
#[derive(Default)]
struct Found {
    bytes: Vec<u8>,
    stride: usize,
    /// Why a part of the request was refused.
    remark: Option<String>,
    unread: Vec<TableId>,
}

/// Unless `is_table` there must be exactly one.
fn collect<R: Record>(
    records: impl IntoIterator<Item = R>,
    is_table: bool,
) -> Result<Found, Refusal> {
    let (mut bytes, stride) = (Vec::new(), size_of::<R>().next_multiple_of(8));
    for record in records {
        match bytes.len() {
            1.. if !is_table => return Err(SaStatus::TooManyRecords.into()),
            LONGEST_TABLE.. => return Err(SaStatus::NoResources.because("the answer is too long")),
            length => {
                bytes.extend(record.as_bytes());
                bytes.resize(length + stride, 0);
            }
        }
    }
    if !is_table && bytes.is_empty() {
        return Err(SaStatus::NoRecords.into());
    }
    Ok(Found {
        bytes,
        stride,
        ..Found::default()
    })
}

fn one<R: Record>(record: R) -> Result<Found, Refusal> {
    collect([record], false)
}

/// What a request asks for, in words.
fn subject(header: &SaHeader, payload: &[u8]) -> String {
    let mgid = || {
        McMemberRecord::read_from_prefix(payload)
            .map(|it| it.0.group)
            .unwrap_or_default()
    };
    match (header.common.method, header.common.attribute.get()) {
        (method::SET, McMemberRecord::ID) => format!("the join of {}", Ipv6Addr::from(mgid())),
        (method::DELETE, McMemberRecord::ID) => format!("the leave of {}", Ipv6Addr::from(mgid())),
        (_, PathRecord::ID | MultiPathRecord::ID) => "a path".into(),
        (_, InformInfo::ID) => "a subscription".into(),
        (method::SET | method::DELETE, GuidInfoRecord::ID) => "a change of alias GUIDs".into(),
        (method::SET | method::DELETE, ServiceRecord::ID) => "a change of a service".into(),
        (_, attribute) => format!("a query for attribute {attribute:#x}"),
    }
}

impl Sa<'_> {
    /// Gives each record its table, or else says which have yet to be read.
    fn complete<R: Record>(
        &self,
        query: Query<R>,
        records: impl Iterator<Item = (R, Source)>,
        is_table: bool,
    ) -> Result<Found, Refusal> {
        let (mut complete, mut unread) = (Vec::new(), Vec::new());
        for (count, (mut record, source)) in records.enumerate() {
            if count == 1 && !is_table {
                return Err(SaStatus::TooManyRecords.into());
            } else if count == MOST_TABLES {
                return Err(SaStatus::NoResources.because(format!("it is for over {count} tables")));
            }
            let table = match source {
                Source::Known(table) => Some(table),
                Source::Port(id) => self.store.port_tables.get(&id).unwrap_or_else(|| {
                    unread.push(id);
                    None
                }),
            };
            if let Some(table) = table {
                let room = &mut record.as_mut_bytes()[TABLE_OFFSET..];
                room.copy_from_slice(&table[..room.len()]);
                let last = R::COMPONENTS.len() as u32 - 1;
                complete.extend(query.only(&[last]).matches(&record, &[]).then_some(record));
            }
        }
        match unread.is_empty() {
            true => collect(complete, is_table),
            false => Ok(Found {
                unread,
                ..Found::default()
            }),
        }
    }

    fn look_up(
        &self,
        header: &SaHeader,
        payload: &[u8],
        is_trusted: bool,
    ) -> Result<Found, Refusal> {
        let (common, mask) = (&header.common, header.mask.get());
        let is_table = common.method == method::GET_TABLE;
        // Each use has a type of its own, which a closure cannot.
        macro_rules! query {
            () => {
                Query::new(payload, mask)?
            };
        }
        match common.attribute.get() {
            ClassPortInfo::ID if !is_table => one(ClassPortInfo::ours(self.qos.is_on)),
            NodeRecord::ID => collect(self.nodes(query!()), is_table),
            PortInfoRecord::ID => collect(self.ports(query!(), common.modifier.get()), is_table),
            LinkRecord::ID => collect(self.links(query!()), is_table),
            SmInfoRecord::ID => collect(self.managers(query!()), is_table),
            PathRecord::ID => collect(self.paths(query!(), !is_table)?, is_table),
            McMemberRecord::ID => collect(self.members(query!(), is_trusted)?, is_table),
            GuidInfoRecord::ID => collect(self.guids(query!()), is_table),
            ServiceRecord::ID => collect(self.services(query!(), is_trusted), is_table),
            InformInfoRecord::ID => collect(self.subscriptions(query!(), is_trusted), is_table),
            SwitchInfoRecord::ID => collect(self.switch_infos(query!()), is_table),
            LinearTableRecord::ID => collect(self.linear_tables(query!()), is_table),
            MulticastTableRecord::ID => collect(self.multicast_tables(query!()), is_table),
            SlToVlRecord::ID => self.complete(query!(), self.sl_to_vl_tables(query!()), is_table),
            ArbitrationRecord::ID => {
                self.complete(query!(), self.arbitration_tables(query!()), is_table)
            }
            PKeyTableRecord::ID if is_trusted => {
                self.complete(query!(), self.pkey_tables(query!()), is_table)
            }
            PKeyTableRecord::ID => Err(SaStatus::Invalid.because("P_Key tables need the SA key")),
            _ => Err(SaStatus::UnsupportedAttribute.into()),
        }
    }

    fn serve(&mut self, header: &SaHeader, payload: &[u8]) -> Result<Found, Refusal> {
        use method::*;
        let (common, mask, is_trusted) = (&header.common, header.mask.get(), header.key != 0);
        if (common.base_version, common.class_version) != (Common::BASE_VERSION, VERSION) {
            return Err(SaStatus::BadVersion.into());
        }
        match (common.method, common.attribute.get()) {
            (GET | GET_TABLE, _) => self.look_up(header, payload, is_trusted),
            (GET_MULTI, MultiPathRecord::ID) => collect(self.multipaths(payload, mask)?, true),
            (SET, McMemberRecord::ID) => one(self.join(Query::new(payload, mask)?)?),
            (DELETE, McMemberRecord::ID) => one(self.leave(Query::new(payload, mask)?)?),
            (SET, ServiceRecord::ID) => one(self.register(Query::new(payload, mask)?, is_trusted)?),
            (DELETE, ServiceRecord::ID) => {
                one(self.unregister(Query::new(payload, mask)?, is_trusted)?)
            }
            (SET, GuidInfoRecord::ID) => {
                let (record, remark) = self.set_guids(Query::new(payload, mask)?, is_trusted)?;
                one(record).map(|it| Found { remark, ..it })
            }
            (DELETE, GuidInfoRecord::ID) => {
                one(self.delete_guids(Query::new(payload, mask)?, is_trusted)?)
            }
            // It is no record, so its mask means nothing.
            (SET, InformInfo::ID) => {
                one(self.subscribe(Query::new(payload, 0)?.template, is_trusted)?)
            }
            (SET | DELETE | GET_MULTI, _) => Err(SaStatus::UnsupportedAttribute.into()),
            _ => Err(SaStatus::UnsupportedMethod.into()),
        }
    }

    pub fn answer(&mut self, request: &[u8]) -> Reply {
        let Ok((mut header, payload)) = SaHeader::read_from_prefix(request) else {
            return Reply::TooShort;
        };
        if ![0, self.key].contains(&header.key.get()) {
            return Reply::WrongKey;
        }
        let asked = header.common.method;
        let is_table = [method::GET_TABLE, method::GET_MULTI].contains(&asked);
        let (status, found) = match self.serve(&header, payload) {
            Ok(found) if !found.unread.is_empty() => return Reply::Later(found.unread),
            Ok(found) => (0, found),
            Err(Refusal { status, why }) => {
                // Finding nothing is no error in a table.
                let is_empty = is_table && status == SaStatus::NoRecords;
                let found = Found {
                    remark: why,
                    ..Found::default()
                };
                (if is_empty { 0 } else { status as u16 }, found)
            }
        };
        let refused = found.remark.map(|why| (subject(&header, payload), why));

        let common = &mut header.common;
        common.method = match asked {
            method::SET => method::GET_RESPONSE,
            method::GET_TRACE_TABLE => method::GET_TABLE | method::RESPONSE,
            other => other | method::RESPONSE,
        };
        if (asked, common.attribute.get()) == (method::GET_MULTI, MultiPathRecord::ID) {
            common.attribute.set(PathRecord::ID);
        }
        common.status.set(status);
        (header.transfer, header.key) = ([0; 12], U64::ZERO);
        header.stride = U16::new(found.stride as u16 / 8);
        let answer = if status != 0 {
            // mlx4 tells by the record which of its virtual functions' joins has failed.
            header.with(payload)
        } else if is_table {
            header.transfer[..TRANSFER.len()].copy_from_slice(&TRANSFER);
            [header.as_bytes(), &found.bytes].concat()
        } else {
            header.with(&found.bytes)
        };
        Reply::Answer(answer, refused)
    }
}
