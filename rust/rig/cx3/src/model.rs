// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The subnet and its adapters as one machine, which does no waiting of its own.

use anyhow::{ensure, Result};

use crate::agenda::Time;
use crate::fabric::topology::{Kind, Topology};
use crate::fabric::{Fabric, NodeId};
use crate::hca::capabilities::Profile;
use crate::hca::Hca;
use crate::strict::Strictness;

const MAX_PORTS: u8 = 2;

pub struct Model {
    pub fabric: Fabric,
    pub adapters: Vec<Hca>,
}

impl Model {
    /// Puts an adapter in each of the first `adapters` hosts. A seed turns strict mode on.
    pub fn new(
        topology: Topology,
        adapters: usize,
        profile: Profile,
        seed: Option<u64>,
    ) -> Result<Self> {
        let hosts = topology
            .nodes
            .iter()
            .enumerate()
            .filter(|(_, record)| record.kind == Kind::Adapter);
        let mut nodes: Vec<NodeId> = Vec::new();
        for (node, record) in hosts.take(adapters) {
            ensure!(
                record.ports <= MAX_PORTS,
                "\"{}\" has {} ports, and a ConnectX-3 at most {MAX_PORTS}",
                record.name,
                record.ports
            );
            nodes.push(node);
        }
        ensure!(
            nodes.len() == adapters,
            "{adapters} adapters need as many Hca records, not {}",
            nodes.len()
        );

        let mut fabric = Fabric::new(topology, seed);
        let mut strictness = Strictness::new(seed);
        let adapters = nodes
            .into_iter()
            .map(|node| Hca::new(&mut fabric, node, profile.into(), strictness.fork()))
            .collect();
        Ok(Self { fabric, adapters })
    }

    pub fn next_due(&self) -> Option<Time> {
        self.adapters
            .iter()
            .filter_map(Hca::next_due)
            .chain(self.fabric.next_due())
            .min()
    }

    /// Sets the time, and runs until nothing more is due.
    pub fn advance(&mut self, now: Time) {
        self.fabric.now = now;
        self.adapters
            .iter_mut()
            .for_each(|adapter| adapter.set_time(now));
        // Packets go before timers: on a busy host, an acknowledgement still beats its timeout.
        loop {
            while let Some((port, delivery)) = self.fabric.next_delivery() {
                if let Some(adapter) = self
                    .adapters
                    .iter_mut()
                    .find(|adapter| adapter.node() == port.node)
                {
                    adapter.deliver(&mut self.fabric, port, delivery);
                }
            }
            let Some(due) = self.next_due().filter(|&due| due <= now) else {
                return;
            };
            match self
                .adapters
                .iter_mut()
                .find(|adapter| adapter.next_due() == Some(due))
            {
                Some(adapter) => adapter.run_next_task(&mut self.fabric),
                None => self.fabric.run_next_task(),
            }
        }
    }
}
