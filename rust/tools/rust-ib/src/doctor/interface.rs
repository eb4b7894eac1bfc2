// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The network interfaces of a port, and the bonds, VLANs and bridges on top of them.

use crate::host::{names_in, read, Port, INTERFACES};
use if_addrs::IfAddr;
use ipnet::IpNet;
use std::{iter, path::Path};

/// The bit of a P_Key that tells a full member from a limited one.
pub const FULL_MEMBER: u16 = 0x8000;

#[derive(Clone, Default)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub is_up: bool,
    pub has_carrier: bool,
    /// That of an IPoIB interface, without the membership bit.
    pub pkey: Option<u16>,
    /// The bond whose slave it is.
    pub bond: Option<String>,
    /// It is a slave that carries no traffic now.
    pub is_backup: bool,
    /// The bond or the bridge that it has joined, which is where its addresses belong.
    pub master: Option<String>,
    pub addresses: Vec<IpNet>,
    pub uppers: Vec<Interface>,
}

/// Of an IPoIB broadcast address. A child that `ip link` has made has no file `pkey`.
fn pkey_in(broadcast: &str) -> Option<u16> {
    let octets = Vec::from_iter(broadcast.split(':'));
    let pkey = u16::from_str_radix(&octets.get(8..10)?.concat(), 16).ok()?;
    (octets.len() == 20).then_some(pkey & !FULL_MEMBER)
}

impl Interface {
    fn read(name: &str, assigned: &[if_addrs::Interface]) -> Self {
        let folder = Path::new(INTERFACES).join(name);
        let attribute = |name| read(folder.join(name));
        let master = attribute("master/uevent");
        let master_of_type = |kind| {
            let field = |name| master.lines().find_map(|it| it.strip_prefix(name));
            let name = field("INTERFACE=").filter(|_| field("DEVTYPE=") == Some(kind));
            name.map(String::from)
        };
        // An alias such as ib0:1 is the same interface.
        let own = (assigned.iter()).filter(|it| it.name.split(':').next() == Some(name));
        let addresses = own.filter_map(|it| match &it.addr {
            IfAddr::V4(it) => IpNet::new(it.ip.into(), it.prefixlen).ok(),
            IfAddr::V6(it) => IpNet::new(it.ip.into(), it.prefixlen).ok(),
        });
        let entries = names_in(&folder);
        let uppers = entries.iter().filter_map(|it| it.strip_prefix("upper_"));
        let flags = u32::from_str_radix(attribute("flags").trim_start_matches("0x"), 16);
        Self {
            name: name.into(),
            index: attribute("ifindex").parse().unwrap_or(0),
            is_up: flags.is_ok_and(|it| it & libc::IFF_UP as u32 != 0),
            has_carrier: attribute("carrier") == "1",
            pkey: pkey_in(&attribute("broadcast")).filter(|_| !folder.join("bonding").exists()),
            bond: master_of_type("bond"),
            is_backup: attribute("bonding_slave/state") == "backup",
            master: master_of_type("bond").or_else(|| master_of_type("bridge")),
            addresses: addresses.collect(),
            uppers: uppers.map(|it| Self::read(it, assigned)).collect(),
        }
    }

    /// Itself, and all that are on top of it.
    pub fn stack(&self) -> Vec<&Self> {
        let uppers = self.uppers.iter().flat_map(Self::stack);
        iter::once(self).chain(uppers).collect()
    }

    pub fn leads_to_an_address(&self) -> bool {
        self.stack().iter().any(|it| !it.addresses.is_empty())
    }

    /// Where an address for it belongs.
    pub fn top(&self) -> &Self {
        let master = (self.uppers.iter()).find(|it| Some(&it.name) == self.master.as_ref());
        master.map_or(self, Self::top)
    }
}

/// The interface of a RoCE port. Its GIDs do not name it while it is a bond's backup slave.
fn ethernet_interfaces(port: &Port) -> Vec<String> {
    let of_soft_roce = read(port.adapter_folder().join("parent"));
    if !of_soft_roce.is_empty() {
        return vec![of_soft_roce];
    }
    // An adapter that bonds in hardware has one port for all slaves, and that names the bond.
    if !port.interfaces.is_empty() {
        return Vec::new();
    }
    let folder = port.adapter_folder().join("device/net");
    let number = |name: &str| read(folder.join(name).join("dev_port")).parse::<u8>().ok();
    let names = names_in(&folder).into_iter();
    (names.filter(|it| number(it) == port.port.checked_sub(1))).collect()
}

/// The lowest interfaces of a port, each with those on top of it. IPoIB's children are lowest too.
pub fn of(port: &Port, assigned: &[if_addrs::Interface]) -> Vec<Interface> {
    let mut names = port.interfaces.clone();
    if !port.is_infiniband() {
        names.extend(ethernet_interfaces(port));
    }
    names.sort();
    names.dedup();
    let all = Vec::from_iter(names.iter().map(|it| Interface::read(it, assigned)));
    let uppers = (all.iter().flat_map(|it| &it.uppers)).flat_map(Interface::stack);
    let uppers = Vec::from_iter(uppers.map(|it| &it.name));
    let lowest = all.iter().filter(|it| !uppers.contains(&&it.name));
    let mut lowest = Vec::from_iter(lowest.cloned());
    // A parent is older than its children.
    lowest.sort_by_key(|it| it.index);
    lowest
}
