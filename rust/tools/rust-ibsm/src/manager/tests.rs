// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The manager among nodes that misbehave. The agents are the adapter model's.

use super::*;
use cx3::fabric::{self, mad::Mad, port::State as LinkState, topology, Fabric};
use mad_port::attribute::{capability, Attribute, PortInfo};
use zerocopy::{transmute, IntoBytes};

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
    rival: Option<SmInfo>,
    keys_shown_to_rival: Vec<u64>,
}

impl Bench {
    fn new(options: &str) -> Self {
        let now = Instant::now();
        let fabric = Fabric::new(topology::DEFAULT.parse().unwrap(), None);
        let (settings, guid) = (Settings::of(options), fabric[OWN_PORT].guids[0].get());
        Self {
            manager: Manager::new(settings, guid, 0, Remembered::new(), vec![], now),
            fabric,
            now,
            rival: None,
            keys_shown_to_rival: Vec::new(),
        }
    }

    fn start_master(&mut self, priority: u8, key: u64) {
        let port = &mut self.fabric[PASSIVE_HOST];
        port.info.capabilities |= capability::IS_SM;
        let mut info = SmInfo::new_zeroed();
        (info.guid, info.key) = (port.guids[0], key.into());
        info.set_priority(priority);
        info.set_state(election::State::Master as u8);
        self.rival = Some(info);
    }

    fn answer(&mut self, request: Smp) -> Option<Smp> {
        let exits = &request.initial_path[1..=request.header.hop_count.into()];
        let port = exits.iter().try_fold(OWN_PORT, |at, &exit| {
            self.fabric[self.fabric.physical_port(at.node, exit)?].peer
        })?;
        if request.header.attribute.get() == SmInfo::ID {
            let rival = self.rival.filter(|_| port == PASSIVE_HOST)?;
            self.keys_shown_to_rival
                .push(request.value::<SmInfo>().key.get());
            return Some(request.response(0, rival.to_data()));
        }
        let mad: Mad = self.fabric.serve(port, &transmute!(request), true)?;
        Some(transmute!(mad))
    }

    /// Runs until a heavy sweep ends. `deliver` says what arrives in place of each answer.
    fn sweep(&mut self, mut deliver: impl FnMut(Smp) -> Vec<Vec<u8>>) -> Result<(), String> {
        let was_master = self.manager.is_master();
        self.manager.sweep_afresh();
        for _ in 0..100_000 {
            let due = self.manager.advance(self.now);
            if let Some(outcome) = self.manager.news.outcome.take() {
                return outcome;
            }
            if was_master && self.manager.stands_by() {
                return Err("handed over".into());
            }
            let sent = std::mem::take(&mut self.manager.out);
            if sent.is_empty() {
                self.now = due.expect("the sweep waits for nothing");
            }
            for smp in sent.iter().flat_map(|it| Smp::read_from_bytes(it.1)) {
                let is_request = [method::GET, method::SET].contains(&smp.header.method);
                let answer = is_request.then(|| self.answer(smp)).flatten();
                for mad in answer.into_iter().flat_map(&mut deliver) {
                    self.manager.receive(Envelope::default(), &mad, self.now);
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
        assert_eq!(self.manager.census(), CENSUS, "{status}");
        assert!(self.manager.history.problems.is_empty(), "{status}");
        let ports = self.fabric.nodes.iter().flat_map(|it| &it.ports);
        for port in ports.filter(|it| it.peer.is_some()) {
            assert_eq!(port.state, LinkState::Active, "{status}");
        }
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
        assert_eq!(bench.keys_shown_to_rival.contains(&7), hands_over);
        assert_eq!(bench.has_problem("another SM_Key"), !hands_over);
    }
}

#[test]
fn a_newcomer_leaves_the_subnet_to_a_master_with_another_key() {
    let mut bench = Bench::new("--sm-key 7 --priority 9");
    bench.start_master(1, 8);
    assert!(bench.sweep_cleanly().unwrap_err().contains("goes first"));
    assert!(bench.manager.stands_by() && bench.has_problem("another SM_Key"));
    assert!(!bench.keys_shown_to_rival.contains(&7));
    assert_eq!(bench.fabric[OWN_PORT].state, LinkState::Initialize);
}

#[test]
fn a_handover_that_overtakes_the_masters_answer_is_taken() {
    let mut bench = Bench::new("--sm-key 7 --priority 9");
    bench.start_master(1, 7);
    let master = bench.rival.unwrap();
    let mut order = Smp::new_zeroed();
    (order.header.class, order.header.method) = (class::DIRECTED, method::SET);
    order.header.attribute.set(SmInfo::ID);
    order.header.modifier.set(election::Signal::Handover as u32);
    order.data = master.to_data();
    let outcome = bench.sweep(|answer| {
        let is_masters = answer.header.attribute.get() == SmInfo::ID;
        let mads = is_masters.then_some(order).into_iter().chain([answer]);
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
        (of_no_class.header.class, of_no_method.header.method) = (0x55, 0x55);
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
    assert_eq!(outcome, Ok(()));
    let status = bench.manager.status();
    assert!(
        bench.has_problem("\"passive\": a malformed answer"),
        "{status}"
    );
    assert_eq!(bench.manager.census(), (CENSUS.0, CENSUS.1 - 1));
    assert_eq!(bench.fabric[OWN_PORT].state, LinkState::Active);
}

#[test]
fn sweeps_end_whatever_the_nodes_answer_and_the_subnet_recovers() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bench = Bench::new(["", "--lmc 2", "--routing-engine min-hop"][seed as usize % 3]);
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
