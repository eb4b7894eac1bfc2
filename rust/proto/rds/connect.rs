// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The private data of connection requests and replies, and the choice of version.

use super::framing::{Framing, FRAME_SIZE};
use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// The listener's port for IPv4.
pub const PORT_V4: u16 = 18634;
/// The listener's port for IPv6.
pub const PORT_V6: u16 = 16385;

/// The data of every rejection, in host order. `rds_rdma` never retries after a larger number.
pub const REJECTION: [u8; 4] = 1u32.to_ne_bytes();

/// A bit for each minor version of major 4 that is spoken here.
const MINOR_MASK: u16 = 0b11;
const LARGEST: usize = 2 * size_of::<Ipv6Addr>() + size_of::<Layout>();

/// A protocol version. Frames are the same in all that are spoken here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(pub u8, pub u8);

impl Version {
    /// What `rds_rdma` proposes, and all that older kernels accept.
    pub const V3_1: Self = Self(3, 1);
    /// What a request without a version gets.
    pub const V4_0: Self = Self(4, 0);
    /// What is proposed first.
    pub const V4_1: Self = Self(4, 1);

    /// What to propose after a peer rejected `self`.
    ///
    /// A lost race looks like a refused version, so proposals alternate. A rust_ib peer answers
    /// either with 4.1. 3.1 has no type of service.
    pub fn after_rejection(self, tos: u8) -> Self {
        if self == Self::V4_1 && tos == 0 {
            Self::V3_1
        } else {
            Self::V4_1
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// Why connect data is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It is too short.
    Short,
    /// Its addresses are not those of the connection, or cannot be a host's.
    Addresses,
    /// Its version is not spoken here.
    Version(Version),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Short => f.write_str("too short"),
            Self::Addresses => f.write_str("wrong addresses"),
            Self::Version(version) => write!(f, "unsupported version {version}"),
        }
    }
}

/// Tells rust_ib's use of the last four bytes from the padding that others send there.
const MAGIC: [u8; 2] = *b"RI";
const FEATURE_PACKING: u8 = 1 << 0;
const FEATURE_PAGES: u8 = 1 << 1;
const FEATURE_FAILOVER: u8 = 1 << 2;
/// A packed frame may be from 8 KiB to 1 MiB.
const LOG_FRAME_SIZES: core::ops::RangeInclusive<u8> = 13..=20;

/// What follows the two addresses.
#[derive(
    zerocopy_derive::FromBytes,
    zerocopy_derive::IntoBytes,
    zerocopy_derive::Immutable,
    zerocopy_derive::Unaligned,
)]
#[repr(C)]
struct Layout {
    major: u8,
    minor: u8,
    minor_mask: U16,
    tos: u8,
    reserved: [u8; 3],
    /// Sent as 0 and ignored: unacknowledged messages are resent, and duplicates dropped.
    ack: U64,
    credit: U32,
    magic: [u8; 2],
    features: [u8; 2],
}

impl Layout {
    fn terms(&self, version: Version) -> Terms {
        let features = if self.magic == MAGIC {
            self.features
        } else {
            [0; 2]
        };
        Terms {
            version,
            ..Terms::newest(self.tos, self.credit.get(), features)
        }
    }
}

/// The two ends of a connection, as the connection manager knows them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ends {
    /// This host's address.
    pub local: IpAddr,
    /// The peer's.
    pub remote: IpAddr,
}

/// What one side says in a request or a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// The version that is proposed, or chosen.
    pub version: Version,
    /// The type of service. Each has a connection of its own.
    pub tos: u8,
    /// The frames that it can take at first. 0 leaves flow control to the adapter's retries.
    pub credit: u32,
    /// If it wants packed framing, the longest such frame that it takes: a power of two.
    pub packed_frame: Option<usize>,
    /// Whether it then wants paged framing.
    pub takes_pages: bool,
    /// Whether it wants failover.
    pub fails_over: bool,
}

impl Terms {
    /// Terms as `rds_rdma` has them.
    pub fn plain(version: Version, tos: u8) -> Self {
        Self {
            version,
            tos,
            credit: 0,
            packed_frame: None,
            takes_pages: false,
            fails_over: false,
        }
    }

    /// Terms of the newest version with these [`Self::features`]. Unknown bits are ignored.
    pub(super) fn newest(tos: u8, credit: u32, [bits, log_frame_size]: [u8; 2]) -> Self {
        let packs = bits & FEATURE_PACKING != 0 && LOG_FRAME_SIZES.contains(&log_frame_size);
        Self {
            version: Version::V4_1,
            tos,
            credit,
            packed_frame: packs.then(|| 1 << log_frame_size),
            takes_pages: packs && bits & FEATURE_PAGES != 0,
            fails_over: bits & FEATURE_FAILOVER != 0,
        }
    }

    /// The feature bits, and the logarithm of the longest packed frame.
    pub(super) fn features(&self) -> [u8; 2] {
        let bits = if self.fails_over { FEATURE_FAILOVER } else { 0 };
        match self.packed_frame.and_then(usize::checked_ilog2) {
            Some(log) if self.takes_pages => [bits | FEATURE_PACKING | FEATURE_PAGES, log as u8],
            Some(log) => [bits | FEATURE_PACKING, log as u8],
            None => [bits, 0],
        }
    }

    /// The framing of a connection on these terms and `theirs`, and the longest frame to send.
    pub fn framing(&self, theirs: &Self) -> (Framing, usize) {
        match self.packed_frame.and(theirs.packed_frame) {
            Some(longest) if self.takes_pages && theirs.takes_pages => (Framing::Paged, longest),
            Some(longest) => (Framing::Packed, longest),
            None => (Framing::Single, FRAME_SIZE),
        }
    }
}

/// Connect data, ready to send.
#[derive(Clone, Debug)]
pub struct Encoded {
    bytes: [u8; LARGEST],
    length: usize,
}

impl Encoded {
    /// The bytes to send.
    pub fn as_slice(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }

    fn push(&mut self, bytes: &[u8]) {
        for (to, from) in self.bytes.iter_mut().skip(self.length).zip(bytes) {
            *to = *from;
            self.length = self.length.saturating_add(1);
        }
    }
}

fn is_host(address: IpAddr) -> bool {
    let special = match address {
        IpAddr::V4(address) => address.is_broadcast(),
        IpAddr::V6(address) => address.to_ipv4_mapped().is_some(),
    };
    !(special || address.is_unspecified() || address.is_loopback() || address.is_multicast())
}

impl Ends {
    /// The port that the peer listens on.
    pub fn listener_port(&self) -> u16 {
        match self.remote {
            IpAddr::V4(_) => PORT_V4,
            IpAddr::V6(_) => PORT_V6,
        }
    }

    /// The same for a call. On InfiniBand that is in a port space of its own.
    pub fn call_port(&self, is_roce: bool) -> u16 {
        if is_roce {
            self.listener_port()
        } else {
            PORT_V4
        }
    }

    /// The data of a request or a reply.
    pub fn encode(&self, terms: &Terms) -> Encoded {
        let mut encoded = Encoded {
            bytes: [0; LARGEST],
            length: 0,
        };
        for address in [self.local, self.remote] {
            match address {
                IpAddr::V4(address) => encoded.push(&address.octets()),
                IpAddr::V6(address) => encoded.push(&address.octets()),
            }
        }
        let mut layout = Layout {
            major: terms.version.0,
            minor: terms.version.1,
            minor_mask: MINOR_MASK.into(),
            tos: terms.tos,
            credit: terms.credit.into(),
            features: terms.features(),
            ..Layout::new_zeroed()
        };
        // With 3.1 it tells a rust_ib peer that this is only a fallback.
        if terms.version == Version::V3_1 || layout.features != [0; 2] {
            layout.magic = MAGIC;
        }
        encoded.push(layout.as_bytes());
        encoded
    }

    /// Checks a peer's request. The version in the result is the one to reply with.
    pub fn negotiate(&self, request: &[u8]) -> Result<Terms, Refusal> {
        let layout = self.decode(request)?;
        let version = match (
            layout.major,
            layout.minor,
            layout.minor_mask.get() & MINOR_MASK,
        ) {
            (0, _, _) | (4, _, 0b01) => Version::V4_0,
            (4, _, 0b10 | 0b11) => Version::V4_1,
            (3, 1, 0b10 | 0b11) if layout.magic == MAGIC => Version::V4_1,
            (3, 1, _) => Version::V3_1,
            (major, minor, _) => return Err(Refusal::Version(Version(major, minor))),
        };
        Ok(layout.terms(version))
    }

    /// Checks a peer's reply.
    pub fn conclude(&self, reply: &[u8]) -> Result<Terms, Refusal> {
        let layout = self.decode(reply)?;
        match Version(layout.major, layout.minor) {
            version @ (Version::V3_1 | Version::V4_0 | Version::V4_1) => Ok(layout.terms(version)),
            other => Err(Refusal::Version(other)),
        }
    }

    fn decode(&self, data: &[u8]) -> Result<Layout, Refusal> {
        let (sender, data) = self.split_address(data).ok_or(Refusal::Short)?;
        let (receiver, data) = self.split_address(data).ok_or(Refusal::Short)?;
        let (layout, _) = Layout::read_from_prefix(data).map_err(|_| Refusal::Short)?;
        if (sender, receiver) != (self.remote, self.local) || !is_host(sender) || !is_host(receiver)
        {
            return Err(Refusal::Addresses);
        }
        Ok(layout)
    }

    fn split_address<'a>(&self, data: &'a [u8]) -> Option<(IpAddr, &'a [u8])> {
        if self.local.is_ipv4() {
            let (octets, rest) = data.split_first_chunk::<4>()?;
            Some((Ipv4Addr::from(*octets).into(), rest))
        } else {
            let (octets, rest) = data.split_first_chunk::<16>()?;
            Some((Ipv6Addr::from(*octets).into(), rest))
        }
    }
}
