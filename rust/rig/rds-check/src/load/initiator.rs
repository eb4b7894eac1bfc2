// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Starts operations, and checks that each has exactly one notification.

use super::{
    rounds::{place, step, Contents, MEMORY, WORD},
    shared::{retry, Operations, Progress},
};
use anyhow::{bail, ensure, Context, Result};
use rds_traffic::{
    control::{Ancillary, Control, FENCE, NOTIFY, WRITE},
    memory::Memory,
    peer::{to_bytes, Peer},
    sys::{RDS_CMSG_ATOMIC_FADD, RDS_RDMA_SUCCESS},
};
use std::{sync::atomic::Ordering::Relaxed, thread, time::Duration};

/// Between rounds, which would otherwise leave the plain messages little of a slow guest's time.
const ROUND_INTERVAL: Duration = Duration::from_millis(30);

struct Initiator<'a> {
    peer: &'a Peer,
    memory: Memory,
    contents: Contents,
}

fn token(step: u64, round: u64) -> u64 {
    (round << 8) | step
}

impl Initiator<'_> {
    fn send(&self, words: &[u64], control: Option<&Control>) -> Result<()> {
        Ok(retry(|| self.peer.send_with(&to_bytes(words), control))?)
    }

    /// Returns the cookie that came with the answer.
    fn ask(&self, words: [u64; 3]) -> Result<Option<u64>> {
        self.send(&words, None)?;
        let answer = self.peer.receive_with(size_of_val(&words));
        let answer = answer.context("waiting for the target")?;
        ensure!(
            answer.message.is_some(),
            "an operation before round {} had a second notice",
            words[1]
        );
        ensure!(
            answer.message == Some(to_bytes(&words)),
            "round {} has another's answer",
            words[1]
        );
        Ok(answer.cookie())
    }

    /// Returns the set of operations that it has started.
    fn start(&mut self, round: u64, cookie: u64, operations: Operations) -> Result<u64> {
        self.contents.put(self.memory.bytes(), step::WRITE, round);
        self.memory.bytes()[WORD].fill(0xff);
        let mut started = step::WRITE | step::READ;
        self.transfer(step::WRITE, round, cookie, WRITE)?;
        let has_atomics = operations == Operations::RdmaAndAtomics;
        if has_atomics {
            self.add(round, cookie)?;
            started |= step::ADD;
        }
        // rds_rdma, which has no atomics, needs the fence. The read comes last because Soft-RoCE
        // stops for good if it has to resend a fenced message that another read or an atomic
        // follows.
        let is_fenced = !has_atomics || round % 2 == 1;
        self.transfer(step::READ, round, cookie, if is_fenced { FENCE } else { 0 })?;
        Ok(started)
    }

    fn transfer(&mut self, step: u64, round: u64, cookie: u64, flags: u64) -> Result<()> {
        let place = place(step, round);
        let (offset, local) = (place.start as u64, [self.memory.iovec(place)]);
        let control = Control::rdma(cookie, offset, &local, flags | NOTIFY, token(step, round));
        self.send(&[step, round], Some(&control))
    }

    fn add(&mut self, round: u64, cookie: u64) -> Result<()> {
        let (local, token) = (self.memory.iovec(WORD), token(step::ADD, round));
        let (remote, operands) = ((cookie, WORD.start as u64), [1, 0, 0, 0]);
        let control = Control::atomic(RDS_CMSG_ATOMIC_FADD, remote, local, operands, NOTIFY, token);
        self.send(&[step::ADD, round], Some(&control))
    }

    /// Returns the set of those that succeeded.
    fn await_notifications(&mut self, round: u64, mut pending: u64) -> Result<u64> {
        let mut successes = 0;
        while pending != 0 {
            let received = self.peer.receive_with(0);
            let received = received
                .with_context(|| format!("round {round} lacks the notices {pending:#b}"))?;
            for control in &received.controls {
                let Ancillary::Status(notification) = control else {
                    bail!("round {round} got a control message that is no notice");
                };
                let number = notification.user_token;
                let step = number & pending;
                ensure!(
                    step != 0 && number == token(step, round),
                    "round {round} got the notice {number:#x} again"
                );
                pending &= !step;
                if notification.status == RDS_RDMA_SUCCESS {
                    successes |= step;
                }
            }
        }
        if successes & step::READ != 0 {
            self.contents
                .check(self.memory.bytes(), step::READ, round)
                .context("a read")?;
        }
        let found = &self.memory.bytes()[WORD];
        ensure!(
            successes & step::ADD == 0 || found == [0; 8],
            "the atomic of round {round} found {found:?}"
        );
        Ok(successes)
    }
}

pub(super) fn run(peer: &Peer, progress: &Progress, operations: Operations) -> Result<()> {
    let mut it = Initiator {
        peer,
        memory: Memory::new(MEMORY),
        contents: Contents::new(),
    };
    let (mut round, mut successes) = (1, 0);
    while !progress.ending.load(Relaxed) {
        let started = match it.ask([step::ASK, round, successes])? {
            Some(cookie) => it.start(round, cookie, operations)?,
            None if operations == Operations::None => 0,
            None => bail!("round {round} has no cookie"),
        };
        successes = it.await_notifications(round, started)?;
        progress
            .operations
            .fetch_add(started.count_ones().into(), Relaxed);
        progress
            .failed_operations
            .fetch_add((started & !successes).count_ones().into(), Relaxed);
        if successes == started {
            progress.last_good_round.store(round, Relaxed);
        }
        progress.rounds.store(round, Relaxed);
        round += 1;
        thread::sleep(ROUND_INTERVAL);
    }
    it.ask([step::END, round, successes]).map(drop)
}
