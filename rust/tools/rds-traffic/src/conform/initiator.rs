// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the cases do with the target.

use super::target::{request, ARENA};
use crate::{
    control::{Ancillary, Control, Received, INVALIDATE, NOTIFY, SILENT},
    memory::Memory,
    peer::{to_bytes, to_words, Peer},
    socket::MAX_MESSAGE_SIZE,
};
use anyhow::{ensure, Context, Result};
use std::{collections::VecDeque, io, ops::Range};

/// An MR of the target's.
#[derive(Clone, Copy)]
pub struct RemoteMr {
    pub cookie: u64,
    /// Where in the arena its offset 0 is.
    pub start: usize,
}

pub struct Initiator {
    pub peer: Peer,
    /// What the target's arena should hold.
    pub model: Memory,
    /// What is written from, and read into.
    pub local: Memory,
    /// The classes of ports that have stopped being congested.
    pub uncongested: u64,
    pub fences_reads: bool,
    messages: VecDeque<Received>,
    notifications: VecDeque<(u64, i32)>,
    /// Each token and each seed is the next number.
    counter: u64,
}

impl Initiator {
    pub fn new(peer: Peer) -> Result<Self> {
        peer.socket
            .reserve(2 * MAX_MESSAGE_SIZE, 4 * MAX_MESSAGE_SIZE)?;
        Ok(Self {
            peer,
            model: Memory::new(ARENA),
            local: Memory::new(2 * ARENA),
            uncongested: 0,
            fences_reads: false,
            messages: VecDeque::new(),
            notifications: VecDeque::new(),
            counter: 0,
        })
    }

    pub fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// Takes whatever comes next.
    pub fn receive(&mut self) -> Result<()> {
        let received = self.peer.receive_with(MAX_MESSAGE_SIZE)?;
        for control in &received.controls {
            match control {
                Ancillary::Status(it) => self.notifications.push_back((it.user_token, it.status)),
                Ancillary::Uncongested(classes) => self.uncongested |= classes,
                _ => {}
            }
        }
        if received.message.is_some() {
            self.messages.push_back(received);
        }
        Ok(())
    }

    pub fn next_message(&mut self) -> Result<Received> {
        loop {
            match self.messages.pop_front() {
                Some(message) => return Ok(message),
                None => self.receive().context("waiting for an answer")?,
            }
        }
    }

    /// The RDS core passes on those that are waiting in no useful order.
    pub fn expect_notification(&mut self, token: u64, status: i32) -> Result<()> {
        loop {
            let at = self
                .notifications
                .iter()
                .position(|notification| notification.0 == token);
            if let Some((_, found)) = at.and_then(|at| self.notifications.remove(at)) {
                ensure!(
                    found == status,
                    "an operation ended with status {found}, not {status}"
                );
                return Ok(());
            }
            self.receive().context("waiting for a notice")?;
        }
    }

    pub fn send(&self, request: &[u64], control: Option<&Control>) -> Result<()> {
        Ok(self.peer.send_with(&to_bytes(request), control)?)
    }

    pub fn answer(&mut self) -> Result<u64> {
        let message = self.next_message()?.message.unwrap_or_default();
        to_words(&message)
            .last()
            .copied()
            .context("an empty answer")
    }

    pub fn ask(&mut self, request: &[u64]) -> Result<u64> {
        self.send(request, None)?;
        self.answer()
    }

    /// Gives both sides' memory new contents.
    pub fn refill(&mut self) -> Result<()> {
        let seed = self.next_number();
        self.model.fill(seed);
        self.local.fill(!seed);
        self.ask(&[request::FILL, seed]).map(drop)
    }

    /// Sends a request for a cookie. An error of the target's comes back as an `io::Error`.
    pub fn ask_for_mr(&mut self, request: &[u64], start: usize) -> Result<RemoteMr> {
        self.send(request, None)?;
        let answer = self.next_message()?;
        let errno = to_words(answer.message.as_deref().unwrap_or_default());
        match (answer.cookie(), &errno[..]) {
            (Some(cookie), _) => Ok(RemoteMr { cookie, start }),
            (_, &[errno]) => Err(io::Error::from_raw_os_error(errno as i32).into()),
            _ => anyhow::bail!("an answer without a cookie"),
        }
    }

    pub fn offer_with(&mut self, range: Range<usize>, flags: u64, option: i32) -> Result<RemoteMr> {
        let (start, length) = (range.start as u64, range.len() as u64);
        self.ask_for_mr(
            &[request::OFFER, start, length, flags, option as u64],
            range.start,
        )
    }

    /// Has the target register `range`, after a [`Self::refill`].
    pub fn offer(&mut self, range: Range<usize>) -> Result<RemoteMr> {
        self.refill()?;
        self.offer_with(range, 0, 0)
    }

    pub fn free(&mut self, mr: RemoteMr) -> Result<()> {
        let errno = self.ask(&[request::FREE, mr.cookie, INVALIDATE])?;
        ensure!(errno == 0, "freeing a registration gave errno {errno}");
        Ok(())
    }

    /// Sends `request` with an RDMA operation, and returns the token of its notification.
    pub fn start(
        &mut self,
        mr: RemoteMr,
        offset: i64,
        local: &[Range<usize>],
        flags: u64,
        request: &[u64],
    ) -> Result<u64> {
        let iovecs: Vec<_> = local
            .iter()
            .map(|range| self.local.iovec(range.clone()))
            .collect();
        let token = self.next_number();
        let control = Control::rdma(mr.cookie, offset as u64, &iovecs, flags, token);
        self.send(request, Some(&control))?;
        Ok(token)
    }

    /// The same for an atomic, whose result goes to the first word of the local memory. Without a
    /// request it is silent.
    pub fn start_atomic(
        &mut self,
        mr: RemoteMr,
        offset: u64,
        kind: i32,
        operands: [u64; 4],
        request: &[u64],
    ) -> Result<u64> {
        let token = self.next_number();
        let flags = if request.is_empty() {
            NOTIFY | SILENT
        } else {
            NOTIFY
        };
        let (remote, local) = ((mr.cookie, offset), self.local.iovec(0..8));
        let control = Control::atomic(kind, remote, local, operands, flags, token);
        self.send(request, Some(&control))?;
        Ok(token)
    }

    /// Notes in the model that `local` was written to `offset`.
    pub fn written(&mut self, mr: RemoteMr, offset: usize, local: &[Range<usize>]) {
        let mut at = mr.start + offset;
        for range in local {
            self.model.bytes()[at..][..range.len()]
                .copy_from_slice(&self.local.bytes()[range.clone()]);
            at += range.len();
        }
    }

    /// Takes the answer to a request for the digest.
    pub fn expect_model(&mut self) -> Result<()> {
        ensure!(
            self.answer()? == self.model.digest(),
            "the target's memory is not as it should be"
        );
        Ok(())
    }

    pub fn check_model(&mut self) -> Result<()> {
        self.send(&[request::DIGEST], None)?;
        self.expect_model()
    }

    /// Checks that messages flow, and that no answer or notification is left over.
    pub fn settle(&mut self) -> Result<()> {
        for _ in 0..2 {
            let number = self.next_number();
            ensure!(
                self.ask(&[request::ECHO, number])? == number,
                "an answer too many"
            );
        }
        ensure!(
            self.notifications.is_empty(),
            "notices too many: {:?}",
            self.notifications
        );
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.send(&[request::QUIT], None)?;
        self.peer.flush()
    }
}
