// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Whether ARP leads to the right port when several ports are in one IP subnet.
//!
//! IP takes a packet on any interface, but an RDMA port takes only those for its own addresses.

use super::{
    check::{ok, quoted, warning, Check},
    route,
    survey::Survey,
};
use crate::host;
use ipnet::{IpNet, Ipv4Net};
use std::collections::BTreeSet;

/// An interface with an address in the subnet.
#[derive(Clone, Copy)]
struct Member<'a> {
    name: &'a str,
    /// The route from its address to the subnet leaves by another interface.
    is_bypassed: bool,
}

/// The sysctls that must change, as assignments. `read` takes an interface and a setting.
fn changes(members: &[Member], read: impl Fn(&str, &str) -> i32) -> Vec<String> {
    let effective = |name, setting| read("all", setting).max(read(name, setting));
    let is_any_bypassed = members.iter().any(|it| it.is_bypassed);
    let mut changes = Vec::new();
    for &Member { name, is_bypassed } in members {
        let value = |setting| effective(name, setting);
        // Each of these drops a request unless the route back leaves by this interface.
        let (is_strict, filters) = (value("rp_filter") == 1, value("arp_filter") != 0);
        let answers_for_others = !matches!(value("arp_ignore"), 1 | 2 | 8)
            && (is_any_bypassed || !(is_strict || filters));
        // Its own requests would name another port's address as their sender.
        let asks_for_others = is_any_bypassed && value("arp_announce") != 2;
        let needs = [
            (answers_for_others, "arp_ignore", 1),
            (asks_for_others, "arp_announce", 2),
            (is_bypassed && is_strict, "rp_filter", 2),
            (is_bypassed && filters, "arp_filter", 0),
        ];
        for (_, setting, wanted) in needs.into_iter().filter(|it| it.0) {
            let all = (read("all", setting) > wanted).then_some("all");
            for place in all.into_iter().chain([name]) {
                // With slashes, the name of a VLAN or a child keeps its dot.
                let path = format!("net/ipv4/conf/{place}/{setting}");
                let change = format!("{}={wanted}", quoted(&path));
                if !changes.contains(&change) {
                    changes.push(change);
                }
            }
        }
    }
    changes
}

fn judge(subnet: Ipv4Net, members: &[Member]) -> Check {
    let read = |name: &str, setting: &str| {
        let value = host::read(format!("/proc/sys/net/ipv4/conf/{name}/{setting}"));
        value.parse().unwrap_or(0)
    };
    let changes = changes(members, read);
    let names = Vec::from_iter(members.iter().map(|it| it.name)).join(" and ");
    let shared = format!("{names} share {subnet}");
    if changes.is_empty() {
        return ok(format!("{shared}, and each answers ARP only for itself"));
    }
    warning(
        format!("{shared}, and ARP may not lead peers to the port that has an address"),
        format!(
            "set these, also in /etc/sysctl.d, and then run `ip neighbour flush to {subnet}` on \
             the peers"
        ),
    )
    .with_command(format!("sysctl -w {}", changes.join(" ")))
}

/// An IPv4 address on an interface that is up.
struct Assignment<'a> {
    /// Its place among the surveys. A bond counts for the first of its ports.
    port: usize,
    /// Broadcasts stay within a partition. Ethernet has none.
    pkey: Option<u16>,
    name: &'a str,
    index: u32,
    address: Ipv4Net,
}

fn assignments(surveys: &[Survey]) -> Vec<Assignment<'_>> {
    let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
    for (port, survey) in surveys.iter().enumerate() {
        for lowest in &survey.interfaces {
            let stack = lowest.stack().into_iter();
            for interface in stack.filter(|it| it.is_up && it.bond.is_none()) {
                let is_new = seen.insert(&interface.name);
                found.extend(interface.addresses.iter().filter_map(|&it| match it {
                    IpNet::V4(address) if is_new => Some(Assignment {
                        port,
                        pkey: lowest.pkey,
                        name: &interface.name,
                        index: interface.index,
                        address,
                    }),
                    _ => None,
                }));
            }
        }
    }
    found
}

pub fn checks(surveys: &[Survey]) -> Vec<Check> {
    let all = assignments(surveys);
    let subnets = BTreeSet::from_iter(all.iter().map(|it| (it.address.trunc(), it.pkey)));
    let check = |(subnet, pkey): (Ipv4Net, _)| {
        let is_inside = |it: &&Assignment| it.pkey == pkey && subnet.contains(&it.address.addr());
        let inside = Vec::from_iter(all.iter().filter(is_inside));
        inside.iter().find(|it| it.port != inside[0].port)?;
        let is_ours = |host| all.iter().any(|it| it.address.addr() == host);
        let peer = subnet.hosts().find(|&it| !is_ours(it))?;
        let is_bypassed = |it: &&Assignment| route::exit(it.address.addr(), peer) != Some(it.index);
        let members = inside
            .chunk_by(|a, b| a.index == b.index)
            .map(|own| Member {
                name: own[0].name,
                is_bypassed: own.iter().any(is_bypassed),
            });
        Some(judge(subnet, &Vec::from_iter(members)))
    };
    subnets.into_iter().filter_map(check).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For two interfaces, of which the main table's route takes the first.
    fn fix(routes_by_source: bool, settings: &[(&str, i32)]) -> String {
        let members = [("a", false), ("b.5", !routes_by_source)];
        let members = members.map(|(name, is_bypassed)| Member { name, is_bypassed });
        let read = |name: &str, setting: &str| {
            let found = (settings.iter()).find(|it| it.0 == format!("{name}/{setting}"));
            found.map_or(0, |it| it.1)
        };
        (changes(&members, read).join(" ")).replace("net/ipv4/conf/", "")
    }

    #[test]
    fn the_higher_of_an_interfaces_value_and_the_common_one_counts() {
        assert_eq!(fix(true, &[("all/arp_ignore", 1)]), "");
        assert_eq!(fix(true, &[("a/arp_ignore", 2)]), "b.5/arp_ignore=1");
        assert_eq!(
            fix(true, &[("all/arp_ignore", 3), ("a/arp_ignore", 1)]),
            "all/arp_ignore=1 a/arp_ignore=1 b.5/arp_ignore=1"
        );
    }

    #[test]
    fn a_filter_is_enough_with_routes_by_source_and_is_in_the_way_without() {
        assert_eq!(fix(true, &[("all/arp_filter", 1)]), "");
        assert_eq!(fix(true, &[("all/rp_filter", 1)]), "");
        let with = |filter| {
            fix(
                false,
                &[("all/arp_ignore", 1), ("all/arp_announce", 2), filter],
            )
        };
        assert_eq!(with(("all/rp_filter", 1)), "b.5/rp_filter=2");
        assert_eq!(
            with(("all/arp_filter", 1)),
            "all/arp_filter=0 b.5/arp_filter=0"
        );
    }

    #[test]
    fn requests_must_not_name_a_bypassed_address() {
        let expected = "a/arp_announce=2 b.5/arp_announce=2";
        assert_eq!(fix(false, &[("all/arp_ignore", 1)]), expected);
    }
}
