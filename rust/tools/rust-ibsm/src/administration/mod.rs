// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The subnet administrator, which answers hosts' questions.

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
    settings::Settings,
    subnet::{Lid, Subnet},
    tables::Tables,
};
use mad_port::smp::{self, MAD_SIZE};
pub use members::Member;
use paths::Path;
use query::{Query, Record, Refusal};
use records::{ClassPortInfo, LinkRecord, NodeRecord, PortInfoRecord, SmInfoRecord};
use zerocopy::{
    big_endian::{U16, U64},
    FromBytes, Immutable, IntoBytes,
};

pub const VERSION: u8 = 2;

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
    pub settings: &'a Settings,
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
    fn serve(&mut self, header: &Header, payload: &[u8], sender: Lid) -> Result<Table, Refusal> {
        use method::*;
        let (common, mask) = (&header.common, header.mask.get());
        if (common.base_version, common.class_version) != (smp::Header::BASE_VERSION, VERSION) {
            return Err(Refusal::BadVersion);
        }
        let is_table = common.method == GET_TABLE;
        let is_trusted = self.settings.sm_key != 0 && header.key.get() == self.settings.sm_key;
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
            (SET, Member::ID) => collect([self.join(Query::new(payload, mask)?, sender)?], false),
            (DELETE, Member::ID) => {
                collect([self.leave(Query::new(payload, mask)?, sender)?], false)
            }
            (GET | GET_TABLE | SET | DELETE, _) => Err(Refusal::UnsupportedAttribute),
            _ => Err(Refusal::UnsupportedMethod),
        }
    }

    /// `None` for what is too short to be a request.
    pub fn answer(&mut self, request: &[u8], sender: Lid) -> Option<Vec<u8>> {
        let (mut header, payload) = Header::read_from_prefix(request).ok()?;
        let outcome = self.serve(&header, payload, sender);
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
