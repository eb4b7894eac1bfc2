// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What each of the SA's messages starts with.

use mad_port::smp::{Class, Common, MAD_SIZE};
use zerocopy::{
    big_endian::{U16, U64},
    FromBytes, FromZeros, Immutable, IntoBytes,
};

pub const VERSION: u8 = 2;
pub const QKEY: u32 = 0x8001_0000;

pub mod method {
    pub use mad_port::smp::method::{GET, GET_RESPONSE, RESPONSE, SET};
    pub const REPORT: u8 = 0x06;
    pub const GET_TABLE: u8 = 0x12;
    pub const GET_TRACE_TABLE: u8 = 0x13;
    pub const GET_MULTI: u8 = 0x14;
    pub const DELETE: u8 = 0x15;
    /// Each gets an answer, if only a refusal.
    pub const ALL: [u8; 6] = [GET, SET, GET_TABLE, GET_TRACE_TABLE, GET_MULTI, DELETE];
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SaHeader {
    pub common: Common,
    pub transfer: [u8; 12],
    pub key: U64,
    /// From one record to the next, in units of 8 bytes.
    pub stride: U16,
    reserved: U16,
    pub mask: U64,
}

impl SaHeader {
    pub fn new(method: u8, attribute: u16, transaction: u32) -> Self {
        let mut header = Self::new_zeroed();
        let common = &mut header.common;
        (common.base_version, common.class) = (Common::BASE_VERSION, Class::ADMINISTRATION);
        (common.class_version, common.method) = (VERSION, method);
        common.transaction.set(transaction.into());
        common.attribute.set(attribute);
        header
    }

    /// A single MAD.
    pub fn with(&self, payload: &[u8]) -> Vec<u8> {
        let mut mad = [self.as_bytes(), payload].concat();
        mad.resize(MAD_SIZE, 0);
        mad
    }
}
