// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The manager among nodes that misbehave. The agents are the adapter model's.

mod administration;
mod links;
mod ports;
mod qos;

use super::*;
use cx3::fabric::{self, mad::Mad, port::State as LinkState, topology, Fabric};
use mad_port::attribute::{capability, Attribute, PortInfo};
use zerocopy::{transmute, FromZeros, IntoBytes};

// In the model's default subnet.
const OWN_PORT: fabric::PortId = fabric::PortId { node: 0, number: 1 };
const PASSIVE_HOST: fabric::PortId = fabric::PortId { node: 2, number: 1 };
const CENSUS: (usize, usize) = (2, 4);
const SEEDS: u64 = 300;

struct Bench {
    manager: Manager,
    fabric: Fabric,
    now: Instant,
    /// A manager on the passive host, which takes any order.
    remote_sm: Option<SmInfo>,
    keys_shown_to_remote_sm: Vec<u64>,
    sets: usize,
    requests: Vec<Smp>,
}

impl Bench {
    fn new(options: &str) -> Self {
        let now = Instant::now();
        let fabric = Fabric::new(topology::DEFAULT.parse().unwrap(), None);
        let (settings, guid) = (Settings::of(options), fabric[OWN_PORT].guids[0].get());
        Self {
            manager: Manager::new(settings, SiteFiles::default(), guid, Agents::default(), now),
            fabric,
            now,
            remote_sm: None,
            keys_shown_to_remote_sm: Vec::new(),
            sets: 0,
            requests: Vec::new(),
        }
    }

    fn start_master(&mut self, priority: u8, key: u64) {
        let port = &mut self.fabric[PASSIVE_HOST];
        port.info.capabilities |= capability::IS_SM;
        let mut info = SmInfo::new_zeroed();
        (info.guid, info.key) = (port.guids[0], key.into());
        info.set_priority(priority);
        info.set_state(election::State::Master as u8);
        self.remote_sm = Some(info);
    }

    fn answer(&mut self, request: Smp) -> Option<Smp> {
        self.sets += usize::from(request.header.method == method::SET);
        self.requests.push(request);
        let port = simulation::end_of_route(&self.fabric, OWN_PORT, &request)?;
        if request.header.attribute.get() == SmInfo::ID {
            let remote_sm = self.remote_sm.filter(|_| port == PASSIVE_HOST)?;
            self.keys_shown_to_remote_sm
                .push(request.value::<SmInfo>().key.get());
            return Some(request.response(0, remote_sm.to_data()));
        }
        let mad: Mad = self.fabric.serve(port, &transmute!(request), true)?;
        Some(transmute!(mad))
    }

    /// Runs until a heavy sweep ends. `deliver` says what arrives in place of each answer.
    fn sweep(&mut self, deliver: impl FnMut(Smp) -> Vec<Vec<u8>>) -> Result<(), String> {
        self.manager.sweep_afresh();
        self.finish_sweep(deliver)
    }

    /// A heavy sweep as after a trap, which reads only what has changed.
    fn sweep_again(&mut self) -> Result<(), String> {
        self.manager.due.heavy_sweep = true;
        self.finish_sweep(|it| vec![it.as_bytes().into()])
    }

    fn finish_sweep(&mut self, mut deliver: impl FnMut(Smp) -> Vec<Vec<u8>>) -> Result<(), String> {
        let was_master = self.manager.is_master();
        for _ in 0..100_000 {
            let due = self.manager.advance(self.now);
            if let Some(outcome) = self.manager.changes.outcome.take() {
                return outcome;
            }
            if was_master && self.manager.stands_by() {
                return Err("handed over".into());
            }
            let sent = std::mem::take(&mut self.manager.out);
            if sent.is_empty() {
                self.now = due;
            }
            for smp in sent.iter().flat_map(|it| Smp::read_from_bytes(it.1)) {
                let is_request = [method::GET, method::SET].contains(&smp.header.method);
                let answer = is_request.then(|| self.answer(smp)).flatten();
                for mad in answer.into_iter().flat_map(&mut deliver) {
                    self.manager.receive(UmadHeader::default(), &mad, self.now);
                }
            }
        }
        panic!("the sweep does not end: {}", self.manager.status());
    }

    fn sweep_cleanly(&mut self) -> Result<(), String> {
        self.sweep(|it| vec![it.as_bytes().into()])
    }

    fn assert_up(&self) {
        let status = self.manager.status();
        assert_eq!(self.manager.node_counts(), CENSUS, "{status}");
        assert!(self.manager.history.problems.is_empty(), "{status}");
        let ports = self.fabric.nodes.iter().flat_map(|it| &it.ports);
        for port in ports.filter(|it| it.peer.is_some()) {
            assert_eq!(port.state, LinkState::Active, "{status}");
        }
    }

    /// The requests so far with this method and attribute.
    fn sent<A: Attribute>(&self, method: u8) -> Vec<Smp> {
        let is_one = |it: &Smp| it.header.method == method && it.header.attribute == A::ID;
        self.requests.iter().copied().filter(is_one).collect()
    }

    fn has_problem(&self, text: &str) -> bool {
        let problems = &self.manager.history.problems;
        problems.iter().any(|it| it.contains(text))
    }
}

#[test]
fn a_master_hands_over_only_to_one_with_its_key() {
    for (key, hands_over) in [(7, true), (8, false), (0, false)] {
        let mut bench = Bench::new("--sm-key 7 --priority 1");
        bench.sweep_cleanly().unwrap();
        bench.start_master(9, key);
        assert_eq!(bench.sweep_cleanly().is_err(), hands_over);
        assert_eq!(bench.manager.stands_by(), hands_over);
        assert_eq!(bench.keys_shown_to_remote_sm.contains(&7), hands_over);
        assert_eq!(bench.has_problem("another SM_Key"), !hands_over);
    }
}

#[test]
fn a_newcomer_leaves_the_subnet_to_a_master_with_another_key() {
    let mut bench = Bench::new("--sm-key 7 --priority 9");
    bench.start_master(1, 8);
    assert!(bench.sweep_cleanly().unwrap_err().contains("goes first"));
    assert!(bench.manager.stands_by() && bench.has_problem("another SM_Key"));
    assert!(!bench.keys_shown_to_remote_sm.contains(&7));
    assert_eq!(bench.fabric[OWN_PORT].state, LinkState::Initialize);
}

#[test]
fn a_handover_that_overtakes_the_masters_answer_is_taken() {
    let mut bench = Bench::new("--sm-key 7 --priority 9");
    bench.start_master(1, 7);
    let master = bench.remote_sm.unwrap();
    let mut order = Smp::new_zeroed();
    (order.header.class, order.header.method) = (Class::DIRECTED_ROUTE, method::SET);
    order.header.attribute.set(SmInfo::ID);
    order.header.modifier.set(election::Signal::Handover as u32);
    order.data = master.to_data();
    let mut order = Some(order);
    let outcome = bench.sweep(|answer| {
        let is_masters = answer.header.attribute.get() == SmInfo::ID;
        let mads = order.take_if(|_| is_masters).into_iter().chain([answer]);
        mads.map(|it| it.as_bytes().into()).collect()
    });
    assert_eq!(outcome, Ok(()));
    bench.assert_up();
}

#[test]
fn malformed_mads_beside_the_answers_are_counted_and_change_nothing() {
    let mut bench = Bench::new("");
    let mut malformed = 0;
    let outcome = bench.sweep(|answer| {
        let (whole, mut of_no_class, mut of_no_method) = (answer.as_bytes(), answer, answer);
        (of_no_class.header.class, of_no_method.header.method) = (Class(0x55), 0x55);
        let longer = [whole, &[0]].concat();
        let bad = [
            &[],
            &whole[..23],
            &whole[..255],
            &longer,
            of_no_class.as_bytes(),
            of_no_method.as_bytes(),
        ];
        malformed += bad.len() as u64;
        // The second copy answers nothing that is still asked.
        bad.into_iter().chain([whole; 2]).map(Vec::from).collect()
    });
    assert_eq!(
        (outcome, bench.manager.history.bad_mads),
        (Ok(()), malformed)
    );
    bench.assert_up();
}

#[test]
fn a_port_that_answers_about_something_else_is_named_and_the_rest_comes_up() {
    let mut bench = Bench::new("");
    let outcome = bench.sweep(|mut answer| {
        let is_passive_host = answer.header.hop_count == 2 && answer.initial_path[2] == 2;
        if is_passive_host && answer.header.attribute.get() == PortInfo::ID {
            answer.header.attribute += 1;
        }
        vec![answer.as_bytes().into()]
    });
    assert!(outcome
        .unwrap_err()
        .contains("leads to a node that is left out"));
    let status = bench.manager.status();
    assert!(
        bench.has_problem("\"passive\": a malformed answer"),
        "{status}"
    );
    assert_eq!(bench.manager.node_counts(), (CENSUS.0, CENSUS.1 - 1));
    assert_eq!(bench.fabric[OWN_PORT].state, LinkState::Active);
}

#[test]
fn sweeps_end_whatever_the_nodes_answer_and_the_subnet_recovers() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let options = ["", "--lmc 2", "--routing-engine min-hop"][seed as usize % 3];
        let more = ["", "", "", "--qos", "--max-op-vls 2 --fdr10 2"][seed as usize % 5];
        let mut bench = Bench::new(&format!("{options} {more}"));
        // A garbled M_Key would otherwise keep it from trying.
        bench.manager.settings.force = true;
        let one_in = random.u32(1..40);
        for _ in 0..3 {
            let _ = bench.sweep(|mut answer| {
                while random.u32(..=one_in) == 0 {
                    let values = [0, 1, 0xff, random.u8(..)];
                    answer.data[random.usize(..64)] = values[random.usize(..4)];
                }
                vec![answer.as_bytes().into()]
            });
        }
        // The first may still be finding out what the garbled ones left.
        let _ = bench.sweep_cleanly();
        let outcome = bench.sweep_cleanly();
        assert_eq!(outcome, Ok(()), "{}", bench.manager.status());
        bench.assert_up();
    }
}

/// A subnet that an earlier manager has brought up, and a new manager for it.
fn taken_over(before: &str, policy: Option<&str>, options: &str) -> Bench {
    let mut first = Bench::new(before);
    first.manager.set_policy(policy.map(simulation::policy));
    first.sweep_cleanly().unwrap();
    Bench {
        fabric: first.fabric,
        ..Bench::new(options)
    }
}

fn port_infos(fabric: &Fabric) -> Vec<Vec<u8>> {
    let ports = fabric.nodes.iter().flat_map(|it| &it.ports);
    ports
        .map(|it| [it.info.as_bytes(), it.pkeys.as_bytes()].concat())
        .collect()
}

const TENANTS: &str = "Default=0x7fff, ipoib : ALL=limited, SELF=full; a=5, ipoib : ALL_CAS=full;";

#[test]
fn a_takeover_without_settings_changes_no_port() {
    let site = "--lmc 2 --subnet-prefix 0xfe80000000000007 --sm-sl 3 --subnet-timeout 9 \
        --leaf-head-of-queue-lifetime 5 --error-threshold 2 --max-op-vls 2 --part-enforce in";
    let mut bench = taken_over(site, Some(TENANTS), "");
    let before = port_infos(&bench.fabric);
    bench.sweep_cleanly().unwrap();
    assert_eq!(port_infos(&bench.fabric), before);
}

#[test]
fn a_new_port_among_limited_members_is_limited_and_gets_the_subnets_values() {
    let mut first = Bench::new("--lmc 1 --subnet-prefix 7");
    first.manager.set_policy(Some(simulation::policy(TENANTS)));
    first.fabric.set_plugged(PASSIVE_HOST, false);
    first.sweep_cleanly().unwrap();
    let mut bench = Bench {
        fabric: first.fabric,
        ..Bench::new("")
    };
    bench.sweep_cleanly().unwrap();
    bench.fabric.set_plugged(PASSIVE_HOST, true);
    // What it brings from another subnet must not count here.
    bench.fabric[PASSIVE_HOST].pkeys[1].set(0x8005);
    bench.sweep_cleanly().unwrap();
    let port = &bench.fabric[PASSIVE_HOST];
    assert_eq!([port.pkeys[0].get(), port.pkeys[1].get()], [0x7fff, 0]);
    assert_eq!(
        (port.info.gid_prefix.get(), port.has_lid(port.lid() + 1)),
        (7, true)
    );
    assert_eq!(bench.fabric[port.peer.unwrap()].pkeys[0], 0x7fff);
}

#[test]
fn a_plan_sends_no_set_and_tells_what_would_change() {
    let plan = |options: &str, policy: Option<&str>| {
        let mut bench = taken_over("", Some(TENANTS), &format!("--plan {options}"));
        bench.manager.set_policy(policy.map(simulation::policy));
        bench.sweep_cleanly().unwrap_err();
        assert_eq!(bench.sets, 0);
        bench.manager.plan.unwrap()
    };
    let same = plan("", None);
    assert_eq!(
        [same.lids, same.keys, same.tables, same.ports].concat(),
        [""; 0]
    );
    assert_eq!(
        same.assumed.len(),
        2,
        "no master is there to tell of the groups"
    );
    let other = plan("--lmc 3 --sm-sl 1", Some("Default=0x7fff : ALL=full;"));
    assert_eq!([other.lids.len(), other.tables.len()], [CENSUS.1, CENSUS.0]);
    assert!(
        other.keys[0].ends_with("[0xffff 0x8005] becomes [0xffff]"),
        "{:?}",
        other.keys
    );
    assert_eq!(other.ports, ["sm_sl 0x0 becomes 0x1 on 6 of the ports"]);
}

#[test]
fn what_it_cannot_serve_keeps_it_from_the_subnet() {
    let locked = |level| {
        taken_over(
            &format!("--m-key 5 --m-key-protection-level {level}"),
            None,
            "",
        )
    };
    for (mut bench, why) in [
        (locked(0), "M_Key"),
        (locked(1), "M_Key"),
        (locked(2), "M_Key"),
    ] {
        bench.sweep_cleanly().unwrap_err();
        assert!(bench.has_problem(why), "{}", bench.manager.status());
        assert_eq!(
            (bench.sets, bench.manager.shown_role()),
            (0, election::State::NotActive)
        );
    }
    let mut forced = taken_over("--m-key 5", None, "--force");
    forced.sweep_cleanly().unwrap_err();
    assert!(forced.manager.is_master());
    taken_over("--m-key 5 --m-key-protection-level 2", None, "--m-key 5")
        .sweep_cleanly()
        .unwrap();
}

#[test]
fn a_stall_discards_what_it_knows_of_the_tables() {
    let mut bench = Bench::new("--sweep-interval 0");
    bench.sweep_cleanly().unwrap();
    for (gap, starts_over) in [(LONGEST_WAIT, false), (2 * SHORTEST_STALL, true)] {
        bench.now += gap;
        bench.manager.advance(bench.now);
        assert_eq!(bench.manager.is_routed, !starts_over);
    }
}

#[test]
fn slow_work_after_each_sweep_stops_counting_as_a_stall() {
    let mut bench = Bench::new("");
    let is_stall = [(); 4].map(|()| {
        bench.sweep_cleanly().unwrap();
        bench.now += 3 * SHORTEST_STALL;
        bench.manager.advance(bench.now);
        bench.manager.is_takeover
    });
    assert_eq!(is_stall, [true, true, false, false]);
}
