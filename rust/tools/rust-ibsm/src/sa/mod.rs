// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The subnet administrator (SA), which answers hosts' queries.

mod client;
mod mc_member;
mod members;
mod paths;
mod query;
mod records;
mod server;
#[cfg(test)]
mod tests;

use crate::{
    attributes::SmInfo,
    election::RemoteSm,
    multicast::Groups,
    parameters::Parameters,
    pkey_table::PKeyTable,
    subnet::{PortId, Subnet},
    tables::Tables,
};
pub use client::{Findings, SaClient};
use mad_port::smp;
pub use mc_member::McMemberRecord;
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

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct SaHeader {
    common: smp::Common,
    transfer: [u8; 12],
    key: U64,
    /// From one record to the next, in units of 8 bytes.
    stride: U16,
    reserved: U16,
    mask: U64,
}

pub struct Sa<'a> {
    pub subnet: &'a Subnet,
    pub tables: &'a Tables,
    pub groups: &'a mut Groups,
    pub parameters: &'a Parameters,
    /// The SL of each partition's paths.
    pub levels: &'a BTreeMap<u16, u8>,
    /// That of trusted queries, or 0 for none.
    pub key: u64,
    pub requester: Option<PortId>,
    /// A standby must know every partition's groups to take them over.
    pub is_requester_an_sm: bool,
    pub own: SmInfo,
    pub remote_sms: &'a [RemoteSm],
}

impl Sa<'_> {
    fn keys(&self, port: PortId) -> Option<&PKeyTable> {
        self.subnet[self.subnet.end_port(port)].pkeys.as_ref()
    }

    fn shared_key(&self, one: PortId, other: PortId) -> Option<u16> {
        self.keys(one)?.shared_with(self.keys(other)?)
    }

    /// The requester learns only of itself, and of the ports that it can talk to.
    fn may_see(&self, port: PortId) -> bool {
        self.requester.is_some_and(|it| {
            it == self.subnet.end_port(port) || self.shared_key(it, port).is_some()
        })
    }

    fn is_requester_in(&self, pkey: u16) -> bool {
        self.requester
            .and_then(|it| self.keys(it))
            .is_some_and(|it| it.is_in(pkey))
    }
}
