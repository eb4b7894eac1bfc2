// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! One socket's requests and replies.

use super::{
    pool::{Pool, Refusals},
    work::{Rdma, Work, KEEPALIVE},
};
use crate::session::{self, Session};
use anyhow::{anyhow, ensure, Context, Result};
use cli::Finding;
use hdrhistogram::Histogram;
use rds_traffic::{
    control::{Control, USE_ONCE},
    info,
    memory::Memory,
    peer::Peer,
    socket::is_timeout,
};
use std::{
    collections::HashMap,
    io::ErrorKind::{TimedOut, WouldBlock},
    sync::{
        atomic::{AtomicU64, Ordering::Relaxed},
        OnceLock,
    },
    thread,
    time::{Duration, Instant},
};

/// How often a task that waits looks whether it should stop.
pub const POLL: Duration = Duration::from_millis(100);
/// How long a stopped task still takes replies. An RDMA operation that finds its MR gone resets the
/// connection, which other programs may share.
pub const LINGER: Duration = Duration::from_secs(1);
/// Nothing tells of an MR that another program has freed.
const POOL_RETRY: Duration = Duration::from_millis(10);
/// It holds an error reply too.
const SHORTEST_BUFFER: usize = 512;

/// What the tasks of a client share.
pub struct Shared {
    pub work: Work,
    pub tos: u8,
    pub timeout: Duration,
    pub pool: Pool,
    pub round_trips: AtomicU64,
    /// When a failure or a signal ended the run.
    pub stopped: OnceLock<Instant>,
}

/// When a task has sent enough.
#[derive(Clone, Copy)]
pub enum Goal {
    Count(u64),
    Until(Instant),
}

pub struct Task<'a> {
    /// It is dropped first, which ends the registrations before their memory is freed.
    peer: Peer,
    shared: &'a Shared,
    /// How often the server wants to hear from a task that cannot send, if it takes keepalives.
    keepalive: Option<Duration>,
    /// By number: when it was sent, and the memory that it offers.
    in_flight: HashMap<u64, (Instant, Memory)>,
    spare: Vec<Memory>,
    buffer: Vec<u8>,
    sent: u64,
    last_sent: Instant,
    pub nanoseconds: Histogram<u64>,
}

impl Shared {
    fn is_stopped(&self) -> bool {
        self.stopped.get().is_some()
    }

    /// Repeats a call whose socket times out after [`POLL`], until the timeout of the run.
    fn patiently<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        let mut waited = Duration::ZERO;
        loop {
            let is_over = self.stopped.get().is_some_and(|it| it.elapsed() > LINGER);
            ensure!(!is_over, "the run was stopped");
            waited += POLL;
            match call() {
                Err(error) if is_timeout(&error) && waited < self.timeout => {}
                result => return result,
            }
        }
    }
}

impl<'a> Task<'a> {
    pub fn new(Session { peer, parameters }: Session, shared: &'a Shared) -> Result<Self> {
        Ok(Self {
            peer,
            shared,
            keepalive: parameters.first().copied().map(Duration::from_millis),
            in_flight: HashMap::new(),
            spare: Vec::new(),
            buffer: vec![0; SHORTEST_BUFFER.max(shared.work.size + 1)],
            sent: 0,
            last_sent: Instant::now(),
            nanoseconds: Histogram::new(3)?,
        })
    }

    /// Returns `false` if this host refuses the request's MR.
    fn try_send(&mut self) -> Result<bool> {
        let (number, Shared { work, pool, .. }) = (self.sent, self.shared);
        let mut memory = self
            .spare
            .pop()
            .unwrap_or_else(|| Memory::new(work.rdma_size));
        if work.rdma == Some(Rdma::Read) {
            memory.bytes()[..work.rdma_size].copy_from_slice(work.block(number));
        }
        let offer = work
            .rdma
            .map(|_| Control::map(memory.iovec(0..work.rdma_size), USE_ONCE));
        let message = work.message(number);
        let now = Instant::now();
        let send = || match self.peer.send_with(&message, offer.as_ref()) {
            // A send that has waited in vain gives ETIMEDOUT instead.
            Err(error) if error.kind() == WouldBlock && offer.is_some() => Ok(false),
            sent => sent.map(|()| true).context("sending a request"),
        };
        if !self.shared.patiently(send)? {
            pool.refused();
            self.spare.push(memory);
            return Ok(false);
        }
        if offer.is_some() {
            pool.granted();
        }
        self.in_flight.insert(number, (now, memory));
        self.sent += 1;
        self.last_sent = now;
        Ok(true)
    }

    /// Sends a request, or else takes a reply, which frees an MR.
    fn advance(&mut self) -> Result<()> {
        let Shared { work, pool, .. } = self.shared;
        if (work.rdma.is_none() || pool.is_my_turn()) && self.try_send()? {
            return Ok(());
        }
        match self.in_flight.is_empty() {
            true => self.send_in_turn(),
            false => self.receive(),
        }
    }

    fn send_in_turn(&mut self) -> Result<()> {
        let Shared { pool, timeout, .. } = self.shared;
        let _place = pool.join_queue();
        let mut since = Instant::now();
        while !self.shared.is_stopped() {
            let is_first = pool.is_my_turn();
            // While another task has an MR, it is the server that keeps this one waiting.
            if !is_first || pool.is_in_use() {
                since = Instant::now();
            } else if since.elapsed() >= *timeout {
                return self.send_or_name_the_cause();
            }
            if is_first && self.try_send()? {
                break;
            }
            self.keep_alive()?;
            thread::park_timeout(if is_first { POOL_RETRY } else { POLL });
        }
        Ok(())
    }

    /// Every cause gives `EAGAIN`, but each limit has a counter.
    fn send_or_name_the_cause(&mut self) -> Result<()> {
        let before = Refusals::now()?;
        if self.try_send()? {
            return Ok(());
        }
        let cause = match Refusals::now()?.limit_since(&before) {
            Some(limit) => anyhow!(limit),
            None => self.outage().unwrap_or_else(|| {
                anyhow!("it counts no limit, and the connection is up; try `rust-ib doctor`")
            }),
        };
        Err(cause.context("this host gives no registration"))
    }

    /// An error that says so, if the connection is known not to be up.
    fn outage(&self) -> Option<anyhow::Error> {
        let (local, remote) = (self.peer.socket.address().ok()?.ip(), self.peer.remote.ip());
        let is_up = info::connections().ok()?.iter().any(|it| {
            (it.local, it.remote, it.state) == (local, remote, "up")
                && it.tos.is_none_or(|tos| tos == self.shared.tos)
        });
        let text = format!("the connection is down; try `rust-ib doctor {remote}`");
        (!is_up).then(|| Finding(text).into())
    }

    /// Keeps the server from timing out a task that cannot send a request yet.
    pub fn keep_alive(&mut self) -> Result<()> {
        if (self.keepalive).is_some_and(|it| self.last_sent.elapsed() >= it) {
            match self.peer.send_with(&KEEPALIVE, None) {
                // The buffer is full of earlier ones, in an outage.
                Err(error) if error.kind() == TimedOut => {}
                sent => sent.context("sending a keepalive")?,
            }
            self.last_sent = Instant::now();
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<()> {
        let length = loop {
            let receive = || Ok(self.peer.receive(&mut self.buffer)?.len());
            let length = self.shared.patiently(receive)?;
            // An empty one only goes with a read.
            if length != 0 {
                break length;
            }
        };
        self.accept(length)
            .map_err(|error| Finding(format!("{error:#}")).into())
    }

    fn accept(&mut self, length: usize) -> Result<()> {
        let (now, oldest) = (Instant::now(), self.nanoseconds.len());
        let Shared { work, pool, .. } = self.shared;
        let number = work.check(&self.buffer[..length])?;
        // The server hears of finished reads in no fixed order.
        let may_overtake = work.rdma == Some(Rdma::Read);
        ensure!(
            may_overtake || number == oldest,
            "reply {number} came in place of {oldest}"
        );
        let request = self.in_flight.remove(&number);
        let (sent, mut memory) = request.with_context(|| format!("reply {number} came twice"))?;
        if work.rdma.is_some() {
            pool.freed();
        }
        if work.rdma == Some(Rdma::Write) {
            work.check_block(number, memory.bytes())?;
        }
        self.spare.push(memory);
        self.shared.round_trips.fetch_add(1, Relaxed);
        Ok(self.nanoseconds.record((now - sent).as_nanos() as u64)?)
    }

    fn exchange(&mut self, goal: Goal) -> Result<()> {
        self.shared.work.reserve(&self.peer.socket)?;
        self.peer.socket.set_timeout(POLL)?;
        loop {
            let wants_more = match goal {
                _ if self.shared.is_stopped() => false,
                Goal::Count(count) => self.sent < count,
                // Each sends at least one, so that there is something to report.
                Goal::Until(end) => self.sent == 0 || Instant::now() < end,
            };
            if wants_more && self.in_flight.len() < self.shared.work.depth {
                self.advance()?;
            } else if self.in_flight.is_empty() {
                return Ok(());
            } else {
                self.receive()?;
            }
        }
    }

    pub fn run(&mut self, goal: Goal) -> Result<()> {
        self.exchange(goal).map_err(|error| {
            let outage = is_timeout(&error).then(|| self.outage()).flatten();
            outage.unwrap_or_else(|| session::explain(error))
        })
    }

    /// Frees its place at the server. That is done by the server's timeout if this fails.
    pub fn end_session(&self) {
        let _ = (self.peer.socket).send_with(&[], None, self.peer.remote, libc::MSG_DONTWAIT);
    }
}
