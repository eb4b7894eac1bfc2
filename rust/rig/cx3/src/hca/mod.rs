// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The adapter (HCA), as the mlx4 driver sees it.

pub mod capabilities;
mod chip;
mod command;
mod counters;
mod cq;
mod cqe;
mod eq;
mod error;
mod firmware;
mod icm;
mod mpt;
mod mtt;
mod multicast;
mod ports;
mod qp;
mod receive;
pub mod registers;
mod scatter;

use std::collections::HashMap;

use crate::agenda::{Agenda, Time};
use crate::fabric::{Delivery, Fabric, NodeId, PortId};
use crate::layout::U32;
use crate::pci::config::ConfigSpace;
use crate::pci::dma::Dma;
use crate::pci::msix::Msix;
use crate::strict::Strictness;
use capabilities::Capabilities;
use chip::{Chip, Task};
use command::CommandRegister;
use counters::Counters;
use cq::CompletionQueues;
use eq::{Event, EventQueues};
use firmware::Firmware;
use mtt::Memory;
use multicast::Groups;
use qp::QueuePairs;
use receive::SharedReceiveQueues;

pub struct Hca {
    config: ConfigSpace,
    command_words: [U32; size_of::<CommandRegister>() / size_of::<U32>()],
    /// For each doorbell page, the first word of a CQ doorbell whose second is still to come.
    half_written_arms: HashMap<u32, u32>,
    firmware: Firmware,
    qps: QueuePairs,
    chip: Chip,
}

impl Hca {
    pub fn new(
        fabric: &mut Fabric,
        node: NodeId,
        capabilities: Capabilities,
        strictness: Strictness,
    ) -> Self {
        fabric.reset_adapter(node);
        let name = fabric.nodes[node].record.name.clone();
        Self {
            config: ConfigSpace::new(),
            command_words: Default::default(),
            half_written_arms: HashMap::new(),
            firmware: Firmware::default(),
            qps: QueuePairs::default(),
            chip: Chip {
                node,
                capabilities,
                memory: Memory {
                    dma: Dma::new(&name),
                    icm: Default::default(),
                },
                name,
                msix: Msix::default(),
                eqs: EventQueues::default(),
                cqs: CompletionQueues::default(),
                srqs: SharedReceiveQueues::default(),
                groups: Groups::default(),
                counters: Counters::default(),
                strictness,
                agenda: Agenda::default(),
                now: Time::ZERO,
                halted: false,
            },
        }
    }

    pub fn node(&self) -> NodeId {
        self.chip.node
    }

    pub fn dma(&mut self) -> &mut Dma {
        &mut self.chip.memory.dma
    }

    pub fn msix(&mut self) -> &mut Msix {
        &mut self.chip.msix
    }

    pub fn read_config(&self, offset: u64, data: &mut [u8]) {
        self.config.read(offset, data);
    }

    pub fn write_config(&mut self, offset: u64, data: &[u8]) {
        self.config.write(offset, data);
        self.chip.memory.dma.is_master = self.config.is_bus_master();
    }

    /// What belongs to the bus outlives a reset, and so do the counters.
    pub fn reset(&mut self, fabric: &mut Fabric) {
        fabric.reset_adapter(self.chip.node);
        self.forget_queues();
        self.command_words = Default::default();
        self.firmware = Firmware::default();
        self.chip.memory.icm = Default::default();
        self.chip.msix.clear_pending();
        self.chip.halted = false;
    }

    fn forget_queues(&mut self) {
        self.qps = QueuePairs::default();
        self.chip.eqs = EventQueues::default();
        self.chip.cqs = CompletionQueues::default();
        self.chip.srqs = SharedReceiveQueues::default();
        self.chip.groups = Groups::default();
        self.chip.agenda = Agenda::default();
    }

    pub fn halt(&mut self, reason: &str) {
        self.chip.halt(reason);
    }

    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        let mut all = self.chip.counters.list();
        all.extend(self.chip.memory.dma.counters());
        all
    }

    pub fn clear_counters(&mut self) {
        self.chip.counters = Counters::default();
        self.dma().clear_counters();
    }

    pub fn deliver(&mut self, fabric: &mut Fabric, port: PortId, delivery: Delivery) {
        match delivery {
            _ if self.chip.halted => {}
            Delivery::Packet(packet) => self.qps.deliver(&mut self.chip, fabric, port, &packet),
            Delivery::PortActive(active) => self.chip.raise(Event::Port {
                number: port.number,
                active,
            }),
        }
    }

    pub fn set_time(&mut self, now: Time) {
        self.chip.now = now;
    }

    pub fn next_due(&self) -> Option<Time> {
        self.chip.agenda.next_due()
    }

    pub fn run_next_task(&mut self, fabric: &mut Fabric) {
        match self.chip.agenda.pop() {
            Some(Task::ClosePorts) => self.close_ports(fabric),
            _ if self.chip.halted => {}
            Some(Task::Qp(number)) => self.qps.service(&mut self.chip, fabric, number),
            Some(Task::Cq(number)) => self.chip.service_cq(number, self.chip.now),
            Some(Task::FailUsersOfCq(number)) => {
                self.qps.fail_users_of_cq(&mut self.chip, fabric, number)
            }
            None => {}
        }
    }
}
