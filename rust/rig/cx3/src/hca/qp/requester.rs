// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The send queue, and the work requests that have been fetched from it.
//!
//! Packet sequence numbers (PSNs) never wrap here. Only their low 24 bits go on the wire.

mod operations;

use std::collections::VecDeque;

use super::wqe::Wqe;
use crate::agenda::Time;

/// The most requests, and the most packets of one request, that await acknowledgement.
const WINDOW: usize = 256;
const PACKETS_PER_ACK: u64 = 16;

/// A request between its doorbell and its completion.
pub struct Work {
    pub index: u32,
    pub wqe: Wqe,
    pub first_psn: u64,
    /// One past its last packet. A READ takes a number for each packet of its response.
    pub end_psn: u64,
    ready_at: Time,
}

#[derive(Default)]
pub struct Requester {
    pub queue: VecDeque<Work>,
    fetched: u32,
    /// The first number that no request has taken.
    unassigned_psn: u64,
    /// The position in `queue`, and the number, of the packet to send next.
    pub cursor: usize,
    pub next_psn: u64,
    /// Every packet before this one has been sent at least once.
    pub unsent_psn: u64,
    pub unacknowledged_psn: u64,
    pub timeout_at: Option<Time>,
    pub resume_at: Option<Time>,
    /// Both count the attempts since the last progress.
    pub retries: u8,
    pub rnr_retries: u8,
}

impl Requester {
    pub fn starting_at(psn: u32) -> Self {
        let mut requester = Self {
            unassigned_psn: psn.into(),
            ..Self::default()
        };
        requester.clear();
        requester
    }

    fn clear(&mut self) -> VecDeque<Work> {
        let (psn, queue) = (self.unassigned_psn, std::mem::take(&mut self.queue));
        *self = Self {
            fetched: self.fetched,
            unassigned_psn: psn,
            next_psn: psn,
            unsent_psn: psn,
            unacknowledged_psn: psn,
            ..Self::default()
        };
        queue
    }

    pub fn next_due(&self, now: Time) -> Option<Time> {
        let ready_at = self
            .queue
            .get(self.cursor)
            .map(|work| work.ready_at)
            .filter(|&at| at > now);
        [self.timeout_at, self.resume_at.or(ready_at)]
            .into_iter()
            .flatten()
            .min()
    }
}
