// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use crate::{build, director};
use chassis::{limit, Definition, Library, Rate, Wire};
use std::{env, fs, process};

#[test]
fn boards_rates_and_attributes_come_out_as_written() {
    let system = build(&director(), "leaf2=12x").unwrap();
    assert_eq!(
        (system.name(), system.chips().len(), system.links().count()),
        ("Director", 7, 10)
    );
    let leaf = &system.chips()[system.behind_panel_port("L2/P1").unwrap().chip];
    assert_eq!((&*leaf.name, &*leaf.board), ("SYS/leaf2/U1", "leaf2"));
    assert_eq!(
        leaf.wire(1),
        Some(&Wire::Panel(
            "L2/P1".into(),
            Rate {
                link_width: 12,
                speed: 2_500
            }
        ))
    );
    assert_eq!(leaf.wire(2), Some(&Wire::Unused));
    assert!(system.links().all(|it| it.rate
        == Rate {
            link_width: 4,
            speed: 10_000
        }));
    assert_eq!(system.chips()[0].attributes["isChaBma"], None);
    assert_eq!(system.chips()[4].attributes["rack"].as_deref(), Some("7"));
}

#[test]
fn a_nested_board_is_configured_by_its_path() {
    let text = "SYSTEM B\nNODE HCA 1 c U\n1->P\nSYSTEM A\nSUBSYSTEM B b1\nCFG: x=y\nP->P\n\
                SUBSYSTEM B b2\nTOPSYSTEM T\nSUBSYSTEM A a1\nP->Front\n";
    let names = |configuration| {
        Vec::from_iter(
            build(text, configuration)
                .unwrap()
                .chips()
                .iter()
                .map(|it| it.name.clone()),
        )
    };
    assert_eq!(names("a1/b1=Removed"), ["SYS/a1/b2/U"]);
    assert_eq!(names(" a1/b1 = X ,\ta1=R, "), [""; 0]);
    assert!(build(text, "")
        .unwrap()
        .behind_panel_port("Front")
        .is_some());
}

#[test]
fn files_as_people_save_them_give_the_same_system() {
    let folder = env::temp_dir().join(format!("chassis-{}", process::id()));
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("broken.ibnl"), "TOPSYSTEM ,").unwrap();
    let clean = director();
    let wide = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let texts = [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        format!("\u{feff}{clean}"),
        clean.replace(' ', "\t").replace('\n', " \n\n\u{a0} "),
        clean.replace('\n', " # a comment\n"),
        clean.trim_end().into(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([wide]) {
        fs::write(folder.join("saved.ibnl"), bytes).unwrap();
        assert_eq!(
            Library::of([&folder]).find("D8").unwrap().build(""),
            build(&clean, "")
        );
    }
    let error = Library::of([&folder])
        .find("Other")
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("broken.ibnl:1:11: expected a name"),
        "{error}"
    );
    fs::remove_dir_all(folder).unwrap();
}

#[test]
fn an_error_gives_file_line_and_column() {
    let top = "TOPSYSTEM T\nNODE SW 4 c U1\n";
    for (text, expected) in [
        ("".into(), "1:1: the file ends without a TOPSYSTEM"),
        (
            "  NODE SW 4 c U1".into(),
            "1:3: expected SYSTEM or TOPSYSTEM, found `NODE`",
        ),
        (
            "TOPSYSTEM T\nNODE SW 255 c U1".into(),
            "2:9: a chip has 1 to 254 ports, not `255`",
        ),
        (
            "TOPSYSTEM T\nSUBSYSTEM B b".into(),
            "2:11: no board is called `B`",
        ),
        (
            format!("{top} 5 -> P1"),
            "3:2: SYS/U1 has ports 1 to 4, not `5`",
        ),
        (format!("{top}1 -3x-> P1"), "3:4: expected a width"),
        (format!("{top}1 P1"), "3:3: expected an arrow"),
        (
            format!("{top}1 -> U2 1"),
            "3:6: this section has no instance `U2`",
        ),
        (
            format!("{top}1 -> U1 2\n3 -> U1 2"),
            "4:1: port 2 of SYS/U1 is already linked to port 1",
        ),
        (
            format!("{top}1 -> P1\n2 -> P1"),
            "4:6: `P1` is already port 1",
        ),
        (
            format!("{top}1 -> U1 2\n2 -> P1"),
            "4:6: port 2 of SYS/U1 is already in use",
        ),
        (
            format!("{top}NODE CA 1 c U1"),
            "3:13: `U1` is declared twice",
        ),
        (
            format!("{top}1 -> U1 2 \x1b"),
            r"3:11: expected the end of the line, found `\u{1b}`",
        ),
        (
            "SYSTEM A\nSUBSYSTEM A a\nTOPSYSTEM T\nSUBSYSTEM A a".into(),
            "2:11: board `A` contains itself",
        ),
    ] {
        let error = build(&text, "").unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("test.ibnl:{expected}")),
            "{error}"
        );
    }
}

#[test]
fn a_bad_configuration_is_named() {
    for (configuration, expected) in [
        (
            "leaf1=8x",
            "board leaf1 has no modifier `8x`; it has 12x, 4x, R, X, Removed",
        ),
        ("leaf9=R", "`leaf9`, which is not a board"),
        ("leaf1=R,leaf2", "`leaf2` is not BOARD=MODIFIER"),
    ] {
        let error = build(&director(), configuration).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let nested = |levels: usize, copies: usize, core: &str| {
        let mut text = format!("SYSTEM B0\n{core}");
        for level in 1..levels {
            text += &format!("SYSTEM B{level}\n");
            (0..copies).for_each(|copy| text += &format!("SUBSYSTEM B{} b{copy}\n", level - 1));
        }
        build(
            &format!("{text}TOPSYSTEM T\nSUBSYSTEM B{} b", levels - 1),
            "",
        )
        .map_err(|it| it.message)
    };
    assert!(nested(limit::DEPTH, 1, "").is_ok());
    assert!(nested(limit::DEPTH + 1, 1, "")
        .unwrap_err()
        .ends_with("16 boards within boards"));
    assert!(nested(12, 50, "NODE SW 2 c U1\n")
        .unwrap_err()
        .ends_with("16384 chips"));
    assert!(nested(12, 50, "")
        .unwrap_err()
        .ends_with("instances and links"));
    assert!(Definition::read("/dev/zero".as_ref())
        .unwrap_err()
        .message
        .ends_with("4 MiB"));
}
