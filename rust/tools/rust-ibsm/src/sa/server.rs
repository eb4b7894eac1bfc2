// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Turns a query into its answer.

use super::{
    mc_member::McMemberRecord,
    method,
    paths::PathRecord,
    query::{Query, Record, SaStatus},
    records::{ClassPortInfo, LinkRecord, NodeRecord, PortInfoRecord, SmInfoRecord},
    Sa, SaHeader, VERSION,
};
use mad_port::smp::{Common, MAD_SIZE};
use zerocopy::{
    big_endian::{U16, U64},
    FromBytes, IntoBytes,
};

const LONGEST_TABLE: usize = 16 << 20;

/// RMPP's version, its type for data, and its flag for being in use. The kernel does the rest.
const TRANSFER: [u8; 3] = [1, 1, 1];

/// Records one after another, and their stride in bytes.
type Table = (Vec<u8>, usize);

/// A Get must match exactly one.
fn collect<R: Record>(
    records: impl IntoIterator<Item = R>,
    is_table: bool,
) -> Result<Table, SaStatus> {
    let (mut bytes, stride) = (Vec::new(), size_of::<R>().next_multiple_of(8));
    for record in records {
        match bytes.len() {
            1.. if !is_table => return Err(SaStatus::TooManyRecords),
            LONGEST_TABLE.. => return Err(SaStatus::NoResources),
            length => {
                bytes.extend(record.as_bytes());
                bytes.resize(length + stride, 0);
            }
        }
    }
    (is_table || !bytes.is_empty())
        .then_some((bytes, stride))
        .ok_or(SaStatus::NoRecords)
}

impl Sa<'_> {
    fn serve(&mut self, header: &SaHeader, payload: &[u8]) -> Result<Table, SaStatus> {
        use method::*;
        let (common, mask) = (&header.common, header.mask.get());
        if (common.base_version, common.class_version) != (Common::BASE_VERSION, VERSION) {
            return Err(SaStatus::BadVersion);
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
            (GET | GET_TABLE, PathRecord::ID) => {
                collect(self.paths(Query::new(payload, mask)?, !is_table)?, is_table)
            }
            (GET | GET_TABLE, McMemberRecord::ID) => collect(
                self.members(Query::new(payload, mask)?, is_trusted),
                is_table,
            ),
            (SET, McMemberRecord::ID) => collect([self.join(Query::new(payload, mask)?)?], false),
            (DELETE, McMemberRecord::ID) => {
                collect([self.leave(Query::new(payload, mask)?)?], false)
            }
            (GET | GET_TABLE | SET | DELETE, _) => Err(SaStatus::UnsupportedAttribute),
            _ => Err(SaStatus::UnsupportedMethod),
        }
    }

    /// `None` for what is too short to be a request.
    pub fn answer(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let (mut header, payload) = SaHeader::read_from_prefix(request).ok()?;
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
