// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use super::*;
use crate::{
    pkey_table::PKeyTable,
    qos::policy::Query,
    subnet::{PortId, Subnet},
    topologies::Builder,
};

const DEFAULT: &str = "qos-ulps\ndefault : 0\nend-qos-ulps\n";

fn read(text: &str) -> Result<(Policy, Vec<String>), String> {
    let mut partitions = Partitions::default();
    partitions.names.insert(5, "blue".into());
    let found = parse("f".as_ref(), text, Some(&partitions)).map_err(|it| it.to_string())?;
    Ok((found.0.unwrap(), found.1))
}

/// `lines` stand for a block of this kind in its section, with `;` between them.
fn block(kind: &str, lines: &str) -> String {
    let lines = lines.replace(';', "\n");
    match kind {
        "qos-ulps" => format!("\nqos-ulps\n{lines}\nend-qos-ulps\n"),
        _ => format!("{kind}s\n{kind}\n{lines}\nend-{kind}\nend-{kind}s\n"),
    }
}

/// A switch with GUID 1, and hosts with GUIDs 2 to 4. The first host has the manager.
fn subnet() -> (Subnet, Vec<PortId>) {
    let mut builder = Builder::with_switches(1);
    (0..3).for_each(|_| builder.host(0));
    let mut subnet = builder.finish();
    for (node, name) in [(0, "top"), (2, "db #1, HCA"), (3, "db")] {
        subnet[node].description.text[..name.len()].copy_from_slice(name.as_bytes());
    }
    let ports = Vec::from_iter(subnet.end_ports().map(|it| it.0));
    subnet[ports[3]].pkeys = Some(PKeyTable::from_iter([0xffff, 5]));
    (subnet, ports)
}

#[test]
fn a_group_has_the_ports_that_fit_any_of_its_lines() {
    let (subnet, ports) = subnet();
    for (lines, guids) in [
        ("port-guid: 4-3, # more;  1", &[1, 3, 4][..]),
        ("port-guid: 2;, 04", &[2, 4]),
        ("port-name: \"db #1, HCA/P1\", db/p2, top/P40", &[1, 3]),
        ("port-name: top/P41, d b/P1", &[4]),
        ("pkey: 0x8004-0x8006", &[4]),
        ("partition: blue, Blue", &[4]),
        ("node-type: Switch, SELF", &[1, 2]),
        ("node-type: router;port-guid: 3", &[3]),
        ("node-type: ALL", &[1, 2, 3, 4]),
        ("use: nothing,", &[]),
    ] {
        let text = block("qos-match-rule", "source: myGROUP;qos-level-name: a")
            + &block("port-group", &format!("name: My Group;{lines}"))
            + &block("qos-level", "name: A;sl: 1")
            + DEFAULT;
        let policy = read(&text).unwrap().0;
        let is_in =
            |&&it: &&PortId| policy.level(&subnet, [it, ports[0]], Query::default()).sl == 1;
        let found = ports.iter().filter(is_in).map(|&it| subnet[it].guid);
        assert_eq!(Vec::from_iter(found), guids, "{lines}");
    }
}

#[test]
fn rules_go_before_ulps_and_need_every_component_that_they_name() {
    let (subnet, ports) = subnet();
    let text = block(
        "qos-ulps",
        "default: 9;RDS : 2;ipoib : 3;any, source-target-port-guid 3-4 : 4",
    ) + &block(
        "qos-match-rule",
        "service-id: 0x10648ca;qos-class: 7;qos-class: 9;qos-level-name: a",
    ) + &block("qos-level", "name: a;sl: 1")
        + &block("qos-level", "name: Default;sl: 5");
    let policy = read(&text).unwrap().0;
    for (ends, service_id, qos_class, pkey, sl) in [
        ([1, 2], Some(0x10648ca), Some(9), None, 1),
        ([1, 2], Some(0x10648ca), Some(8), Some(0xffff), 2),
        ([1, 2], Some(0x10648ca), None, None, 2),
        ([1, 2], None, Some(7), Some(0xffff), 3),
        ([3, 2], None, None, Some(5), 4),
        ([1, 2], None, None, None, 5),
    ] {
        let query = Query {
            service_id,
            qos_class,
            pkey,
        };
        let level = policy.level(&subnet, ends.map(|it| ports[it]), query);
        assert_eq!(level.sl, sl, "{query:?}");
    }
}

#[test]
fn a_level_with_partitions_takes_the_lowest_that_both_ends_can_use() {
    let text = block("qos-level", "name: default;sl: 0;pkey: 9;pkey: 0x8004-2");
    let level = read(&text).unwrap().0.default;
    let one = PKeyTable::from_iter([0xffff, 0x8001, 9, 0x8004, 3, 0x8002]);
    for (other, shared) in [([0x8009, 4, 3], Some(4)), ([1, 9, 0xffff], None)] {
        assert_eq!(
            level.shared_pkey(&one, &PKeyTable::from_iter(other)),
            shared
        );
    }
    assert!(level.allows(0x8009) && !level.allows(0xffff));
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (kind, lines, complaint) in [
        ("port-group", "use: x", "f:2: this port-group has no name"),
        (
            "port-group",
            "name: a;name: b",
            "f:4: this port-group has name twice",
        ),
        ("port-group", "name:", "f:3: expected a name"),
        (
            "port-group",
            "name: \"a",
            "f:3: `\\\"a` lacks its closing quote",
        ),
        (
            "port-group",
            "name: a;guid: 1",
            "f:4: a port-group has no `guid`, only name,",
        ),
        (
            "port-group",
            "name: a;port-guid: 1-",
            "f:4: `` is not a port's GUID",
        ),
        (
            "port-group",
            "name: a;port-guid: +1",
            "f:4: `+1` is not a port's GUID",
        ),
        (
            "port-group",
            "name: a;port-name: db",
            "f:4: `db` is not a port's name",
        ),
        (
            "port-group",
            "name: a;port-name: db/P0",
            "f:4: `0` is not a port's number",
        ),
        (
            "port-group",
            "name: a;node-type: HCA",
            "f:4: `HCA` is not CA,",
        ),
        (
            "port-group",
            "name: a;pkey: 0x18001",
            "f:4: `0x18001` is not a P_Key from 0 to 0xffff",
        ),
        (
            "port-group",
            "name: a;port-group",
            "f:4: expected a line with a colon or end-port-group,",
        ),
        ("qos-level", "name: a", "f:2: this qos-level has no sl"),
        (
            "qos-level",
            "name: a;sl: 16",
            "f:4: `16` is not an SL from 0 to 15",
        ),
        ("qos-level", "name: a;sl: 08", "f:4: `08` is not an SL"),
        (
            "qos-level",
            "name: a;sl: 1;mtu-limit: 2048",
            "f:5: `2048` is not an MTU code from 1 to 5",
        ),
        (
            "qos-level",
            "name: a;sl: 1;rate-limit: 40",
            "f:5: `40` is not a rate code from 2 to 24",
        ),
        (
            "qos-match-rule",
            "pkey: 1",
            "f:2: this qos-match-rule has no qos-level-name",
        ),
        (
            "qos-match-rule",
            "qos-level-name: a",
            "f:3: no qos-level is called `a`",
        ),
        (
            "qos-match-rule",
            "source: b;qos-level-name: a",
            "f:3: no port-group is called `b`",
        ),
        ("qos-ulps", "nfs : 1", "f:3: `nfs` is not default, rds,"),
        (
            "qos-ulps",
            "rds, pkey 1 : 1",
            "f:3: rds takes only port-num",
        ),
        (
            "qos-ulps",
            "sdp, port-num 65536 : 1",
            "f:3: `65536` is not a port number",
        ),
        ("qos-ulps", "srp : 1", "f:3: srp needs target-port-guid"),
        (
            "qos-ulps",
            "rds 1",
            "f:3: expected a line with a colon or end-qos-ulps, not `rds 1`",
        ),
    ] {
        let error = read(&(block(kind, lines) + DEFAULT)).unwrap_err();
        assert!(error.starts_with(complaint), "{lines}: {error}");
    }
    for (text, complaint) in [
        ("\nqos-levels\n", "f:2: qos-levels lacks its end-qos-levels"),
        (
            "qos-levels\nsl: 1",
            "f:2: expected qos-level or end-qos-levels, not `sl: 1`",
        ),
        (
            "end-",
            "f:1: expected port-groups, qos-levels, qos-match-rules, qos-ulps or qos-setup,",
        ),
        (
            "qos-ulps\nrds: 1\nend-qos-ulps",
            "f:1: the policy needs a qos-level called DEFAULT",
        ),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.starts_with(complaint), "{text}: {error}");
    }
}

#[test]
fn what_has_no_effect_gets_a_warning() {
    let text = block(
        "port-group",
        "name: a;port-name: db HCA/P1, \"db HCA/P1\";partition: red",
    ) + &block("qos-level", "name: a;sl: 1;path-bits: 1")
        + &block("qos-level", "name: A;sl: 2")
        + "qos-setup\nvlarb-tables\nvlarb-scope\nvlarb-high: 0:1\nend-vlarb-scope\n"
        + "end-vlarb-tables\nend-qos-setup\n"
        + DEFAULT;
    let warnings = read(&text).unwrap().1;
    let lines = warnings.iter().flat_map(|it| it.split(':').nth(1));
    assert_eq!(Vec::from_iter(lines), ["4", "5", "12", "17", "23"]);
    let (policy, warnings) = parse("f".as_ref(), "# none\n", None).unwrap();
    assert_eq!((policy, warnings.len()), (None, 1));
}

#[test]
fn no_damage_to_a_file_is_more_than_an_error() {
    let (subnet, ports) = subnet();
    let text = block(
        "port-group",
        "name: a;port-name: \"db/P1\";port-guid: 1-2;partition: blue",
    ) + &block("qos-level", "name: default;sl: 1;pkey: 5;packet-life: 9")
        + &block(
            "qos-match-rule",
            "source: a;qos-class: 1,2;qos-level-name: default",
        )
        + &block(
            "qos-ulps",
            "sdp, port-num 1-9 : 1;srp, target-port-guid 2 : 2",
        );
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(0), 0);
    for _ in 0..5000 {
        let mut letters = Vec::from_iter(text.chars());
        let at = random.usize(..letters.len());
        let others = [
            "",
            "é",
            "\"",
            ",",
            "-",
            ":",
            "#",
            "\n",
            "\0",
            "99999999999999999999",
        ];
        letters.splice(at..=at, random.choice(others).unwrap().chars());
        if let Ok((policy, _)) = read(&String::from_iter(letters)) {
            policy.level(&subnet, [ports[1], ports[2]], Query::default());
            accepted += 1;
        }
    }
    assert!((1..5000).contains(&accepted));
}
