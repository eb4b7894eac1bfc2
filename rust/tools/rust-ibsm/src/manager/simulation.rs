// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Several managers on the adapter model's fabric, in virtual time, through stalls and cuts.

use super::*;
use crate::{partitions, topologies::ring};
use cx3::fabric::{self, mad::Mad, port::State as LinkState, Delivery, Fabric};
use fastrand::Rng;
use mad_port::attribute::{capability, Attribute};
use std::{collections::HashSet, mem};
use zerocopy::{transmute, IntoBytes};

const SEEDS: u64 = 300;
const EVENTS: usize = 12;
const SWITCHES: usize = 3;
/// The first have managers. The others are cabled only later, so that any master may name them.
const HOSTS: usize = 8;
const MANAGERS: usize = 4;
const TRIP: Duration = Duration::from_millis(1);
const SETTLING: Duration = Duration::from_secs(90);
const OPTIONS: &str = "--polling-interval 2000 --polling-retries 2 --sweep-interval 5";
const TENANTS: &str = "Default=0x7fff, ipoib, mtu=5 : ALL=limited, SELF=full;";

pub fn policy(text: &str) -> Policy {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    partitions::file::read(file.path()).unwrap().unwrap()
}

pub fn end_of_route(fabric: &Fabric, from: fabric::PortId, smp: &Smp) -> Option<fabric::PortId> {
    let exits = &smp.initial_path[1..=smp.header.hop_count.into()];
    exits.iter().try_fold(from, |at, &exit| {
        let port = &fabric[fabric.physical_port(at.node, exit)?];
        port.peer.filter(|_| port.state != LinkState::Down)
    })
}

fn port_of(host: usize) -> fabric::PortId {
    fabric::PortId {
        node: host,
        number: 1,
    }
}

struct Host {
    priority: u8,
    manager: Option<Manager>,
    /// What its files hold.
    stored: Assignments,
    inbox: Vec<(UmadHeader, Vec<u8>)>,
    wake: Instant,
    stalled_until: Instant,
}

struct World {
    fabric: Fabric,
    hosts: Vec<Host>,
    now: Instant,
    random: Rng,
    trace: Vec<String>,
}

impl World {
    fn new(seed: u64) -> Self {
        let (now, mut random) = (Instant::now(), Rng::with_seed(seed));
        let net = ring(SWITCHES as u32, 6, HOSTS as u32).to_net();
        let mut fabric = Fabric::new(net.parse().unwrap(), None);
        (0..MANAGERS).for_each(|it| fabric.nodes[it].has_host = true);
        (MANAGERS + 1..HOSTS).for_each(|it| fabric.set_plugged(port_of(it), false));
        let host = |_| Host {
            priority: random.u8(..3),
            manager: None,
            stored: Assignments::default(),
            inbox: Vec::new(),
            wake: now,
            stalled_until: now,
        };
        let hosts = (0..MANAGERS).map(host).collect();
        Self {
            fabric,
            hosts,
            now,
            random,
            trace: Vec::new(),
        }
    }

    fn announce(&mut self, at: usize) {
        let capabilities = &mut self.fabric[port_of(at)].info.capabilities;
        let is_running = self.hosts[at].manager.is_some();
        capabilities.set(
            (capabilities.get() & !capability::IS_SM) | (u32::from(is_running) * capability::IS_SM),
        );
        self.fabric
            .raise_trap(port_of(at), fabric::burst::Trap::Capabilities);
    }

    fn start(&mut self, at: usize, options: &str, policy: Option<Policy>) {
        let host = &mut self.hosts[at];
        let settings = Settings::of(&format!("{OPTIONS} --priority {} {options}", host.priority));
        let site = SiteFiles {
            assignments: host.stored.clone(),
            policy,
            qos_policy: None,
            roots: Vec::new(),
        };
        let guid = self.fabric[port_of(at)].guid();
        host.manager = Some(Manager::new(
            settings,
            site,
            guid,
            Agents::default(),
            self.now,
        ));
        (host.inbox, host.wake, host.stalled_until) = (Vec::new(), self.now, self.now);
        self.announce(at);
    }

    fn stop(&mut self, at: usize) {
        if let Some(manager) = self.hosts[at].manager.take() {
            self.hosts[at].stored = manager.assignments;
            self.announce(at);
        }
    }

    /// A manager answers SMInfo, to the host that the request's `id` names.
    fn send_directed(&mut self, from: usize, umad_header: UmadHeader, smp: Smp) {
        if smp.header.method == method::GET_RESPONSE {
            let requester = umad_header.id as usize;
            if end_of_route(&self.fabric, port_of(requester), &smp).is_some() {
                self.hosts[requester]
                    .inbox
                    .push((UmadHeader::default(), smp.as_bytes().into()));
            }
            return;
        }
        let Some(port) = end_of_route(&self.fabric, port_of(from), &smp) else {
            return;
        };
        if smp.header.attribute != SmInfo::ID {
            let answer = self.fabric.serve(port, &transmute!(smp), true);
            self.hosts[from]
                .inbox
                .extend(answer.map(|it| (UmadHeader::default(), it.as_bytes().into())));
        } else if let Some(host) = self.hosts.get_mut(port.node) {
            host.inbox.push((
                UmadHeader {
                    id: from as u32,
                    ..umad_header
                },
                smp.as_bytes().into(),
            ));
        }
    }

    /// There is no RMPP, so a table is cut short.
    fn send(&mut self, from: usize, umad_header: UmadHeader, mad: &[u8]) {
        let mut mad = Vec::from(mad);
        mad.resize(size_of::<Smp>(), 0);
        let smp = Smp::read_from_bytes(&mad).unwrap();
        if smp.header.class == Class::DIRECTED_ROUTE {
            self.send_directed(from, umad_header, smp);
        } else if smp.header.method != method::TRAP_REPRESS {
            let (port, mad): (_, Mad) = (&self.fabric[port_of(from)], transmute!(smp));
            let mut packet = mad.packet(port.lid(), umad_header.lid.get());
            packet.pkey = port.pkeys[usize::from(umad_header.pkey_index)].get();
            self.fabric.send(port_of(from), packet);
        }
    }

    fn deliver(&mut self) {
        while let Some((port, delivery)) = self.fabric.next_delivery() {
            let Delivery::Packet(packet) = delivery else {
                continue;
            };
            let info = self.fabric[port].info;
            if packet.route.source == 0 && info.lid != info.manager_lid {
                let trap = Mad::parse(&packet).unwrap();
                self.fabric
                    .send(port, trap.packet(info.lid.get(), info.manager_lid.get()));
            } else if packet.route.management || self.fabric[port].admits(0, packet.pkey) {
                let umad_header = UmadHeader {
                    lid: packet.route.source.into(),
                    ..UmadHeader::default()
                };
                self.hosts[port.node]
                    .inbox
                    .push((umad_header, packet.payload));
            }
        }
    }

    fn serve(&mut self, at: usize) {
        let (host, now) = (&mut self.hosts[at], self.now);
        if host.stalled_until > now {
            return;
        }
        let inbox = mem::take(&mut host.inbox);
        let Some(manager) = &mut host.manager else {
            return;
        };
        inbox
            .iter()
            .for_each(|it| manager.receive(it.0, &it.1, now));
        host.wake = manager.advance(now);
        let is_done = manager.changes.outcome.take().is_some() && manager.settings.once;
        for (umad_header, mad) in mem::take(&mut manager.out).iter() {
            self.send(at, umad_header, mad);
        }
        if is_done {
            self.stop(at);
        }
    }

    fn run(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            (0..MANAGERS).for_each(|it| self.serve(it));
            self.deliver();
            let running = self.hosts.iter().filter(|it| it.manager.is_some());
            let wakes = running.map(|it| {
                if it.inbox.is_empty() {
                    it.wake
                } else {
                    self.now
                }
                .max(it.stalled_until)
            });
            self.now = wakes.fold(end, Instant::min).max(self.now + TRIP);
        }
    }

    fn cables(&self) -> Vec<fabric::PortId> {
        (0..HOSTS + SWITCHES).map(port_of).collect()
    }

    fn disturb(&mut self) {
        let at = self.random.usize(..MANAGERS);
        let cable = self.random.choice(self.cables()).unwrap();
        let event = match self.random.u8(..8) {
            0 | 1 => {
                let time = Duration::from_millis(self.random.u64(..20_000));
                self.hosts[at].stalled_until = self.now + time;
                format!("H{at} stalls for {time:?}")
            }
            2..5 => {
                let is_plugged = self.fabric[cable].unplugged;
                self.fabric.set_plugged(cable, is_plugged);
                format!("node {} is plugged: {is_plugged}", cable.node)
            }
            _ if self.hosts[at].manager.is_some() => {
                self.stop(at);
                format!("H{at} stops")
            }
            kind => {
                let options = if kind == 5 { "--once" } else { "" };
                self.start(at, options, None);
                format!("H{at} starts {options}")
            }
        };
        // Some come in the middle of a sweep.
        let pause = Duration::from_millis(
            self.random.u64(..15_000) >> self.random.choice([0, 0, 4, 8]).unwrap(),
        );
        self.trace.push(format!("{event}, and {pause:?} pass"));
        self.run(pause);
    }

    fn mend(&mut self) {
        self.cables()
            .into_iter()
            .for_each(|it| self.fabric.set_plugged(it, true));
        if !self
            .hosts
            .iter()
            .flat_map(|it| &it.manager)
            .any(|it| !it.settings.once)
        {
            self.start(0, "", None);
        }
        self.run(SETTLING);
    }

    fn check(&self) {
        let managers = Vec::from_iter(self.hosts.iter().flat_map(|it| &it.manager));
        let masters = Vec::from_iter(managers.iter().filter(|it| it.is_master()));
        assert_eq!(masters.len(), 1, "the number of masters");
        let master = masters[0];
        for other in managers.iter().filter(|it| !it.is_master()) {
            assert_eq!(other.shown_role(), election::State::Standby);
            assert!(RemoteSm {
                info: master.own_info(),
                route: mad_port::Route::LOCAL
            }
            .outranks(&other.own_info()));
        }
        assert!(master.history.is_up && master.history.problems.is_empty());

        let switches = (HOSTS..HOSTS + SWITCHES).map(|node| fabric::PortId { node, number: 0 });
        let mut lids = HashSet::from([0]);
        for id in (0..HOSTS).map(port_of).chain(switches) {
            let port = &self.fabric[id];
            assert!(
                (1..0x100)
                    .filter(|&it| port.has_lid(it))
                    .all(|it| lids.insert(it)),
                "a LID of {id:?}"
            );
            assert_eq!(
                port.info.manager_lid,
                master.subnet.local_lid(),
                "the master of {id:?}"
            );
            assert!(
                id.number == 0 || port.state == LinkState::Active,
                "the state of {id:?}"
            );
            for from in HOSTS..HOSTS + SWITCHES {
                assert_eq!(
                    self.follow(from, port.lid()),
                    Some(id),
                    "the route from node {from}"
                );
            }
        }
    }

    /// Where the switches' own tables lead.
    fn follow(&self, node: usize, lid: u16) -> Option<fabric::PortId> {
        let mut at = fabric::PortId { node, number: 0 };
        for _ in 0..SWITCHES {
            at.number = self.fabric.nodes[at.node]
                .switch
                .as_ref()?
                .unicast_port(lid)?;
            at = self.fabric[at].peer.unwrap_or(at);
            if at.number == 0 || at.node < HOSTS {
                return Some(at);
            }
        }
        None
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.trace.join("\n"));
            self.hosts
                .iter()
                .flat_map(|it| &it.manager)
                .for_each(|it| println!("{}", it.status()));
        }
    }
}

#[test]
fn stalls_cuts_and_takeovers_end_with_one_master_that_every_host_follows() {
    for seed in 0..SEEDS {
        let mut world = World::new(seed);
        world.trace.push(format!("seed {seed}"));
        let has_tenants = seed % 2 == 1;
        world.start(
            0,
            ["", "--lmc 1"][usize::from(has_tenants)],
            has_tenants.then(|| policy(TENANTS)),
        );
        // Without tenants they all start together.
        world.run(TRIP * 1000 * u32::from(has_tenants));
        (1..MANAGERS).for_each(|it| world.start(it, "", None));
        world.run(TRIP * if has_tenants { 5000 } else { seed as u32 });
        (0..EVENTS).for_each(|_| world.disturb());
        world.mend();
        world.check();
        if has_tenants {
            for port in (MANAGERS..HOSTS).map(|it| &world.fabric[port_of(it)]) {
                assert_eq!(
                    (port.pkeys[0].get(), port.has_lid(port.lid() + 1)),
                    (0x7fff, true)
                );
            }
            let master = world
                .hosts
                .iter()
                .flat_map(|it| &it.manager)
                .find(|it| it.is_master());
            assert_eq!(master.unwrap().groups.lasting()[0].mtu, 5);
        }
    }
}
