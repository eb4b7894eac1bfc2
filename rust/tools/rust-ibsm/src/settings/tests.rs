// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use super::*;
use std::fs;

/// The files go to a folder that stands for `/etc`, and for `@` in their text and in the options.
fn read(files: &[(&str, &str)], options: &str) -> Result<Settings, String> {
    let folder = tempfile::tempdir().unwrap();
    let prefix = format!("{}/", folder.path().display());
    for (name, text) in files {
        fs::write(folder.path().join(name), text.replace('@', &prefix)).unwrap();
    }
    let words = ["rust-ibsm"].into_iter().chain(options.split_whitespace());
    let arguments = Vec::from_iter(words.map(|it| it.replace('@', &prefix).into()));
    let defaults = Defaults {
        own: &folder.path().join("own"),
        opensm: &folder.path().join("theirs"),
    };
    Settings::read_with(&arguments, &defaults).map_err(|it| format!("{it:#}").replace(&prefix, ""))
}

fn theirs(text: &str, options: &str) -> Result<Settings, String> {
    read(&[("theirs", text)], options)
}

fn given(text: &str, options: &str) -> String {
    theirs(text, options).unwrap().given.join(" ")
}

#[test]
fn without_a_file_nothing_is_configured() {
    let it = read(&[], "").unwrap();
    assert_eq!((it.lmc, it.sa_key, it.part_enforce), (None, None, None));
}

#[test]
fn its_own_file_comes_first_and_its_defaults_are_orders() {
    let own = "lmc 0\nmax_wire_smps 4\nlog_file x\nsm_priority 010\n";
    let it = read(&[("own", own), ("theirs", "qos TRUE")], "").unwrap();
    assert_eq!((it.lmc, it.window, it.priority), (Some(0), 4, 10));
    assert_eq!((it.log_file, it.sa_key), (Some("x".into()), None));
    assert!(it.notes[1].ends_with("theirs is not read"));
}

#[test]
fn a_file_is_opensms_by_its_name_or_its_settings() {
    for (name, more, options, is_opensms) in [
        ("site", "", "", false),
        ("site", "sa_key 2\nallow_both_pkeys TRUE", "", false),
        ("site", "daemon TRUE", "", true),
        ("site", "qos TRUE", "--ignore-setting qos", true),
        ("site", "qos TRUE\ndump", "--ignore-setting qos", false),
        ("site", "fdr10 0", "", true),
        ("site", "qos TRUE", "", true),
        ("site", "qos", "", false),
        ("site", "fdr10 0\ndump", "", false),
        ("rust-ibsm.conf", "fdr10 0", "", false),
        ("opensm.conf", "", "", true),
        ("opensm.conf.2", "", "", true),
        ("opensm.conf", "priority 3", "", false),
        ("opensm.conf", "sm_sl = 3", "", false),
        ("theirs", "", "", true),
    ] {
        let text = format!("lmc 0\n{more}");
        let it = read(&[(name, &text)], &format!("-F @{name} {options}")).unwrap();
        assert_eq!(it.lmc.is_none(), is_opensms, "{name}: {more}");
    }
    let error = read(&[("own", "daemon TRUE\npriority 3")], "")
        .err()
        .unwrap();
    assert!(error.contains("own:2: `priority` is a setting of rust-ibsm.conf"));
}

#[test]
fn defaults_and_settings_without_effect_configure_nothing() {
    let text = "lmc 0\nsubnet_timeout 0x12\npacket_life_time 022\nrouting_engine (null)\nguid 0x0
        log_file /x\ndump_files_dir /y\nqos_swe_sl2vl 0,1\ncc_cct 0:1\nperfmgr TRUE\nqos false
        force_link_speed 15\nmax_rate_enum 63\nconnect_roots TRUE\nroot_guid_file /absent
        partition_config_file /etc/opensm/partitions.conf\nprefix_routes_file @absent";
    let it = theirs(text, "").unwrap();
    assert_eq!((it.given, it.sa_key), (vec![], Some(1)));
}

#[test]
fn values_mean_what_they_mean_to_opensm() {
    let text = "sm_priority 010\nlmc 9\nlmc '2'\nsm_sl 3\nsm_sl 0\nsm_key 0x0100000000000000
        sa_key 7\nmax_wire_smps 0\nhonor_guid2lid_file TRUE\nno_partition_enforcement TRUE
        part_enforce in\nrouting_engine minhop,ftree\noverrun_errors_threshold 0x0f\nguid 0x21";
    let it = theirs(text, "").unwrap();
    assert_eq!((it.priority, it.lmc, it.sm_sl), (8, Some(2), None));
    assert_eq!((it.sm_key, it.sa_key, it.window), (1 << 56, Some(7), 128));
    assert_eq!((it.choice.guid, it.honor_guid2lid), (Some(0x21), true));
    assert_eq!(it.part_enforce, Some(Enforcement::Off));
    assert_eq!(it.routing_engine, Engine::MinHop);
    assert_eq!(it.overrun_errors_threshold, Some(15));
    assert_eq!(it.local_phy_errors_threshold, None);
}

#[test]
fn a_speed_of_0_is_an_order_to_leave_links_alone() {
    let text = "force_link_speed 0\nforce_link_speed_ext 30\nforce_link_width 255\nfdr10 0";
    let expected = "--force-link-speed=0 --force-link-speed-ext=30 --fdr10=0";
    assert_eq!(given(text, ""), expected);
}

#[test]
fn qos_settings_count_only_with_qos_on() {
    let text = "qos_sl2vl 0, 010,0x2\nqos_ca_vlarb_low 1:010\nqos_high_limit 0
        qos_swe_high_limit -1\nqos_rtr_max_vls 0\nqos_sw0_sl2vl (null)\nuse_optimized_slvl TRUE
        qos_policy_file /etc/opensm/qos-policy.conf\n";
    let expected =
        "--qos-sl2vl=0,8,2 --qos-ca-vlarb-low=1:8 --qos-high-limit=0 --use-optimized-slvl";
    let with_qos = format!("{text}qos TRUE");
    assert_eq!(given(text, ""), "");
    assert_eq!(given(text, "--qos"), expected);
    assert_eq!(given(&with_qos, ""), format!("{expected} --qos"));
    assert_eq!(given(&with_qos, "--ignore-setting qos"), "--partition-sl");

    let error = theirs("qos TRUE\nqos_ca_vlarb_high 15:1\nqos_sl2vl 0,,1", "").err();
    let error = error.unwrap();
    assert!(error.contains("theirs:2: ") && error.contains("`15` is not a VL from 0 to 14"));
    assert!(error.contains("theirs:3: ") && error.contains("`` is not a VL from 0 to 15"));
    let notes = read(&[], "--qos-sl2vl 1").unwrap().notes;
    assert!(notes[0].starts_with("QoS is off"));
}

#[test]
fn a_kind_of_port_has_its_own_tables_or_else_the_common_ones() {
    let own = "qos\nqos_high_limit 3\nqos-swe-high-limit = 0\nqos_rtr_high_limit 9";
    let it = read(&[("own", own)], "--qos-rtr-high-limit 255").unwrap();
    let tables = it.qos.tables.to_json();
    let limits = ["ca", "sw0", "swe", "rtr"].map(|it| tables[it]["high_limit"].clone());
    assert_eq!(limits, [3, 3, 0, 255]);
}

#[test]
fn a_named_policy_file_must_be_there_if_qos_is_on() {
    let read = |options| Settings::of(&format!("--Pconfig /dev/null {options}")).read_policies();
    assert!(read("-Y /absent/file").unwrap().1.is_none());
    let error = read("-Y /absent/file --qos").unwrap_err();
    assert_eq!(error.to_string(), "cannot read /absent/file");
}

#[test]
fn one_message_names_every_line_in_the_way() {
    let lines = [
        (
            "congestion_control TRUE",
            "congestion_control `TRUE` is not implemented",
        ),
        ("routing_engine ftree,updn", "routing_engine `ftree` is not"),
        (
            "force_link_speed 9",
            "invalid value '9' for '--force-link-speed",
        ),
        ("lmc_esp0 TRUE", "lmc_esp0 `TRUE` is not"),
        (
            "keep_pkey_indexes FALSE",
            "keep_pkey_indexes `FALSE` is not",
        ),
        (
            "prefix_routes_file @routes",
            "prefix_routes_file `routes` has",
        ),
        (
            "qos_colour 1",
            "OpenSM 3.3 has no setting called `qos_colour`",
        ),
        ("allow_both_pkeys true", "OpenSM takes `true` for FALSE"),
        ("lmc 8", "invalid value '8' for '--lmc"),
        ("sm_sl 09", "sm_sl is a number, not `09`"),
        ("m_key", "m_key needs a value"),
        ("part_enforce \x07", "invalid value '\\u{7}'"),
    ];
    let text = lines.map(|it| it.0).join("\n");
    let error = read(&[("theirs", &text), ("routes", "* *")], "")
        .err()
        .unwrap();
    for (number, (_, complaint)) in (1..).zip(lines) {
        let expected = format!("theirs:{number}: {complaint}");
        assert!(error.contains(&expected), "{expected} in {error}");
    }
    assert!(error.contains("--ignore-setting"));
}

#[test]
fn a_line_can_be_ignored_or_overridden() {
    let text = "qos TRUE\ncolour blue\nlmc 2\nrouting_engine ftree";
    let options = "--ignore-setting qos,colour --ignore-setting lmc -R min-hop";
    let it = theirs(text, options).unwrap();
    assert_eq!((it.partition_sl, it.lmc), (true, None));
    assert_eq!(it.routing_engine, Engine::MinHop);
    assert!(it.notes[1].ends_with("theirs:1: `qos` is ignored, as asked"));
    assert_eq!(given("qos FALSE", "--ignore-setting qos"), "");
    assert_eq!(given("lmc 9", "--lmc 1"), "");
    assert_eq!(
        given("overrun_errors_threshold 1", "--error-threshold 2"),
        ""
    );
}

#[test]
fn roots_count_only_for_an_engine_that_uses_them() {
    for (engine, options, is_used) in [
        ("updn", "", true),
        ("updn", "-R min-hop", false),
        ("ftree", "-R up-down", true),
        ("dor", "-R up-down", false),
        ("minhop,updn", "", false),
        ("(null)", "", false),
        ("(null)", "-R updn", true),
    ] {
        let it = theirs(
            &format!("root_guid_file x\nrouting_engine {engine}"),
            options,
        )
        .unwrap();
        assert_eq!(it.root_guid_file.is_some(), is_used, "{engine} {options}");
    }
    let error = theirs("routing_engine updn\nconnect_roots TRUE", "").err();
    assert!(error.unwrap().contains("theirs:2: connect_roots"));
}

#[test]
fn a_lease_outlasts_the_time_between_sweeps() {
    for (interval, expected) in [(0, (4, Some(5))), (4, (4, Some(5))), (5, (5, Some(6)))] {
        let text =
            format!("m_key_protection_level 2\nm_key_lease_period 5\nsweep_interval {interval}");
        let it = theirs(&text, "").unwrap();
        assert_eq!(
            (it.sweep_interval.as_secs(), it.m_key_lease_period),
            expected
        );
    }
}

#[test]
fn a_named_partition_file_must_be_there() {
    let error = Settings::of("--Pconfig /absent/file").read_partitions();
    assert_eq!(error.unwrap_err().to_string(), "cannot read /absent/file");
}
