// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! When the QoS tables are written, and what happens to a port that does not take them.

use super::{ports::*, *};
use crate::attributes::{SlToVlTable, VlArbitrationBlock};
use mad_port::{
    attribute::{port_state, SwitchInfo},
    smp::status,
};

const REVERSED: &str = "--qos --qos-sl2vl 7,6,5,4,3,2,1,0 --qos-high-limit 9";

fn table_sets(bench: &Bench) -> usize {
    bench.sent::<SlToVlTable>(method::SET).len()
        + bench.sent::<VlArbitrationBlock>(method::SET).len()
}

fn hosts_table(bench: &Bench) -> Option<[u8; 4]> {
    let table = bench.fabric[PASSIVE_HOST]
        .vl_tables
        .get(&(SlToVlTable::ID, 0))?;
    table.as_bytes().first_chunk().copied()
}

fn is_to_passive_host(smp: &Smp) -> bool {
    smp.header.hop_count == 2 && smp.initial_path[2] == 2
}

#[test]
fn without_qos_no_table_is_touched() {
    let mut bench = taken_over(REVERSED, None, "--qos-sl2vl 1");
    bench.sweep_cleanly().unwrap();
    let tables = [SlToVlTable::ID, VlArbitrationBlock::ID];
    assert!(!(bench.requests.iter()).any(|it| tables.contains(&it.header.attribute.get())));
    assert_eq!(info(&bench, PASSIVE_HOST).high_priority_limit, 9);
}

#[test]
fn tables_fit_the_links_vls_and_are_written_before_any_port_is_armed() {
    for (vls, expected) in [(5, [0x76, 0x54, 0x32, 0x10]), (2, [0x10; 4])] {
        let mut bench = Bench::new(&format!("{REVERSED} --max-op-vls {vls}"));
        bench.sweep_cleanly().unwrap();
        bench.assert_up();
        assert_eq!(hosts_table(&bench), Some(expected));
        for port in linked_ports(&bench) {
            assert_eq!(info(&bench, port).high_priority_limit, 9);
        }
        let is_arming = |it: &Smp| {
            it.header.attribute == PortInfo::ID
                && it.value::<PortInfo>().state() == port_state::ARMED
        };
        let is_table = |it: &Smp| it.header.attribute == SlToVlTable::ID;
        let requests = || bench.requests.iter();
        assert!(requests().rposition(is_table) < requests().position(is_arming));
    }
}

#[test]
fn a_later_sweep_writes_only_the_tables_of_a_link_that_has_come_up() {
    let mut bench = Bench::new(REVERSED);
    bench.sweep_cleanly().unwrap();
    let all = table_sets(&bench);
    bench.fabric.set_plugged(PASSIVE_HOST, false);
    bench.sweep_again().unwrap();
    assert_eq!(table_sets(&bench), all);

    bench.fabric[PASSIVE_HOST].vl_tables.clear();
    bench.fabric.set_plugged(PASSIVE_HOST, true);
    bench.sweep_again().unwrap();
    let switch = bench.fabric[PASSIVE_HOST].peer.unwrap().node;
    let inputs = usize::from(bench.fabric.nodes[switch].record.ports) + 1;
    assert_eq!(table_sets(&bench) - all, (2 + 1) + (2 + inputs));
    assert!(hosts_table(&bench).is_some());
}

#[test]
fn a_subnet_of_several_batches_gets_every_table() {
    let net = crate::topologies::fat_tree(1, 8).to_net();
    let mut bench = Bench {
        fabric: Fabric::new(net.parse().unwrap(), None),
        ..Bench::new(REVERSED)
    };
    bench.sweep_cleanly().unwrap();
    let (hosts, switch_ports) = (64, 3 * 64);
    assert_eq!(
        table_sets(&bench),
        hosts * (2 + 1) + switch_ports * (2 + 41)
    );
}

#[test]
fn a_port_whose_tables_get_no_answer_is_not_armed() {
    let mut bench = Bench::new(REVERSED);
    let outcome = bench.sweep(|it| {
        let is_lost = is_to_passive_host(&it) && it.header.attribute == SlToVlTable::ID;
        Vec::from_iter((!is_lost).then(|| it.as_bytes().into()))
    });
    assert!(outcome.is_err());
    let states = [OWN_PORT, PASSIVE_HOST].map(|it| bench.fabric[it].state);
    assert_eq!(states, [LinkState::Active, LinkState::Initialize]);
    bench.sweep_again().unwrap();
    bench.assert_up();
}

#[test]
fn a_port_that_refuses_its_table_comes_up_and_is_reported_unless_that_is_suppressed() {
    for (options, is_reported) in [("", true), ("--suppress-sl2vl-mad-status-errors", false)] {
        let mut bench = Bench::new(&format!("--qos {options}"));
        let outcome = bench.sweep(|mut it| {
            if is_to_passive_host(&it) && it.header.attribute == SlToVlTable::ID {
                it = it.response(status::INVALID_VALUE, it.data);
            }
            vec![it.as_bytes().into()]
        });
        assert_eq!(outcome, Ok(()));
        assert_eq!(bench.has_problem("\"passive\" port 1 refuses"), is_reported);
        let before = table_sets(&bench);
        bench.sweep_again().unwrap();
        assert_eq!(table_sets(&bench) > before, is_reported);
    }
}

#[test]
fn one_set_covers_all_inputs_only_if_both_the_settings_and_the_switch_allow_it() {
    for (options, capable, is_used) in [
        ("--use-optimized-slvl", 1, true),
        ("--use-optimized-slvl", 0, false),
        ("", 1, false),
    ] {
        let mut bench = Bench::new(&format!("--qos {options}"));
        sweep_editing(&mut bench, |it: &mut SwitchInfo| {
            it.set_optimized_sl_to_vl(capable)
        })
        .unwrap();
        let sets = bench.sent::<SlToVlTable>(method::SET);
        let wide = sets
            .iter()
            .filter(|it| it.header.modifier.get() >> 8 == 0x200);
        let ends = linked_ports(&bench).len();
        assert_eq!(sets.len() == ends, is_used);
        assert_eq!(wide.count(), if is_used { ends - CENSUS.1 } else { 0 });
    }
}

#[test]
fn a_port_gets_no_table_that_it_does_not_have() {
    let mut bench = Bench::new(REVERSED);
    change(&mut bench, PASSIVE_HOST, |it| {
        it.set_vl_capacity(1);
        it.capabilities &= !capability::SL_MAPPING;
    });
    bench.sweep_cleanly().unwrap();
    bench.assert_up();
    assert!(bench.fabric[PASSIVE_HOST].vl_tables.is_empty());
    assert_eq!(info(&bench, PASSIVE_HOST).high_priority_limit, 0);
}

#[test]
fn a_port_that_refuses_an_arbitration_table_is_reported_whatever_is_suppressed() {
    let mut bench = Bench::new("--qos --suppress-sl2vl-mad-status-errors");
    // The model has no second block.
    change(&mut bench, PASSIVE_HOST, |it| {
        it.arbitration_capacity = [64, 8]
    });
    bench.sweep_cleanly().unwrap();
    assert!(bench.has_problem("status 0x001c to Set 0x18/0x40000"));
}

#[test]
fn a_plan_tells_which_tables_a_takeover_then_changes() {
    let ends = linked_ports(&Bench::new("")).len();
    let plan = |options: &str| {
        let mut bench = taken_over(REVERSED, None, &format!("{REVERSED} --plan {options}"));
        bench.sweep_cleanly().unwrap_err();
        assert_eq!(bench.sets, 0);
        let plan = bench.manager.plan.unwrap();
        [plan.qos, plan.ports].concat()
    };
    assert_eq!(plan(""), [""; 0]);
    let options = "--qos-ca-sl2vl 3 --qos-vlarb-low 1:9 --qos-ca-high-limit 1";
    assert_eq!(
        plan(options),
        [
            "the SL-to-VL tables change on 4 of the ports".into(),
            format!("the VL arbitration tables change on {ends} of the ports"),
            "VLHighLimit 0x9 becomes 0x1 on 4 of the ports".into()
        ]
    );
    let mut bench = taken_over(REVERSED, None, &format!("{REVERSED} {options}"));
    bench.sweep_cleanly().unwrap();
    assert_eq!(hosts_table(&bench), Some([0x30, 0, 0, 0]));
    assert_eq!(info(&bench, PASSIVE_HOST).high_priority_limit, 1);
}
