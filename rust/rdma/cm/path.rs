// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The part of a path record that a connection needs.

use os::bindings;

/// The `sockaddr` of `port` in the port space of InfiniBand, at `gid` in a partition.
pub(super) fn sockaddr_ib(gid: [u8; 16], pkey: u16, port: u16) -> bindings::sockaddr_ib {
    let mut address = bindings::ib_addr::default();
    address.ib_u.uib_addr8 = gid;
    // SAFETY: It only computes.
    unsafe { bindings::rust_ib_sockaddr_ib(address, pkey, port) }
}

/// What paths within one partition have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathTerms {
    /// The P_Key.
    pub pkey: u16,
    /// The service level.
    pub sl: u8,
    /// The MTU, in InfiniBand's encoding.
    pub mtu: u8,
    /// The static rate, in InfiniBand's encoding.
    pub rate: u8,
    /// The packet lifetime, as a power of two times 4.096 µs.
    pub lifetime: u8,
    /// It is 0 unless packets need a GRH.
    pub hop_limit: u8,
}

/// A path between two ports, with this host's first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathRecord {
    /// Their GIDs.
    pub gids: [[u8; 16]; 2],
    /// Their LIDs, which are 0 on RoCE.
    pub lids: [u16; 2],
    /// The rest.
    pub terms: PathTerms,
}

impl PathRecord {
    /// Whether it is on RoCE, where a GID is an IP address.
    pub fn is_roce(&self) -> bool {
        self.lids == [0; 2]
    }
}
