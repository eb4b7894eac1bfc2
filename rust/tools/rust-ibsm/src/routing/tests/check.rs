// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A subnet that changes under its router, and checks that share no code with the routing.

use crate::{
    routing::{Grade, Router, Routes},
    settings::Engine,
    subnet::{NodeId, PortId, Subnet},
    topologies::{directors, two_levels, Builder},
};
use fastrand::Rng;
use std::collections::{HashMap, HashSet};

/// For each port, those that its packets may wait for at the next switch.
type Waits = HashMap<PortId, HashSet<PortId>>;

fn has_circle(mut waits: Waits) -> bool {
    loop {
        let blocked = HashSet::<_>::from_iter(waits.keys().copied());
        waits.retain(|_, next| !next.is_disjoint(&blocked));
        if waits.len() == blocked.len() {
            return !waits.is_empty();
        }
    }
}

/// Every switch reaches every LID, every tree has every switch, and all that has no credit loop.
pub fn assert_sound(subnet: &Subnet, routes: &Routes) {
    let tables = HashMap::<_, _>::from_iter(routes.tables.iter().map(|it| (it.0, &it.1)));
    let mut waits = Waits::new();
    for (lid, owner) in subnet.by_lid.iter().enumerate() {
        let Some(last) = owner.and_then(|it| subnet.attachment(it)) else {
            continue;
        };
        let exit = |node| PortId {
            node,
            number: tables[&node][lid],
        };
        let next = |at: &PortId| (*at != last).then(|| exit(subnet[*at].peer.unwrap().node));
        for &switch in tables.keys() {
            let mut path = std::iter::successors(Some(exit(switch)), next);
            assert!(
                path.nth(tables.len()).is_none(),
                "LID {lid} goes in a circle"
            );
            waits
                .entry(exit(switch))
                .or_default()
                .extend(next(&exit(switch)).filter(|&it| it != last));
        }
    }
    assert!(!routes.trees.is_empty());
    for tree in &routes.trees {
        assert_eq!(tree.len(), tables.len() - 1);
        let mut ports = HashMap::<NodeId, Vec<PortId>>::new();
        for (&node, &(number, far)) in tree {
            assert_eq!(subnet[PortId { node, number }].peer, Some(far));
            let mut climb = std::iter::successors(Some(node), |it| Some(tree.get(it)?.1.node));
            assert!(climb.nth(tables.len()).is_none(), "a tree has a circle");
            ports.entry(node).or_default().push(PortId { node, number });
            ports.entry(far.node).or_default().push(far);
        }
        for &port in ports.values().flatten() {
            let entry = subnet[port].peer.unwrap();
            let onward = ports[&entry.node].iter().filter(|&&it| it != entry);
            waits.entry(port).or_default().extend(onward);
        }
    }
    assert!(!has_circle(waits), "a credit loop");
}

/// 281 hosts on 16 leaves, of which some are not full.
pub fn uneven_tree() -> Builder {
    two_levels(
        &[
            17, 18, 18, 17, 18, 17, 16, 18, 18, 18, 17, 18, 18, 17, 18, 18,
        ],
        9,
        2,
    )
}

/// 180 hosts.
pub fn small_directors(seed: u64) -> Builder {
    directors(6, &mut Rng::with_seed(seed))
}

pub struct Site {
    pub subnet: Subnet,
    pub router: Router,
    pub routes: Routes,
    pub rng: Rng,
}

impl Site {
    /// The switches get their GUIDs in a random order.
    pub fn new(builder: Builder, seed: u64) -> Self {
        let (mut subnet, mut rng) = (builder.finish(), Rng::with_seed(seed));
        let mut guids = Vec::from_iter(subnet.switches().map(|it| it.1.guid()));
        rng.shuffle(&mut guids);
        for (node, guid) in subnet.nodes.iter_mut().zip(guids) {
            node.info.node_guid.set(guid);
        }
        Self {
            subnet,
            router: Router::new(Engine::UpDown, Vec::new()),
            routes: Routes::default(),
            rng,
        }
    }

    /// One end of each link to a host, or else of each between switches, in a random order.
    pub fn links(&mut self, to_hosts: bool) -> Vec<PortId> {
        let is_wanted = |near: PortId, far: PortId| {
            near.node < far.node && self.subnet[far.node].switch.is_none() == to_hosts
        };
        let ports = self
            .subnet
            .ports()
            .filter(|it| it.1.peer.is_some_and(|far| is_wanted(it.0, far)));
        let mut ports = Vec::from_iter(ports.map(|it| it.0));
        self.rng.shuffle(&mut ports);
        ports
    }

    pub fn unplug(&mut self, near: PortId) -> [PortId; 2] {
        let far = self.subnet[near].peer.take().unwrap();
        self.subnet[far].peer = None;
        [near, far]
    }

    pub fn plug(&mut self, [near, far]: [PortId; 2]) {
        (self.subnet[near].peer, self.subnet[far].peer) = (Some(far), Some(near));
    }

    /// From 4x to 1x.
    pub fn narrow(&mut self, near: PortId) {
        for end in [near, self.subnet[near].peer.unwrap()] {
            self.subnet[end].info.as_mut().unwrap().width_active = 1;
        }
    }

    /// Returns how many entries of the tables have changed from one port to another.
    pub fn sweep(&mut self) -> usize {
        let before = std::mem::take(&mut self.routes).tables;
        let before = HashMap::<_, _>::from_iter(
            before
                .iter()
                .map(|it| (self.subnet[it.0].guid(), &it.1[..])),
        );
        let earlier = |guid| before.get(&guid).copied().unwrap_or_default();
        self.routes = self.router.route(&self.subnet, |_| false, earlier);
        let tables = self.routes.tables.iter();
        let entries = tables.flat_map(|it| it.1.iter().zip(earlier(self.subnet[it.0].guid())));
        entries
            .filter(|(new, old)| new != old && **new.max(old) != u8::MAX)
            .count()
    }

    pub fn grade(&self) -> &Grade {
        self.router.grade.as_ref().unwrap()
    }

    pub fn load(&self) -> u64 {
        self.grade().busiest_link.as_ref().unwrap().load
    }

    /// Returns the load of the busiest link.
    pub fn checked_sweep(&mut self) -> u64 {
        self.sweep();
        assert_sound(&self.subnet, &self.routes);
        self.load()
    }

    pub fn load_after_cold_start(&self) -> u64 {
        let mut router = Router::new(Engine::UpDown, Vec::new());
        router.route(&self.subnet, |_| false, |_| &[]);
        router.grade.unwrap().busiest_link.unwrap().load
    }

    /// Becomes a manager that finds the routes in service.
    pub fn take_over(&mut self) {
        let ports = self.subnet.nodes.iter_mut().flat_map(|it| &mut it.ports);
        ports.for_each(|it| it.is_in_service = true);
        self.router = Router::new(Engine::UpDown, Vec::new());
        self.router.adopt(&self.subnet);
    }
}
