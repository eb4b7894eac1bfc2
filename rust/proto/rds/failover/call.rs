// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Calls: the private data of CM messages that go between two ports, and not two addresses.

use crate::rds::connect::{Ends, Terms};
use crate::rds::note::{Gid, Key};
use core::net::{IpAddr, Ipv6Addr};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, IntoBytes};

/// The size of a call, which is all that rdma_cm leaves of a REQ over IP.
pub const CALL_SIZE: usize = size_of::<Layout>();
const _: () = assert!(CALL_SIZE == 56);

/// SipHash-2-4.
pub type Hash = fn(&Key, &[u8]) -> u64;

/// What a call is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A REQ that only asks whether the path works. A REJ answers it.
    Probe = 1,
    /// The same, from an end that has lost the connection, which the other is to give up too.
    Plea = 2,
    /// A plea from an end that has found the connection's last path to have failed.
    Complaint = 3,
    /// A REQ to carry the connection on this path.
    Claim = 4,
    /// The REJ or the REP to one of those.
    Answer = 5,
}

#[derive(
    Clone,
    Copy,
    Debug,
    zerocopy_derive::FromBytes,
    zerocopy_derive::IntoBytes,
    zerocopy_derive::Immutable,
    zerocopy_derive::Unaligned,
)]
#[repr(C)]
struct Layout {
    /// rdma_cm takes a REQ for AF_IB only if it starts with 0 and then less than 0x40. No host's
    /// IPv6 address starts like a call.
    zero: u8,
    kind: u8,
    tos: u8,
    features: [u8; 2],
    active: u8,
    credit: U16,
    serial: U32,
    echo: U32,
    addresses: [[u8; 16]; 2],
    proof: U64,
}

/// The path that a call is on, with our end first. A proof holds on no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    /// The GIDs.
    pub gids: [Gid; 2],
    /// The LIDs, which decide where a QP's packets go. They are 0 on RoCE.
    pub lids: [u16; 2],
}

/// What a call says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// What it is for.
    pub kind: Kind,
    /// The connection's addresses, as this host sees them.
    pub ends: Ends,
    /// The sender's terms. A probe has only the type of service.
    pub terms: Terms,
    /// It grows with each claim and each round of probes that the sender makes.
    pub serial: u32,
    /// In an answer, the serial number of what is answered.
    pub echo: u32,
    /// A bit for each of the sender's ports that is active. [`super::Partner::seal`] sets it.
    pub active: u8,
}

/// A call from the wire, which has yet to be proven.
#[derive(Clone, Copy, Debug)]
pub struct Unproven(Layout, Kind);

fn octets(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}

impl Layout {
    /// Each array has the sender's first.
    fn proof(mut self, hash: Hash, [sender, receiver]: [Key; 2], path: Path) -> u64 {
        self.proof = U64::ZERO;
        let lids = path.lids.map(u16::to_be_bytes);
        let parts = [
            self.as_bytes(),
            path.gids.as_bytes(),
            lids.as_bytes(),
            &sender,
        ];
        let mut text = [0; CALL_SIZE + 2 * size_of::<Gid>() + 4 + size_of::<Key>()];
        for (to, from) in text.iter_mut().zip(parts.into_iter().flatten()) {
            *to = *from;
        }
        hash(&receiver, &text)
    }
}

impl Call {
    /// What the REJ says that answers it.
    pub fn answer(&self) -> Self {
        Self {
            kind: Kind::Answer,
            serial: 0,
            echo: self.serial,
            ..*self
        }
    }

    /// The bytes to send on `path`. `keys` are ours and the peer's.
    pub(super) fn seal(&self, hash: Hash, keys: [Key; 2], path: Path) -> [u8; CALL_SIZE] {
        let mut layout = Layout {
            zero: 0,
            kind: self.kind as u8,
            tos: self.terms.tos,
            features: self.terms.features(),
            active: self.active,
            credit: u16::try_from(self.terms.credit).unwrap_or(u16::MAX).into(),
            serial: self.serial.into(),
            echo: self.echo.into(),
            addresses: [self.ends.local, self.ends.remote].map(octets),
            proof: U64::ZERO,
        };
        layout.proof = layout.proof(hash, keys, path).into();
        zerocopy::transmute!(layout)
    }
}

impl Unproven {
    /// The call that private data starts with, if it does.
    pub fn of(data: &[u8]) -> Option<Self> {
        let (layout, _) = Layout::read_from_prefix(data).ok()?;
        let mut kinds = [
            Kind::Probe,
            Kind::Plea,
            Kind::Complaint,
            Kind::Claim,
            Kind::Answer,
        ]
        .into_iter();
        let kind = kinds.find(|&kind| (layout.zero, layout.kind) == (0, kind as u8))?;
        Some(Self(layout, kind))
    }

    /// The connection that it names, as this host sees it.
    pub fn ends(&self) -> Ends {
        let [remote, local] = self.0.addresses.map(|it| Ipv6Addr::from(it).to_canonical());
        Ends { local, remote }
    }

    /// The call, if its proof holds on `path`. `keys` are ours and the peer's.
    pub(super) fn open(&self, hash: Hash, mut keys: [Key; 2], mut path: Path) -> Option<Call> {
        let Self(layout, kind) = *self;
        keys.reverse();
        path.gids.reverse();
        path.lids.reverse();
        (layout.proof(hash, keys, path) == layout.proof.get()).then(|| Call {
            kind,
            ends: self.ends(),
            terms: Terms::newest(layout.tos, layout.credit.get().into(), layout.features),
            serial: layout.serial.get(),
            echo: layout.echo.get(),
            active: layout.active,
        })
    }
}
