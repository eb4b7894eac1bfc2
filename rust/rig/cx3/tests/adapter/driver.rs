// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The least that a driver must do, for two adapters joined by a cable and a clock of the test's.
//!
//! It writes raw words, so that it shares no layout with the model.

use std::sync::Arc;
use std::time::Duration;

use cx3::hca::capabilities::Profile;
use cx3::hca::registers::Bar;
use cx3::model::Model;
use cx3::pci::mappings::{Mapping, Rights};
use vm_memory::{Bytes, MmapRegion, VolatileMemory};

pub const A: usize = 0;
pub const B: usize = 1;

/// Each host's memory. Translation entry `n` maps page `n`.
pub const INBOX: u32 = 0x1000;
pub const OUTBOX: u32 = 0x2000;
pub const CQ_RECORD: u32 = 0x3000;
pub const RECEIVE_RECORD: u32 = 0x3008;
pub const EQ_RING: u32 = 0x1_0000;
pub const CQ_RING: u32 = 0x2_0000;
pub const SEND_RING: u32 = 0x4_0000;
pub const RECEIVE_RING: u32 = SEND_RING + QUEUE_ENTRIES * SEND_STRIDE;
pub const ICM: u32 = 0x10_0000;
pub const DATA: u32 = 0x20_0000;
pub const DATA_BYTES: u32 = 0x10_0000;
const MEMORY_BYTES: u32 = 0x40_0000;
const MTT: u32 = 0x4_0000;

pub const QUEUE_ENTRIES: u32 = 64;
pub const SEND_STRIDE: u32 = 128;
pub const RECEIVE_STRIDE: u32 = 64;
pub const QP: u32 = 0x48;
pub const CQ: u32 = 5;
pub const EQ: u32 = 4;
pub const DOMAIN: u32 = 7;
pub const DOORBELL_PAGE: u32 = 128;
/// A region over `DATA` that allows everything.
pub const KEY: u32 = 0x1_0000;
pub const ALL_ACCESS: u32 = 0x7c00;

pub fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

/// A mailbox that is zero except for the words at the given byte offsets.
pub fn mailbox(words: &[(usize, u32)]) -> Vec<u8> {
    let mut all = [0; 128];
    words
        .iter()
        .for_each(|&(offset, word)| all[offset / 4] = word);
    bytes(&all)
}

pub fn mtt_of(address: u32) -> u32 {
    address / 4096 * 8
}

#[derive(Default)]
pub struct Progress {
    pub sends: u32,
    pub receives: u32,
    pub completions: u32,
    pub events: u32,
}

pub struct Pair {
    pub model: Model,
    memory: [Arc<MmapRegion>; 2],
    pub now: Duration,
    pub progress: [Progress; 2],
    pub log_cq_entries: u32,
}

impl Pair {
    pub fn powered(profile: Profile, seed: Option<u64>) -> Self {
        let topology = "Hca 1 \"a\"\n[1] \"b\"[1]\nHca 1 \"b\"".parse().unwrap();
        let mut model = Model::new(topology, 2, profile, seed).unwrap();
        for adapter in &mut model.adapters {
            adapter.write_config(4, &[0b110, 0]);
        }
        let mut pair = Self {
            model,
            memory: [A, B].map(|_| Arc::new(MmapRegion::new(MEMORY_BYTES as usize).unwrap())),
            now: Duration::ZERO,
            progress: Default::default(),
            log_cq_entries: 0,
        };
        for host in [A, B] {
            pair.remap(host, 0, MEMORY_BYTES, Some(Rights::ALL));
        }
        pair
    }

    /// Changes what the adapter may do with a range of memory. Without rights it is unmapped.
    pub fn remap(&mut self, host: usize, address: u32, length: u32, rights: Option<Rights>) {
        let dma = self.model.adapters[host].dma();
        dma.unmap(address.into(), length.into());
        if let Some(rights) = rights {
            let mapping = Mapping {
                memory: Arc::clone(&self.memory[host]),
                offset: address.into(),
                length: length.into(),
                rights,
            };
            dma.map(address.into(), mapping).unwrap();
        }
    }

    pub fn poke(&mut self, host: usize, address: u32, data: &[u8]) {
        let memory = self.memory[host].as_volatile_slice();
        memory.write_slice(data, address as usize).unwrap();
    }

    pub fn peek(&mut self, host: usize, address: u32, length: usize) -> Vec<u8> {
        let mut data = vec![0; length];
        let memory = self.memory[host].as_volatile_slice();
        memory.read_slice(&mut data, address as usize).unwrap();
        data
    }

    pub fn write(&mut self, host: usize, bar: Bar, offset: u32, words: &[u32]) {
        self.model.adapters[host].write(&mut self.model.fabric, bar, offset.into(), &bytes(words));
        self.model.advance(self.now);
    }

    pub fn register(&mut self, host: usize, offset: u32) -> u32 {
        let mut word = [0; 4];
        self.model.adapters[host].read(Bar::Control, offset.into(), &mut word);
        u32::from_be_bytes(word)
    }

    pub fn run(&mut self, milliseconds: u64) {
        let end = self.now + Duration::from_millis(milliseconds);
        while let Some(due) = self.model.next_due().filter(|&due| due <= end) {
            self.model.advance(due.max(self.now));
        }
        self.now = end;
        self.model.advance(end);
    }

    pub fn control(&mut self, line: &str) {
        assert_eq!(self.model.control(line), "ok");
    }

    pub fn counter(&self, host: usize, name: &str) -> u64 {
        self.model.adapters[host]
            .counters()
            .iter()
            .find(|(known, _)| *known == name)
            .unwrap()
            .1
    }

    /// Returns the status. `opcode` may have a variant above its twelve bits.
    pub fn issue(&mut self, host: usize, opcode: u32, modifier: u32, input: u32) -> u8 {
        self.write(
            host,
            Bar::Control,
            0x80680,
            &[0, input, modifier, 0, OUTBOX, 0, (1 << 23) | opcode],
        );
        (self.register(host, 0x80698) >> 24) as u8
    }

    pub fn command(
        &mut self,
        host: usize,
        opcode: u32,
        modifier: u32,
        words: &[(usize, u32)],
    ) -> u8 {
        self.poke(host, INBOX, &mailbox(words));
        self.issue(host, opcode, modifier, INBOX)
    }

    pub fn must(&mut self, host: usize, opcode: u32, modifier: u32, words: &[(usize, u32)]) {
        assert_eq!(
            self.command(host, opcode, modifier, words),
            0,
            "command {opcode:#x}"
        );
    }

    /// Starts the firmware, and creates the EQ, the CQ and the region `KEY`.
    pub fn open(&mut self, host: usize, log_cq_entries: u32) {
        self.must(host, 0xfff, 1, &[(12, 0x30_0000 | 6)]);
        self.must(host, 0xff6, 0, &[]);
        self.must(host, 0xffc, 1, &[(12, 0x38_0000 | 4)]);
        self.must(host, 0xffa, 1, &[(12, ICM | 8)]);
        let queues = [
            (0x34, 8),
            (0x4c, 0x1_2000 | 6),
            (0x54, 0x1_0000 | 6),
            (0x84, 0x1_1000 | 6),
        ];
        let rest = [
            (0, 2 << 24),
            (0x94, 4),
            (0xd0, 10),
            (0xf4, 0x2_0000),
            (0xf8, 14),
            (0x104, MTT),
        ];
        self.must(host, 0x7, 0, &[&queues[..], &rest].concat());
        let pages: Vec<u32> = (0..MEMORY_BYTES)
            .step_by(4096)
            .flat_map(|page| [0, page | 1])
            .collect();
        self.poke(host, ICM + MTT, &bytes(&pages));

        self.must(
            host,
            0x13,
            EQ,
            &[(0, 9 << 8), (12, 9 << 24), (28, mtt_of(EQ_RING))],
        );
        assert_eq!(self.issue(host, 0x12, EQ, !0), 0);
        let shape = (log_cq_entries << 24) | DOORBELL_PAGE;
        self.must(
            host,
            0x16,
            CQ,
            &[
                (12, shape),
                (20, EQ),
                (28, mtt_of(CQ_RING)),
                (60, CQ_RECORD),
            ],
        );
        self.log_cq_entries = log_cq_entries;
        self.region(host, KEY, ALL_ACCESS, DOMAIN);
        self.must(host, 0x9, 1, &[]);
    }

    pub fn region(&mut self, host: usize, key: u32, flags: u32, domain: u32) {
        let identity = [(0, flags | 0x100), (8, key.rotate_right(8)), (12, domain)];
        let extent = [
            (20, DATA),
            (28, DATA_BYTES),
            (48, mtt_of(DATA)),
            (52, 4),
            (56, 12),
        ];
        self.must(host, 0xd, key >> 8, &[&identity[..], &extent].concat());
    }

    /// Gives the port the LID `host + 1` and makes it active.
    pub fn activate(&mut self, host: usize) {
        for state in [3, 4] {
            let lid = (host as u32 + 1) << 16;
            self.must(
                host,
                0x1024,
                1,
                &[
                    (0, 0x0101_0102),
                    (16, 0x15 << 16),
                    (80, lid),
                    (96, state << 24),
                ],
            );
        }
    }
}
