// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The MTU, VLs, speeds and widths of links.

use super::{ports::*, *};
use crate::{attributes::MlnxExtPortInfo, ports::speeds};
use mad_port::attribute::{port_state, SwitchInfo};

fn trunks(bench: &Bench) -> Vec<fabric::PortId> {
    let is_switch = |it: fabric::PortId| bench.fabric.nodes[it.node].switch.is_some();
    let is_trunk = |&it: &_| is_switch(it) && bench.fabric[it].peer.is_some_and(is_switch);
    linked_ports(bench).into_iter().filter(is_trunk).collect()
}

fn downs(bench: &Bench) -> usize {
    let sets = bench.sent::<PortInfo>(method::SET).into_iter();
    sets.filter(|it| it.value::<PortInfo>().state() == port_state::DOWN)
        .count()
}

#[test]
fn only_a_host_whose_mtu_or_vls_change_has_its_link_taken_down() {
    for (options, small_mtu, expected) in [
        ("", false, 0),
        ("", true, 1),
        ("--max-op-vls 2", false, CENSUS.1),
    ] {
        let mut bench = Bench::new(options);
        if small_mtu {
            let switch_port = bench.fabric[PASSIVE_HOST].peer.unwrap();
            change(&mut bench, switch_port, |it| it.set_mtu_capacity(3));
        }
        bench.sweep_cleanly().unwrap();
        bench.assert_up();
        assert_eq!(downs(&bench), expected, "{options}");
        assert_eq!(bench.fabric[PASSIVE_HOST].mtu() == 1024, small_mtu);
    }
}

#[test]
fn links_in_service_change_their_vls_only_when_told_and_the_plan_says_so() {
    let mut bench = taken_over("--max-op-vls 2", None, "");
    bench.sweep_cleanly().unwrap();
    assert_eq!(downs(&bench), 0);

    let mut bench = taken_over("--max-op-vls 2", None, "--max-op-vls 3 --plan");
    bench.sweep_cleanly().unwrap_err();
    let ends = linked_ports(&bench).len();
    assert_eq!(
        bench.manager.plan.unwrap().ports,
        [
            format!("OperationalVLs 0x2 becomes 0x3 on {ends} of the ports"),
            "the link goes down for a moment on 4 of the ports".into()
        ]
    );

    let mut bench = taken_over("--max-op-vls 2", None, "--max-op-vls 3");
    for _ in 0..2 {
        bench.sweep_cleanly().unwrap();
        bench.assert_up();
        assert_eq!(downs(&bench), CENSUS.1);
    }
    for port in linked_ports(&bench) {
        assert_eq!(info(&bench, port).operational_vls(), 3);
    }
}

#[test]
fn a_link_that_is_slow_to_return_is_brought_up_by_a_later_sweep() {
    let mut bench = Bench::new("--max-op-vls 2");
    let outcome = sweep_editing(&mut bench, |it: &mut PortInfo| {
        if it.lid != 0 && it.operational_vls() == 2 {
            it.set_state(port_state::DOWN);
        }
    });
    assert!(outcome.unwrap_err().contains("is not active"));
    assert!(bench.manager.due.retry.is_some());
    bench.sweep_cleanly().unwrap();
    bench.assert_up();
    assert_eq!(downs(&bench), CENSUS.1);
}

#[test]
fn clearing_the_note_of_its_own_changes_hides_no_other_change() {
    for has_other_change in [false, true] {
        let mut bench = Bench::new("--max-op-vls 2");
        let (mut has_begun, mut was_cleared) = (false, false);
        // A link comes up on every free port, between the discovery and the clearing.
        let outcome = bench.sweep(|mut answer| {
            if answer.header.attribute == PortInfo::ID {
                let mut info: PortInfo = answer.value();
                has_begun |= info.operational_vls() == 2;
                if has_begun && has_other_change && !info.has_link() {
                    info.set_state(port_state::INIT);
                    answer.data = info.to_data();
                }
            } else if answer.header.attribute == SwitchInfo::ID {
                was_cleared = answer.value::<SwitchInfo>().port_state_change() == 0;
            }
            vec![answer.as_bytes().into()]
        });
        assert_eq!((outcome, was_cleared), (Ok(()), true));
        assert_eq!(bench.manager.progress.started.is_some(), has_other_change);
    }
}

#[test]
fn speeds_and_widths_are_enabled_on_new_ports_and_on_others_only_when_told() {
    // The ports support 1x and 4x, SDR to QDR, and FDR and EDR, and have the first of each enabled.
    let written = |mut bench: Bench, capabilities2: u16| {
        let outcome = sweep_editing(&mut bench, |it: &mut PortInfo| {
            it.capabilities |= capability::EXTENDED_SPEEDS;
            it.capabilities2.set(capabilities2);
            it.set_extended_speed_supported(3);
            speeds::set_enabled(it, [1; 3]);
        });
        assert_eq!(outcome, Ok(()));
        let has_bit_31 = |it: &Smp| it.header.modifier.get() >> 31 == 1;
        assert!(!bench.sent::<PortInfo>(method::GET).iter().any(has_bit_31));
        let sets = bench.sent::<PortInfo>(method::SET);
        assert!(sets.iter().all(has_bit_31));
        let values = sets.iter().map(|it| speeds::enabled(&it.value()));
        Vec::from_iter(BTreeSet::from_iter(values.filter(|&it| it != [0; 3])))
    };
    let forced = "--force-link-width 10 --force-link-speed 3 --force-link-speed-ext 30";
    let none = "--force-link-width 0 --force-link-speed 0 --force-link-speed-ext 0";
    let unsupported = "--force-link-width 8 --force-link-speed 1 --force-link-speed-ext 4";
    assert_eq!(written(Bench::new(""), 0), [[0, 15, 31]]);
    assert_eq!(written(Bench::new(""), 0x10), [[255, 15, 31]]);
    assert_eq!(written(Bench::new(forced), 0), [[2, 3, 30]]);
    assert_eq!(written(taken_over("", None, forced), 0), [[2, 3, 30]]);
    for bench in [
        Bench::new(none),
        Bench::new(unsupported),
        taken_over("", None, ""),
    ] {
        assert_eq!(written(bench, 0x10), [[0; 3]; 0]);
    }
}

#[test]
fn fdr10_is_read_once_for_each_link_and_changed_where_it_differs() {
    let ends = linked_ports(&Bench::new("")).len();
    for (options, is_new, enabled, gets, sets) in [
        ("", true, 0, ends, vec![1; ends]),
        ("", true, 1, ends, vec![]),
        ("", false, 0, ends, vec![]),
        ("--fdr10 1", false, 0, ends, vec![1; ends]),
        ("--fdr10 2", false, 1, ends, vec![0; ends]),
        ("--fdr10 0", true, 0, 0, vec![]),
    ] {
        let mut bench = match is_new {
            true => Bench::new(options),
            false => taken_over("", None, options),
        };
        let outcome = sweep_editing(&mut bench, |it: &mut MlnxExtPortInfo| {
            (it.speed_supported, it.speed_enabled) = (1.into(), enabled.into());
        });
        assert_eq!(outcome, Ok(()));
        // The model refuses the Set, which must not be tried for ever.
        assert_eq!(bench.has_problem("the change of FDR10"), !sets.is_empty());
        bench.sweep_again().unwrap();
        assert_eq!(bench.sent::<MlnxExtPortInfo>(method::GET).len(), gets);
        let written = bench.sent::<MlnxExtPortInfo>(method::SET).into_iter();
        let written = written.map(|it| it.value::<MlnxExtPortInfo>().speed_enabled.get());
        assert_eq!(Vec::from_iter(written), sets, "{options}");
    }
}

#[test]
fn a_link_at_fdr10_has_its_rate_whatever_the_port_shows() {
    for (active, rate) in [(0, 10_000), (1, 40_000)] {
        let mut bench = Bench::new("");
        bench.fabric[OWN_PORT].faults.cable.speed = fabric::cable::Speed::Sdr;
        sweep_editing(&mut bench, |it: &mut MlnxExtPortInfo| {
            it.speed_active.set(active)
        })
        .unwrap();
        let subnet = &bench.manager.subnet;
        assert_eq!(subnet.rate(subnet.local.unwrap()), Some(rate));
    }
}

#[test]
fn only_an_enhanced_port_0_gets_its_own_mtu_as_its_neighbours() {
    for (enhanced, mtu) in [(0, 1), (1, 5)] {
        let mut bench = Bench::new("");
        let port = fabric::PortId {
            number: 0,
            ..bench.fabric[OWN_PORT].peer.unwrap()
        };
        change(&mut bench, port, |it| it.set_neighbor_mtu(1));
        sweep_editing(&mut bench, |it: &mut SwitchInfo| {
            it.set_enhanced_port0(enhanced)
        })
        .unwrap();
        assert_eq!(info(&bench, port).neighbor_mtu(), mtu);
    }
}

#[test]
fn a_port_that_now_faces_a_switch_stops_enforcing_partitions() {
    for mut bench in [Bench::new(""), taken_over("", None, "")] {
        let port = trunks(&bench)[0];
        change(&mut bench, port, |it| it.set_enforcement(3));
        bench.sweep_cleanly().unwrap();
        assert_eq!(info(&bench, port).enforcement(), 0);
    }
}
