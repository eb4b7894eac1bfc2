// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use super::*;

fn port(node: NodeId, number: u8) -> PortId {
    PortId { node, number }
}

fn read(text: &str) -> Result<Topology> {
    parse(text, Routers::Refused)
}

#[test]
fn the_output_of_ibnetdiscover_keeps_its_identities() {
    let text = "vendid=0x2c9\ndevid=0xbd36\nsysimgguid=0x77\nswitchguid=0x20(20)\n\
        Switch\t36 \"S-20\"\t\t# \"leaf 1\" base port 0 lid 3 lmc 0\n\
        [1]\t\"H-10\"[1](11) \t\t# \"db1 HCA-1\" lid 1 4xQDR\n\n\
        devid=0x1003\ncaguid=0x10\nCa\t2 \"H-10\"\t\t# \"db1 HCA-1\"\n\
        [1](11) \t\"S-20\"[1]\t\t# lid 1 lmc 0 \"leaf 1\" lid 3 4xQDR\n";
    let Topology { nodes, links, .. } = read(text).unwrap();
    let seen: Vec<_> = nodes
        .iter()
        .map(|n| (n.description.as_str(), n.guid, n.system_guid, n.device))
        .collect();
    assert_eq!(
        seen,
        [
            ("leaf 1", 0x20, 0x77, 0xbd36),
            ("db1 HCA-1", 0x10, 0x10, 0x1003)
        ]
    );
    assert_eq!(links, [(port(0, 1), port(1, 1))]);
}

#[test]
fn grouping_by_chassis_changes_nothing() {
    let grouped = "Chassis 1 (guid 0x77)\nHostname: rack 4\n\n# Spine Nodes\n\
        sysimgguid=0x77\t\t# Chassis 1 (rack 4)\nswitchguid=0x20(20)\t# ISR9288 Line 1 Chip 1\n\
        Switch\t24 \"a\"\n[13][ext 6]\t\"h\"[1](11) \t\t# \"db1\" lid 1 4xQDR\n\
        [14][ext 5]\t\"b\"[15][ext 4]\n\nChassis 2\nSwitch\t24 \"b\"\n\nNon-Chassis Nodes\n\n\
        Ca\t1 \"h\"\n[1](11) \t\"a\"[13][ext 6]\t\t# lid 1 lmc 0\n";
    let plain = "sysimgguid=0x77\nswitchguid=0x20\nSwitch 24 \"a\"\n[13] \"h\"[1]\n\
        [14] \"b\"[15]\nSwitch 24 \"b\"\nCa 1 \"h\"";
    let [grouped, plain] = [grouped, plain].map(|it| read(it).unwrap());
    assert_eq!((grouped.nodes, grouped.links), (plain.nodes, plain.links));
}

#[test]
fn a_link_has_the_rate_of_its_comment_or_its_options() {
    for (near, far, rate) in [
        ("", "", None),
        ("# \"b\" lid 3 4xQDR", "", Some(40_000)),
        ("", "# lid 1 lmc 0 \"a\" lid 3 4xFDR10", Some(40_000)),
        ("# \"b\" lid 3 12xFDR s=4 w=8 v=4", "", Some(168_000)),
        ("# \"b\" lid 3 4xNDR", "# \"a\" lid 2 2xNDR", Some(200_000)),
        ("# \"b\" lid 3 4x???", "", Some(0)),
        ("# \"rack 4xEDR b\" lid 3", "", None),
        ("# one of 2xcables", "", None),
        ("w=1", "", Some(2_500)),
        ("s=7 w=19", "", Some(40_000)),
        ("e=3 w=16 # 4xSDR", "", Some(50_000)),
    ] {
        let text =
            format!("Switch 2 \"a\"\n[1] \"b\"[2] {near}\nSwitch 2 \"b\"\n[2] \"a\"[1] {far}");
        let rates = read(&text).unwrap().rates;
        let seen = [port(0, 1), port(1, 2)].map(|it| rates.get(&it).copied());
        assert_eq!(seen, [rate; 2], "{text}");
    }
}

#[test]
fn a_router_can_pass_for_an_adapter() {
    let text = "rtguid=0x30\nRt 1 \"R-30\" # \"gateway\"\n[1](31) \"s\"[2]\nSwitch 2 \"s\"";
    let Topology { nodes, links, .. } = parse(text, Routers::AsAdapters).unwrap();
    assert_eq!((nodes[0].kind, nodes[0].guid), (Kind::Adapter, 0x30));
    assert_eq!(links, [(port(0, 1), port(1, 2))]);
}

#[test]
fn mistakes_are_named_with_their_line() {
    for (text, message) in [
        (
            "#\rHca 1 \"a\"",
            "line 1: lines must end in LF or CR LF, not in CR alone",
        ),
        ("# nothing", "it declares no Switch and no Hca"),
        (
            "[1] \"a\"[1]",
            "line 1: a port comes before any Switch or Hca",
        ),
        (
            "Rt 2 \"a\"",
            "line 1: expected Switch, Hca, Ca, a [port] or a setting, found `Rt 2 \"a\"`",
        ),
        ("Hca 0 \"a\"", "line 1: a node has 1 to 254 ports, not 0"),
        (
            "Hca 2 \"a\" \x1b[2J\u{202e}",
            "line 1: unexpected `\\u{1b}[2J\\u{202e}`",
        ),
        (
            "Hca 2 \"a\"\n[1] \"\x07\"",
            "line 2: there is no node \"\\u{7}\"",
        ),
        ("Hca 2 \"a\"\n[1] \"a\"[2] v=1", "line 2: unexpected `v=1`"),
        ("Hca 256 \"a\"", "line 1: 256 is too large"),
        ("Hca two \"a\"", "line 1: expected a number, found `two`"),
        (
            "Hca 2 a",
            "line 1: expected a name in double quotes, found `a`",
        ),
        ("Hca 2 \"a\" 3", "line 1: unexpected `3`"),
        ("Chassis 1 Hca 2", "line 1: unexpected `Hca 2`"),
        ("Hca 2 \"a\"\n[1][2] \"a\"", "line 2: unexpected `[2]`"),
        ("width=4", "line 1: there is no setting `width`"),
        (
            "Hca 2 \"a\"\nHca 2 \"a\"",
            "line 2: \"a\" is declared twice",
        ),
        (
            "caguid=8\nHca 1 \"a\"\ncaguid=8\nHca 1 \"b\"",
            "line 4: \"a\" already has the GUID 0x8",
        ),
        (
            "Hca 2 \"a\"\n[3] \"a\"[1]",
            "line 2: \"a\" has ports 1 to 2, not 3",
        ),
        (
            "Hca 2 \"a\"\n[1] \"b\"[1]",
            "line 2: there is no node \"b\"",
        ),
        (
            "Hca 2 \"a\"\n[1] \"a\"[1]",
            "line 2: a port cannot be linked to itself",
        ),
        ("Hca 2 \"a\"\n[1] \"a\"[2", "line 2: unexpected `[2`"),
        (
            "Hca 3 \"a\"\n[1] \"a\"[2]\n[3] \"a\"[2]",
            "line 3: \"a\"[2] is already linked to \"a\"[1]",
        ),
    ] {
        assert_eq!(format!("{:#}", read(text).unwrap_err()), message);
    }
}
