// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The subnet administrator, which answers hosts' questions.

mod client;
mod members;
mod paths;
mod query;
mod records;
#[cfg(test)]
mod tests;

use crate::{
    attributes::SmInfo,
    election::Rival,
    multicast::Groups,
    parameters::Parameters,
    pkey_table::PKeyTable,
    subnet::{PortId, Subnet},
    tables::Tables,
};
pub use client::{Findings, Inquiry};
use mad_port::smp::{self, MAD_SIZE};
pub use members::Member;
use paths::Path;
use query::{Query, Record, Refusal};
use records::{ClassPortInfo, LinkRecord, NodeRecord, PortInfoRecord, SmInfoRecord};
use std::collections::BTreeMap;
use zerocopy::{
    big_endian::{U16, U64},
    FromBytes, Immutable, IntoBytes,
};

pub const VERSION: u8 = 2;
pub const QKEY: u32 = 0x8001_0000;

pub mod method {
    pub use mad_port::smp::method::{GET, GET_RESPONSE, RESPONSE, SET};
    pub const GET_TABLE: u8 = 0x12;
    pub const GET_TRACE_TABLE: u8 = 0x13;
    pub const GET_MULTI: u8 = 0x14;
    pub const DELETE: u8 = 0x15;
    /// Each gets an answer, if only a refusal.
    pub const ALL: [u8; 6] = [GET, SET, GET_TABLE, GET_TRACE_TABLE, GET_MULTI, DELETE];
}

const LONGEST_TABLE: usize = 16 << 20;
/// RMPP's version, its type for data, and its flag for being in use. The kernel does the rest.
const TRANSFER: [u8; 3] = [1, 1, 1];

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    common: smp::Header,
    transfer: [u8; 12],
    key: U64,
    /// From one record to the next, in units of 8 bytes.
    stride: U16,
    reserved: U16,
    mask: U64,
}

pub struct Administrator<'a> {
    pub subnet: &'a Subnet,
    pub tables: &'a Tables,
    pub groups: &'a mut Groups,
    pub parameters: &'a Parameters,
    /// The SL of each partition's paths.
    pub levels: &'a BTreeMap<u16, u8>,
    /// That of trusted queries, or 0 for none.
    pub key: u64,
    pub asker: Option<PortId>,
    /// A standby must know every partition's groups to take them over.
    pub is_asker_a_manager: bool,
    pub own: SmInfo,
    pub rivals: &'a [Rival],
}

/// Records one after another, and their stride in bytes.
type Table = (Vec<u8>, usize);

/// A Get must match exactly one.
fn collect<R: Record>(
    records: impl IntoIterator<Item = R>,
    is_table: bool,
) -> Result<Table, Refusal> {
    let (mut bytes, stride) = (Vec::new(), size_of::<R>().next_multiple_of(8));
    for record in records {
        match bytes.len() {
            1.. if !is_table => return Err(Refusal::TooManyRecords),
            LONGEST_TABLE.. => return Err(Refusal::NoResources),
            length => {
                bytes.extend(record.as_bytes());
                bytes.resize(length + stride, 0);
            }
        }
    }
    (is_table || !bytes.is_empty())
        .then_some((bytes, stride))
        .ok_or(Refusal::NoRecords)
}

impl Administrator<'_> {
    fn keys(&self, port: PortId) -> Option<&PKeyTable> {
        self.subnet[self.subnet.end_port(port)].pkeys.as_ref()
    }

    fn shared_key(&self, one: PortId, other: PortId) -> Option<u16> {
        self.keys(one)?.shared_with(self.keys(other)?)
    }

    /// The asker learns only of itself, and of the ports that it can talk to.
    fn may_see(&self, port: PortId) -> bool {
        self.asker.is_some_and(|it| {
            it == self.subnet.end_port(port) || self.shared_key(it, port).is_some()
        })
    }

    fn is_asker_in(&self, pkey: u16) -> bool {
        self.asker
            .and_then(|it| self.keys(it))
            .is_some_and(|it| it.is_in(pkey))
    }

    fn serve(&mut self, header: &Header, payload: &[u8]) -> Result<Table, Refusal> {
        use method::*;
        let (common, mask) = (&header.common, header.mask.get());
        if (common.base_version, common.class_version) != (smp::Header::BASE_VERSION, VERSION) {
            return Err(Refusal::BadVersion);
        }
        let is_table = common.method == GET_TABLE;
        let is_trusted = self.key != 0 && header.key.get() == self.key;
        match (common.method, common.attribute.get()) {
            (GET, ClassPortInfo::ID) => collect([ClassPortInfo::ours()], false),
            (GET | GET_TABLE, NodeRecord::ID) => {
                collect(self.nodes(Query::new(payload, mask)?), is_table)
            }
            (GET | GET_TABLE, PortInfoRecord::ID) => collect(
                self.ports(Query::new(payload, mask)?, common.modifier.get()),
                is_table,
            ),
            (GET | GET_TABLE, LinkRecord::ID) => {
                collect(self.links(Query::new(payload, mask)?), is_table)
            }
            (GET | GET_TABLE, SmInfoRecord::ID) => {
                collect(self.managers(Query::new(payload, mask)?), is_table)
            }
            (GET | GET_TABLE, Path::ID) => {
                collect(self.paths(Query::new(payload, mask)?, !is_table)?, is_table)
            }
            (GET | GET_TABLE, Member::ID) => collect(
                self.members(Query::new(payload, mask)?, is_trusted),
                is_table,
            ),
            (SET, Member::ID) => collect([self.join(Query::new(payload, mask)?)?], false),
            (DELETE, Member::ID) => collect([self.leave(Query::new(payload, mask)?)?], false),
            (GET | GET_TABLE | SET | DELETE, _) => Err(Refusal::UnsupportedAttribute),
            _ => Err(Refusal::UnsupportedMethod),
        }
    }

    /// `None` for what is too short to be a request.
    pub fn answer(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let (mut header, payload) = Header::read_from_prefix(request).ok()?;
        let outcome = self.serve(&header, payload);
        let is_table = header.common.method == method::GET_TABLE && outcome.is_ok();
        header.common.method = match header.common.method {
            method::SET => method::GET_RESPONSE,
            method::GET_TRACE_TABLE => method::GET_TABLE | method::RESPONSE,
            other => other | method::RESPONSE,
        };
        header
            .common
            .status
            .set(outcome.as_ref().map_or_else(|&it| it as u16, |_| 0));
        let (records, stride) = outcome.unwrap_or_default();
        (header.transfer, header.key, header.stride) =
            ([0; 12], U64::ZERO, U16::new(stride as u16 / 8));
        if is_table {
            header.transfer[..TRANSFER.len()].copy_from_slice(&TRANSFER);
        }
        let mut answer = [header.as_bytes(), &records].concat();
        if !is_table {
            answer.resize(MAD_SIZE, 0);
        }
        Some(answer)
    }
}
