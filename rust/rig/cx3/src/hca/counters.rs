// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What an adapter counts, for the control socket and for the driver's diagnostic report.

use std::collections::HashMap;

use super::error::Syndrome;
use crate::layout::{FromZeros, U32};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Send,
    Receive,
}

#[derive(Default)]
pub struct Counters {
    pub commands: u64,
    pub commands_refused: u64,
    pub accesses_ignored: u64,
    pub send_doorbells: u64,
    pub cq_doorbells: u64,
    pub eq_doorbells: u64,
    pub interrupts: u64,
    pub send_requests: u64,
    pub receive_requests: u64,
    pub largest_send_list: u64,
    pub largest_receive_list: u64,
    pub completions: u64,
    pub reads: u64,
    pub writes: u64,
    pub atomics: u64,
    pub registrations: u64,
    pub invalidations: u64,
    pub inline_receives: u64,
    pub retransmissions: u64,
    pub rnr_naks_sent: u64,
    pub rnr_naks_received: u64,
    pub sequence_naks_sent: u64,
    pub sequence_naks_received: u64,
    pub datagrams_dropped: u64,
    pub cq_overruns: u64,
    errors: HashMap<(Side, Syndrome), u64>,
}

/// The answer to DIAG_RPRT.
pub type Diagnostics = [U32; 0x80];

impl Counters {
    pub fn count_error(&mut self, side: Side, syndrome: Syndrome) {
        *self.errors.entry((side, syndrome)).or_default() += 1;
    }

    pub fn list(&self) -> Vec<(&'static str, u64)> {
        let errors = |flushed| {
            let chosen = self
                .errors
                .iter()
                .filter(|((_, syndrome), _)| (*syndrome == Syndrome::Flushed) == flushed);
            chosen.map(|(_, count)| count).sum()
        };
        vec![
            ("commands", self.commands),
            ("commands_refused", self.commands_refused),
            ("accesses_ignored", self.accesses_ignored),
            ("send_doorbells", self.send_doorbells),
            ("cq_doorbells", self.cq_doorbells),
            ("eq_doorbells", self.eq_doorbells),
            ("interrupts", self.interrupts),
            ("send_requests", self.send_requests),
            ("receive_requests", self.receive_requests),
            ("largest_send_list", self.largest_send_list),
            ("largest_receive_list", self.largest_receive_list),
            ("completions", self.completions),
            ("requests_failed", errors(false)),
            ("requests_flushed", errors(true)),
            ("reads", self.reads),
            ("writes", self.writes),
            ("atomics", self.atomics),
            ("registrations", self.registrations),
            ("invalidations", self.invalidations),
            ("inline_receives", self.inline_receives),
            ("retransmissions", self.retransmissions),
            ("rnr_naks_sent", self.rnr_naks_sent),
            ("rnr_naks_received", self.rnr_naks_received),
            ("datagrams_dropped", self.datagrams_dropped),
            ("cq_overruns", self.cq_overruns),
        ]
    }

    pub fn diagnostics(&self) -> Diagnostics {
        use {Side::*, Syndrome::*};
        let errors = |side, syndrome| self.errors.get(&(side, syndrome)).copied().unwrap_or(0);
        let by_offset = [
            (0x00, errors(Receive, LocalLength)),
            (0x04, errors(Send, LocalLength)),
            (0x08, errors(Receive, LocalOperation)),
            (0x0c, errors(Send, LocalOperation)),
            (0x18, errors(Receive, LocalProtection)),
            (0x1c, errors(Send, LocalProtection)),
            (0x20, errors(Receive, Flushed)),
            (0x24, errors(Send, Flushed)),
            (0x2c, errors(Send, MemoryManagement)),
            (0x34, errors(Send, BadResponse)),
            (0x44, errors(Send, RemoteInvalidRequest)),
            (0x48, errors(Receive, RemoteInvalidRequest)),
            (0x4c, errors(Send, RemoteAccess)),
            (0x50, errors(Receive, RemoteAccess)),
            (0x54, errors(Send, RemoteOperation)),
            (0x5c, errors(Send, RetriesExceeded)),
            (0x64, errors(Send, RnrRetriesExceeded)),
            (0x68, self.rnr_naks_sent),
            (0x6c, self.rnr_naks_received),
            (0x100, self.sequence_naks_sent),
            (0x104, self.sequence_naks_received),
            (0x118, self.datagrams_dropped),
            (0x1a0, self.cq_overruns),
        ];
        let mut report = Diagnostics::new_zeroed();
        for (offset, count) in by_offset {
            report[offset / size_of::<U32>()].set(count as u32);
        }
        report
    }
}
