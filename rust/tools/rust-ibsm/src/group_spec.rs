// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The parameters of a multicast group, as a file gives them or a master tells them.

use crate::{attributes::FULL_MEMBER, subnet::Lid};
use serde::{Deserialize, Serialize};
use std::{fmt, net::Ipv6Addr};

pub type Gid = [u8; 16];

pub const IPOIB_QKEY: u32 = 0x0b1b;
/// 2,048 bytes and 10 Gb/s, which nearly every port can take.
pub const DEFAULT_MTU: u8 = 4;
pub const DEFAULT_RATE: u8 = 3;
pub const LINK_LOCAL: u8 = 2;
/// Of the MGIDs that the SA hands out.
pub const SA_SIGNATURE: u16 = 0xa01b;
const IPV4_SIGNATURE: u16 = 0x401b;
const IPV6_SIGNATURE: u16 = 0x601b;

/// The MTU, the rate and the lifetime are codes, without their selectors.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupSpec {
    pub mgid: Ipv6Addr,
    /// 0 if it has none yet.
    pub mlid: Lid,
    /// With the membership bit.
    pub pkey: u16,
    pub qkey: u32,
    pub mtu: u8,
    pub rate: u8,
    pub sl: u8,
    pub tclass: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    /// A file gives none.
    pub packet_life: Option<u8>,
}

/// The P_Key within the MGID of an IPoIB group, or `None` for any other group.
pub fn ipoib_pkey(mgid: Ipv6Addr) -> Option<u16> {
    let [_, signature, pkey, ..] = mgid.segments();
    [IPV4_SIGNATURE, IPV6_SIGNATURE]
        .contains(&signature)
        .then_some(pkey)
}

pub fn scope_of(mgid: Ipv6Addr) -> u8 {
    mgid.octets()[1] & 0xf
}

pub fn in_scope(mgid: Ipv6Addr, scope: u8) -> Ipv6Addr {
    let mut octets = mgid.octets();
    octets[1] = (octets[1] & 0xf0) | scope;
    octets.into()
}

/// The broadcast group that an IPoIB group is a copy of.
pub fn broadcast_of(mgid: Ipv6Addr) -> Option<Ipv6Addr> {
    let broadcast = GroupSpec::broadcast(ipoib_pkey(mgid)?).mgid;
    Some(in_scope(broadcast, scope_of(mgid)))
}

/// Why no group may be created with this MGID, given which others exist.
pub fn objection(mgid: Ipv6Addr, exists: impl Fn(Ipv6Addr) -> bool) -> Option<String> {
    let [first, signature, ..] = mgid.segments();
    match broadcast_of(mgid) {
        _ if !mgid.is_multicast() => Some("it is not a multicast GID".into()),
        Some(broadcast) => (mgid != broadcast && !exists(broadcast))
            .then(|| format!("its broadcast group {broadcast} is not defined before it")),
        None if first & 0xe0 != 0 => Some("it has reserved flags".into()),
        None => (signature == SA_SIGNATURE && scope_of(mgid) == LINK_LOCAL)
            .then(|| "only the administrator makes such MGIDs".into()),
    }
}

impl GroupSpec {
    /// IPoIB's broadcast group, which its hosts join without being able to create it.
    pub fn broadcast(pkey: u16) -> Self {
        let pkey = pkey | FULL_MEMBER;
        Self {
            mgid: Ipv6Addr::new(0xff12, IPV4_SIGNATURE, pkey, 0, 0, 0, 0xffff, 0xffff),
            mlid: 0,
            pkey,
            qkey: IPOIB_QKEY,
            mtu: DEFAULT_MTU,
            rate: DEFAULT_RATE,
            sl: 0,
            tclass: 0,
            flow_label: 0,
            hop_limit: 0,
            packet_life: None,
        }
    }

    /// In any scope.
    pub fn is_broadcast(&self) -> bool {
        self.mgid.segments()[1..] == Self::broadcast(self.pkey).mgid.segments()[1..]
    }
}

/// In the words of a partition file.
impl fmt::Display for GroupSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "P_Key {:#06x}, Q_Key={:#x}, mtu={}, rate={}, sl={}, TClass={}, FlowLabel={}",
            self.pkey, self.qkey, self.mtu, self.rate, self.sl, self.tclass, self.flow_label
        )
    }
}
