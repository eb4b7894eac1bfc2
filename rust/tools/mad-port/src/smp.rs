// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Subnet management packets (SMPs).

use crate::{
    attribute::{Attribute, Data},
    Route,
};
use zerocopy::{
    big_endian::{U16, U64},
    FromBytes, FromZeros, Immutable, IntoBytes,
};

pub use proto::mad::head::{method, Class, Common, MAD_SIZE};

/// Stands for "whoever is at the other end" in a directed route.
pub const PERMISSIVE_LID: u16 = 0xffff;

pub mod status {
    pub const BUSY: u16 = 1;
    pub const BAD_VERSION: u16 = 1 << 2;
    pub const UNSUPPORTED_METHOD: u16 = 2 << 2;
    pub const UNSUPPORTED_ATTRIBUTE: u16 = 3 << 2;
    pub const INVALID_VALUE: u16 = 7 << 2;
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Smp {
    pub header: Common,
    pub m_key: U64,
    pub directed_source: U16,
    pub directed_destination: U16,
    _reserved: [u8; 28],
    pub data: Data,
    pub initial_path: [u8; 64],
    pub return_path: [u8; 64],
}

const _: () = assert!(size_of::<Smp>() == MAD_SIZE);

impl Smp {
    pub const CLASS_VERSION: u8 = 1;
    /// In the status of a directed-route packet: it is on its way back.
    const RETURNING: u16 = 1 << 15;

    pub fn lid_routed(method: u8, attribute: u16, modifier: u32) -> Self {
        let mut smp = Self::new_zeroed();
        smp.header.base_version = Common::BASE_VERSION;
        smp.header.class = Class::LID_ROUTED;
        smp.header.class_version = Self::CLASS_VERSION;
        smp.header.method = method;
        smp.header.attribute.set(attribute);
        smp.header.modifier.set(modifier);
        smp
    }

    pub fn directed(route: &Route, method: u8, attribute: u16, modifier: u32) -> Self {
        let mut smp = Self::lid_routed(method, attribute, modifier);
        let exits = route.exits();
        smp.header.class = Class::DIRECTED_ROUTE;
        smp.header.hop_count = exits.len() as u8;
        smp.directed_source.set(PERMISSIVE_LID);
        smp.directed_destination.set(PERMISSIVE_LID);
        smp.initial_path[1..=exits.len()].copy_from_slice(exits);
        smp
    }

    /// The answer to this request.
    pub fn response(mut self, status: u16, data: Data) -> Self {
        let direction = match self.header.class {
            Class::DIRECTED_ROUTE => Self::RETURNING,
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
