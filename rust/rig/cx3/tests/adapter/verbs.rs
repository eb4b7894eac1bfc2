// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A reliable connection between the two adapters, and posting to it and polling it.

use cx3::hca::capabilities::Profile;
use cx3::hca::registers::Bar;

use crate::driver::*;

pub mod opcode {
    pub const SEND_WITH_INVALIDATE: u32 = 0x01;
    pub const WRITE: u32 = 0x08;
    pub const SEND: u32 = 0x0a;
    pub const READ: u32 = 0x10;
    pub const FETCH_ADD: u32 = 0x12;
    pub const MASKED_COMPARE_SWAP: u32 = 0x14;
    pub const MASKED_FETCH_ADD: u32 = 0x15;
    pub const FAST_REGISTER: u32 = 0x19;
    pub const LOCAL_INVALIDATE: u32 = 0x1b;
    /// Not an opcode's bit: `post` moves it to where it belongs.
    pub const FENCED: u32 = 0x40;
}

/// The syndrome of a completion, or zero.
pub mod status {
    pub const OK: u8 = 0;
    pub const LOCAL_LENGTH: u8 = 0x01;
    pub const LOCAL_OPERATION: u8 = 0x02;
    pub const LOCAL_PROTECTION: u8 = 0x04;
    pub const FLUSHED: u8 = 0x05;
    pub const MEMORY_MANAGEMENT: u8 = 0x06;
    pub const REMOTE_INVALID: u8 = 0x12;
    pub const REMOTE_ACCESS: u8 = 0x13;
    pub const REMOTE_OPERATION: u8 = 0x14;
    pub const RETRIES: u8 = 0x15;
    pub const RNR_RETRIES: u8 = 0x16;
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub profile: Profile,
    pub seed: Option<u64>,
    pub retries: u32,
    pub rnr_retries: u32,
    pub log_requester_depth: u32,
    pub log_responder_depth: u32,
    pub log_cq_entries: u32,
    pub inline_receive: bool,
}

pub const STRICT: Settings = Settings {
    profile: Profile::Full,
    seed: Some(1),
    retries: 7,
    rnr_retries: 7,
    log_requester_depth: 2,
    log_responder_depth: 2,
    log_cq_entries: 9,
    inline_receive: false,
};

/// Close enough to the end of its range that most tests see it wrap.
const FIRST_PSN: u32 = 0xff_fffd;

pub fn local(offset: u32, length: u32) -> [u32; 4] {
    [length, KEY, 0, DATA + offset]
}

pub fn remote(offset: u32, key: u32) -> [u32; 4] {
    [0, DATA + offset, key, 0]
}

impl Pair {
    /// The MTU is 1024 bytes, the timeout 4 ms and the RNR timer 0.32 ms.
    pub fn connected(settings: Settings) -> Self {
        let mut pair = Self::powered(settings.profile, settings.seed);
        [A, B].map(|host| pair.open(host, settings.log_cq_entries));
        for host in [A, B] {
            pair.activate(host);
            pair.poke(
                host,
                SEND_RING,
                &vec![0x80; (QUEUE_ENTRIES * SEND_STRIDE) as usize],
            );
            let requester = (settings.log_requester_depth << 21)
                | (settings.retries << 16)
                | (settings.rnr_retries << 13);
            let context = [
                (0, 0x17fce & !(1 << 10)),
                (12, DOMAIN),
                (
                    16,
                    (3 << 29) | (((6 << 3) | 2) << 16) | (((6 << 3) | 3) << 8),
                ),
                (20, DOORBELL_PAGE),
                (28, QP),
                (36, 2 - host as u32),
                (40, 10 << 27),
                (120, requester | (1 << 11)),
                (128, FIRST_PSN),
                (132, CQ),
                (152, (settings.log_responder_depth << 21) | 0xe000),
                (156, (10 << 24) | FIRST_PSN),
                (164, CQ),
                (172, RECEIVE_RECORD),
                (200, u32::from(settings.inline_receive) << 25),
                (212, mtt_of(SEND_RING)),
            ];
            [0x19, 0x1a, 0x1b].map(|transition| pair.must(host, transition, QP, &context));
        }
        pair
    }

    /// Posts one signaled request. No time passes.
    pub fn post(&mut self, host: usize, opcode: u32, immediate: u32, segments: &[[u32; 4]]) {
        let index = self.progress[host].sends;
        self.progress[host].sends += 1;
        let owner = (index / QUEUE_ENTRIES) << 31;
        let control = [
            owner | opcode & 0x1f,
            opcode & opcode::FENCED | (segments.len() as u32 + 1),
            0xc,
            immediate,
        ];
        let slot = SEND_RING + index % QUEUE_ENTRIES * SEND_STRIDE;
        self.poke(
            host,
            slot,
            &bytes(&[&control[..], &segments.concat()].concat()),
        );
        self.write(
            host,
            Bar::Doorbells,
            DOORBELL_PAGE * 4096 + 0x14,
            &[QP << 8],
        );
    }

    pub fn post_receive(&mut self, host: usize, buffer: [u32; 4]) {
        let index = self.progress[host].receives;
        self.progress[host].receives += 1;
        let slot = RECEIVE_RING + index % QUEUE_ENTRIES * RECEIVE_STRIDE;
        self.poke(host, slot, &bytes(&[buffer, [0, 0x100, 0, 0]].concat()));
        self.poke(host, RECEIVE_RECORD, &bytes(&[index + 1]));
    }

    /// The entries of a ring from `first` on that the adapter has written.
    fn written(&mut self, host: usize, ring: u32, log_entries: u32, first: u32) -> Vec<Vec<u8>> {
        let entries = (first..first + (1 << log_entries)).map(|index| {
            let entry = self.peek(host, ring + index % (1 << log_entries) * 32, 32);
            (u32::from(entry[31] >> 7) == (index >> log_entries) & 1).then_some(entry)
        });
        entries.map_while(|entry| entry).collect()
    }

    pub fn poll(&mut self, host: usize) -> Vec<Vec<u8>> {
        let entries = self.written(
            host,
            CQ_RING,
            self.log_cq_entries,
            self.progress[host].completions,
        );
        self.progress[host].completions += entries.len() as u32;
        self.poke(host, CQ_RECORD, &bytes(&[self.progress[host].completions]));
        entries
    }

    /// Lets a second pass, and returns the status of each new completion.
    pub fn statuses(&mut self, host: usize) -> Vec<u8> {
        self.run(1000);
        self.poll(host).iter().map(|entry| entry[27]).collect()
    }

    /// The kinds of the new events, other than those of ports.
    pub fn events(&mut self, host: usize) -> Vec<u8> {
        let entries = self.written(host, EQ_RING, 9, self.progress[host].events);
        self.progress[host].events += entries.len() as u32;
        entries
            .iter()
            .map(|entry| entry[1])
            .filter(|&kind| kind != 0x09)
            .collect()
    }
}
