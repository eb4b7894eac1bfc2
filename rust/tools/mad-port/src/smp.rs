// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The header of every MAD, and subnet management packets (SMPs).

use crate::{attribute::Attribute, Route};
use zerocopy::{
    big_endian::{U16, U32, U64},
    FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned,
};

pub const MAD_SIZE: usize = 256;
/// Stands for "whoever is at the other end" in a directed route.
pub const PERMISSIVE_LID: u16 = 0xffff;

/// The payload of an SMP.
pub type Data = [u8; 64];

pub mod class {
    pub const LID_ROUTED: u8 = 0x01;
    pub const ADMINISTRATION: u8 = 0x03;
    pub const DIRECTED: u8 = 0x81;
}

pub mod method {
    pub const GET: u8 = 0x01;
    pub const SET: u8 = 0x02;
    pub const TRAP: u8 = 0x05;
    pub const TRAP_REPRESS: u8 = 0x07;
    /// The bit that marks an answer.
    pub const RESPONSE: u8 = 0x80;
    pub const GET_RESPONSE: u8 = GET | RESPONSE;
}

pub mod status {
    pub const BUSY: u16 = 1;
    pub const BAD_VERSION: u16 = 1 << 2;
    pub const UNSUPPORTED_METHOD: u16 = 2 << 2;
    pub const UNSUPPORTED_ATTRIBUTE: u16 = 3 << 2;
    pub const INVALID_VALUE: u16 = 7 << 2;
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    pub base_version: u8,
    pub class: u8,
    pub class_version: u8,
    pub method: u8,
    pub status: U16,
    /// This and the next are used only by directed routes.
    pub hop_pointer: u8,
    pub hop_count: u8,
    /// The kernel takes the upper half of a request's for itself.
    pub transaction: U64,
    pub attribute: U16,
    _reserved: U16,
    pub modifier: U32,
}

impl Header {
    pub const BASE_VERSION: u8 = 1;
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Smp {
    pub header: Header,
    pub m_key: U64,
    pub directed_source: U16,
    pub directed_destination: U16,
    _reserved: [u8; 28],
    pub data: Data,
    pub initial_path: [u8; 64],
    pub return_path: [u8; 64],
}

const _: () = assert!(size_of::<Header>() == 24 && size_of::<Smp>() == MAD_SIZE);

impl Smp {
    pub const CLASS_VERSION: u8 = 1;
    /// In the status of a directed-route packet: it is on its way back.
    const RETURNING: u16 = 1 << 15;

    pub fn lid_routed(method: u8, attribute: u16, modifier: u32) -> Self {
        let mut smp = Self::new_zeroed();
        smp.header.base_version = Header::BASE_VERSION;
        smp.header.class = class::LID_ROUTED;
        smp.header.class_version = Self::CLASS_VERSION;
        smp.header.method = method;
        smp.header.attribute.set(attribute);
        smp.header.modifier.set(modifier);
        smp
    }

    pub fn directed(route: &Route, method: u8, attribute: u16, modifier: u32) -> Self {
        let mut smp = Self::lid_routed(method, attribute, modifier);
        let exits = route.exits();
        smp.header.class = class::DIRECTED;
        smp.header.hop_count = exits.len() as u8;
        smp.directed_source.set(PERMISSIVE_LID);
        smp.directed_destination.set(PERMISSIVE_LID);
        smp.initial_path[1..=exits.len()].copy_from_slice(exits);
        smp
    }

    /// The answer to this request.
    pub fn response(mut self, status: u16, data: Data) -> Self {
        let direction = match self.header.class {
            class::DIRECTED => Self::RETURNING,
            _ => 0,
        };
        self.header.method = method::GET_RESPONSE;
        self.header.status.set(status | direction);
        self.data = data;
        self
    }

    /// 0 for success.
    pub fn status(&self) -> u16 {
        self.header.status.get() & !Self::RETURNING
    }

    pub fn value<A: Attribute>(&self) -> A {
        A::from_data(&self.data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directed_request_has_its_fields_where_the_standard_puts_them() {
        let smp = Smp::directed(&Route::through(&[1, 19]).unwrap(), method::GET, 0x15, 7);
        let bytes = smp.as_bytes();
        assert_eq!(bytes[..8], [1, 0x81, 1, 1, 0, 0, 0, 2]);
        assert_eq!(bytes[16..24], [0, 0x15, 0, 0, 0, 0, 0, 7]);
        assert_eq!(bytes[32..36], [0xff; 4]);
        assert_eq!(bytes[128..132], [0, 1, 19, 0]);

        let answer = smp.response(status::INVALID_VALUE, [9; 64]);
        assert_eq!(answer.as_bytes()[3..6], [0x81, 0x80, 0x1c]);
        assert_eq!(answer.as_bytes()[64..128], [9; 64]);
        assert_eq!(answer.status(), status::INVALID_VALUE);
    }
}
