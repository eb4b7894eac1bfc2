// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The bytes that every MAD starts with.

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

/// The size of the MAD in an InfiniBand packet.
pub const MAD_SIZE: usize = 256;
/// The size of a [`Common`] header.
pub const COMMON_SIZE: usize = size_of::<Common>();
/// The size of a [`Head`], which is the least that can be sent.
pub const HEAD_SIZE: usize = size_of::<Head>();
const _: () = assert!(COMMON_SIZE == 24 && HEAD_SIZE == 36);

/// The methods that all classes share.
pub mod method {
    /// Reads an attribute.
    pub const GET: u8 = 0x01;
    /// Writes an attribute.
    pub const SET: u8 = 0x02;
    /// Reports an event.
    pub const TRAP: u8 = 0x05;
    /// Answers a trap.
    pub const TRAP_REPRESS: u8 = 0x07;
    /// The bit that marks any other answer.
    pub const RESPONSE: u8 = 0x80;
    /// Answers a Get or a Set.
    pub const GET_RESPONSE: u8 = GET | RESPONSE;
}

const BASEBOARD_RESPONSE: u32 = 1;
const RMPP_ACTIVE: u8 = 1;

/// A management class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Class(pub u8);

impl Class {
    /// Subnet management, routed by LID.
    pub const LID_ROUTED: Self = Self(0x01);
    /// Subnet administration (SA).
    pub const ADMINISTRATION: Self = Self(0x03);
    const BASEBOARD: Self = Self(0x05);
    const DEVICE_MANAGEMENT: Self = Self(0x06);
    const DEVICE_ADMINISTRATION: Self = Self(0x10);
    const BOOT_INFORMATION: Self = Self(0x12);
    const FIRST_WITH_OUI: Self = Self(0x30);
    const LAST_WITH_OUI: Self = Self(0x4f);
    /// Subnet management, by directed route.
    pub const DIRECTED_ROUTE: Self = Self(0x81);

    /// Whether it belongs on QP0.
    pub fn is_subnet_management(self) -> bool {
        matches!(self, Self::LID_ROUTED | Self::DIRECTED_ROUTE)
    }

    /// Whether an agent can register for it.
    pub fn is_known(self) -> bool {
        self <= Self::LAST_WITH_OUI || self == Self::DIRECTED_ROUTE
    }

    /// Whether vendors share it, and are told apart by their OUI.
    #[inline]
    pub fn needs_oui(self) -> bool {
        (Self::FIRST_WITH_OUI..=Self::LAST_WITH_OUI).contains(&self)
    }

    /// Whether its messages may have many segments.
    #[inline]
    pub fn has_rmpp(self) -> bool {
        self.needs_oui()
            || matches!(
                self,
                Self::ADMINISTRATION
                    | Self::DEVICE_MANAGEMENT
                    | Self::DEVICE_ADMINISTRATION
                    | Self::BOOT_INFORMATION
            )
    }
}

/// The header that all classes have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Common {
    /// [`Self::BASE_VERSION`] on InfiniBand.
    pub base_version: u8,
    /// The management class.
    pub class: Class,
    /// The version of that class.
    pub class_version: u8,
    /// One of [`method`], or of the class's own.
    pub method: u8,
    /// In a response, 0 for success.
    pub status: U16,
    /// How far along its directed route it is.
    pub hop_pointer: u8,
    /// The length of its directed route.
    pub hop_count: u8,
    /// What ties a response to its request.
    pub transaction: U64,
    /// The attribute's ID.
    pub attribute: U16,
    reserved: U16,
    /// Which instance of the attribute is meant.
    pub modifier: U32,
}

impl Common {
    /// The version of this layout.
    pub const BASE_VERSION: u8 = 1;

    /// Whether it answers a request or a trap.
    #[inline]
    pub fn is_response(&self) -> bool {
        self.method & method::RESPONSE != 0
            || self.method == method::TRAP_REPRESS
            || (self.class == Class::BASEBOARD && self.modifier.get() & BASEBOARD_RESPONSE != 0)
    }

    /// Puts the sending agent in the upper half of a request's transaction, for the reply to find.
    #[inline]
    pub fn route_reply_to(&mut self, agent: u32) {
        if !self.is_response() {
            let own_half = self.transaction.get() & u64::from(u32::MAX);
            self.transaction.set((u64::from(agent) << 32) | own_half);
        }
    }
}

/// The common header, and the place of the RMPP header in classes that have one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Head {
    /// The common header.
    pub common: Common,
    rmpp_version_and_type: [u8; 2],
    rmpp_flags: u8,
    rmpp_rest: [u8; 9],
}

impl Head {
    /// Whether it is part of an RMPP transfer.
    #[inline]
    pub fn is_rmpp(&self) -> bool {
        self.common.class.has_rmpp() && self.rmpp_flags & RMPP_ACTIVE != 0
    }
}
