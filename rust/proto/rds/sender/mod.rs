// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Turning messages and acknowledgements into frames.
//!
//! Any error halts the queue. The reset that follows takes a while, and until then the half of a
//! frame or of an operation that a failed step leaves must not go out, nor anything after it.

mod failover;
mod frames;
mod pause;
mod talk;

use super::ack::{Acknowledger, Decision};
use super::connect::Terms;
use super::connection::Connection;
use super::counters::Counter;
use super::credit::Credits;
use super::framing::Framing;
use super::header::Header;
use super::idle::Idle;
use super::inbox::Heard;
use super::liveness::{Liveness, Sign, Verdict};
use super::operations::{self, Start};
use super::pacing::Pacer;
use super::queue::{Layout, Operation as _, RdmaQueue};
use super::reset::Cause;
use super::supply::Supply;
use core::mem::take;
use talk::Talk;

/// What a [`Sender`] is made for.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Our terms.
    pub ours: Terms,
    /// The peer's.
    pub theirs: Terms,
    /// Tells this connection's sequence numbers from those before a reboot or a reload. Not 0.
    pub generation: u64,
    /// The length of the send queue.
    pub max_send_wr: usize,
    /// At least one SEND in so many is signaled.
    pub max_unsignaled_wr: usize,
    /// The size of the queue's buffers.
    pub buffer_size: usize,
    /// Whether the queue can get MRs to send pages through.
    pub has_mrs: bool,
}

/// What the receiver has found in a round of completions.
#[derive(Clone, Copy, Debug)]
pub struct Round {
    /// What the frames said.
    pub heard: Heard,
    /// The receive buffers that have been posted in all.
    pub posted: u64,
    /// The bytes that those have grown by.
    pub grown: usize,
    /// Whether the round came close to using up the initial ones.
    pub was_busy: bool,
    /// Whether a frame waits for memory.
    pub is_blocked: bool,
}

/// What is left to do after a round of completions, once the sender's lock is dropped.
#[derive(Clone, Copy, Debug, Default)]
pub struct AfterRound {
    /// The messages up to this one can be freed.
    pub release: Option<u64>,
    /// A waiting message now has room.
    pub resume: bool,
    /// An acknowledgement is waiting for a reply to carry it, which may never come.
    pub return_soon: bool,
    /// The receive buffers are to shrink.
    pub shrink: bool,
    /// The operations of both ends have paused, and the connection is to be reset for this.
    pub reset: Option<Cause>,
}

impl AfterRound {
    /// Frees and resumes.
    #[inline]
    pub fn carry_out(&self, connection: &impl Connection) {
        if let Some(sequence) = self.release {
            connection.drop_acked(sequence);
        }
        // Whoever is transmitting may have just found no room, and would wait for a timer.
        if self.resume && !connection.send_xmit() && !connection.is_stalled() {
            connection.queue_xmit();
        }
    }
}

/// What is left to do after a tick, once the sender's lock is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterTick {
    /// Nothing.
    Wait,
    /// Ping the peer, so that its answer uses up a receive buffer or acknowledges an operation.
    Ping,
    /// Reset, since the peer is silent.
    Silent,
    /// Reset, since the peer has not after a refusal. That was reported as the cause.
    Refused,
    /// Reset, as [`Sender::request_reset`] has asked.
    Requested,
}

/// How far messages have got, by their sequence numbers.
#[derive(Default)]
struct Progress {
    /// Written to frames in full.
    written: u64,
    /// The same, but not counting the open frame.
    closed: u64,
    /// The last that asked for an acknowledgement.
    asked: u64,
    acknowledged: u64,
    /// The last completed operation whose message was left unsent.
    silent: u64,
    released: u64,
}

/// The receive buffers, as of the last [`Round`].
#[derive(Default)]
struct Receives {
    grown: usize,
    was_busy: bool,
    is_blocked: bool,
    must_shrink: bool,
    /// Whether a frame has come since the last tick.
    has_heard: bool,
}

/// The sending side of one QP. Its methods are called under one lock.
pub struct Sender<Q> {
    queue: Q,
    framing: Framing,
    longest_frame: usize,
    /// That of frames with whole pages, unless those are sent like other bytes.
    layout: Option<Layout>,
    /// The pages that the open frame starts with.
    frame_pages: u32,
    /// Those of the last message.
    last_pages: usize,
    supply: Supply,
    /// Until it has been written.
    greeting: Option<Header>,
    pacer: Pacer,
    acks: Acknowledger,
    credits: Credits,
    /// Whether the next frame must wait for a read.
    fence: bool,
    /// How many requests must have completed for the last ack-only frame to be among them.
    last_ack: u64,
    /// The same for the last signaled frame of messages.
    awaited: u64,
    progress: Progress,
    liveness: Liveness,
    receives: Receives,
    /// Since the QP last needed more than its initial buffers.
    idle: Idle,
    talk: Talk,
}

impl<Q: RdmaQueue> Sender<Q> {
    /// The state before the first frame.
    pub fn new(queue: Q, config: &Config) -> Self {
        let (framing, longest_frame) = config.ours.framing(&config.theirs);
        Self {
            queue,
            framing,
            longest_frame: longest_frame.min(config.buffer_size),
            layout: match framing {
                _ if !config.has_mrs => None,
                Framing::Paged => Some(Layout::Trailer),
                Framing::Single => Some(Layout::Header),
                Framing::Packed => None,
            },
            frame_pages: 0,
            last_pages: 0,
            supply: Supply::default(),
            greeting: framing.packs().then(|| Header::greeting(config.generation)),
            pacer: Pacer::new(config.max_unsignaled_wr, config.max_send_wr),
            acks: Acknowledger::default(),
            credits: Credits::new(config.ours.credit, config.theirs.credit),
            fence: false,
            last_ack: 0,
            awaited: 0,
            progress: Progress::default(),
            liveness: Liveness::default(),
            receives: Receives::default(),
            idle: Idle::default(),
            talk: Talk::new(config.ours.fails_over && config.theirs.fails_over),
        }
    }

    /// The queue, for ending its operations.
    pub fn queue(&mut self) -> &mut Q {
        &mut self.queue
    }

    /// What the queue wants of a worker.
    pub fn supply(&mut self) -> &mut Supply {
        &mut self.supply
    }

    /// The framing that was agreed.
    pub fn framing(&self) -> Framing {
        self.framing
    }

    /// The bytes of buffers that both queues have beyond those that they started with.
    pub fn grown(&self) -> usize {
        self.queue.grown().saturating_add(self.receives.grown)
    }

    #[inline]
    fn step<T>(
        &mut self,
        step: impl FnOnce(&mut Self) -> Result<T, Q::Error>,
    ) -> Result<T, Q::Error> {
        step(self).inspect_err(|_| self.queue.halt())
    }

    /// Starts the operation of the next message, which `accept` takes from `rds.ko`, if there is
    /// room for it.
    pub fn xmit_operation(
        &mut self,
        connection: &impl Connection,
        accept: impl FnOnce() -> Q::Operation,
    ) -> Start<Q::Operation, Q::Error> {
        let has_room = self.step(|this| {
            if this.queue.is_open() {
                this.close(true, false)?;
            }
            match this.queue.can_start() && !this.holds_operations() {
                true => Ok(true),
                false => this.stall(connection).map(|()| false),
            }
        });
        match has_room {
            Ok(true) => {
                let operation = accept();
                self.talk.last_operation = operation.sequence();
                let start = operations::start(&mut self.queue, operation);
                self.order_mr(connection);
                start
            }
            Ok(false) => Start::Pending,
            Err(error) => Start::Failed(error, None),
        }
    }

    /// Catches up with a round of completions.
    #[inline]
    pub fn catch_up(
        &mut self,
        connection: &impl Connection,
        round: &Round,
    ) -> Result<AfterRound, Q::Error> {
        let decision = self.step(|this| this.acknowledge(connection, round))?;
        self.flush()?;
        let resume = connection.is_stalled()
            && self.queue.can_open()
            && self.queue.can_start()
            && self.credits.allow_frame();
        if resume {
            connection.set_stalled(false);
        }
        self.receives.grown = round.grown;
        self.receives.was_busy |= round.was_busy;
        self.receives.has_heard |= round.heard.any;
        self.receives.is_blocked = round.is_blocked;
        let release = self.release();
        Ok(AfterRound {
            release,
            reset: match self.talk.is_due {
                true => self.converse(connection)?,
                false => None,
            },
            resume,
            return_soon: decision == Decision::AfterPause,
            shrink: take(&mut self.receives.must_shrink),
        })
    }

    #[inline]
    fn acknowledge(
        &mut self,
        connection: &impl Connection,
        Round { heard, posted, .. }: &Round,
    ) -> Result<Decision, Q::Error> {
        let completed_before = self.queue.completed();
        self.queue.reclaim();
        if self.queue.oldest().is_some() {
            let silent = operations::advance(&mut self.queue)?;
            self.progress.silent = silent.unwrap_or(self.progress.silent);
        }
        self.progress.acknowledged = heard.acknowledged;
        self.note_life(heard, completed_before);
        self.credits.update(*posted, heard.credit);
        self.acks.delivered(heard.delivered, heard.need);

        let ack_in_flight = self.queue.completed() < self.last_ack;
        let decision = match self.acks.decide(ack_in_flight) {
            _ if self.credits.grant_is_due() && !ack_in_flight => Decision::Now,
            decision => decision,
        };
        match decision {
            Decision::Now => self.send_ack(connection)?,
            Decision::AfterCompletion => connection.count(Counter::AcksDelayed),
            Decision::AfterPause | Decision::No => {}
        }
        Ok(decision)
    }

    #[inline]
    fn note_life(&mut self, heard: &Heard, completed_before: u64) {
        let sign = match self.queue.completed() {
            _ if heard.any => Sign::Frame,
            now if now == completed_before => return,
            now if now == self.last_ack => Sign::AckTaken,
            _ => Sign::Progress,
        };
        self.talk.has_life = true;
        self.liveness.note(sign, self.awaits_ack());
    }

    /// Whether the peer has been asked for an acknowledgement, and has yet to answer.
    #[inline]
    fn awaits_ack(&self) -> bool {
        self.progress.asked > self.progress.acknowledged
    }

    #[inline]
    fn release(&mut self) -> Option<u64> {
        let progress = &mut self.progress;
        let mut done = progress.acknowledged;
        if done >= progress.written {
            done = done.max(progress.silent);
        }
        done = operations::releasable(&self.queue, done);
        (done > progress.released).then(|| {
            progress.released = done;
            done
        })
    }

    fn send_ack(&mut self, connection: &impl Connection) -> Result<(), Q::Error> {
        // What makes room leads back here.
        if !self.write_bare(connection, Header::ack_only())? {
            connection.count(Counter::AcksDelayed);
            return Ok(());
        }
        connection.count(Counter::AcksSent);
        self.close_bare()
    }

    /// Writes an ack-only record. Returns false if there is no room.
    fn write_bare(
        &mut self,
        connection: &impl Connection,
        header: Header,
    ) -> Result<bool, Q::Error> {
        if !self.make_room(0)? {
            return Ok(false);
        }
        let ack = self.acks.take();
        self.write_header(connection, header, ack).map(|()| true)
    }

    /// Ends the frame of such records, as a signaled one.
    fn close_bare(&mut self) -> Result<(), Q::Error> {
        let flags = self.pacer.ack();
        self.close_with(flags)?;
        self.last_ack = self.queue.queued();
        Ok(())
    }

    /// Gives the adapter something to send, unless the last probe or ack is still on its way.
    fn probe(&mut self, connection: &impl Connection) -> Result<(), Q::Error> {
        if self.queue.completed() >= self.last_ack {
            self.step(|this| this.send_ack(connection))?;
        }
        self.flush()
    }

    /// Notes that our adapter has refused a request of the peer's, and so has failed the QP.
    pub fn note_refusal(&mut self) {
        self.liveness.note_refusal();
    }

    /// Whether only a ping would have the peer send a frame. While frames wait for memory the
    /// answer would too, and the peer seem silent.
    pub fn needs_ping(&self, connection: &impl Connection) -> bool {
        !self.awaits_ack() && !self.receives.is_blocked && !connection.has_unsent()
    }

    /// Counts a second of a connection that is up. A silent peer is given up after `timeout` of
    /// them, unless that is 0. Spare buffers go after a calm spell, or if `is_memory_short`.
    pub fn tick(
        &mut self,
        connection: &impl Connection,
        timeout: u32,
        is_memory_short: bool,
    ) -> Result<AfterTick, Q::Error> {
        match self.liveness.tick(timeout) {
            Verdict::Wait => {}
            Verdict::Probe => self.probe(connection)?,
            Verdict::Silent => return Ok(AfterTick::Silent),
            Verdict::Refused => return Ok(AfterTick::Refused),
        }
        match self.tick_request(connection)? {
            AfterTick::Wait => {}
            after => return Ok(after),
        }
        if self.talk.tick() {
            // Its completion resumes what the pause has stalled.
            self.probe(connection)?;
        }
        let (mrs, was_used) = (self.queue.mrs(), self.queue.take_mr_use());
        if self.supply.tick(mrs, was_used, is_memory_short) {
            // Its completion frees the MRs of unsignaled frames, for the next time.
            self.probe(connection)?;
            connection.queue_xmit();
        }
        let has_heard = take(&mut self.receives.has_heard);
        let was_busy = self.queue.take_busy() | take(&mut self.receives.was_busy);
        self.idle.tick(was_busy);
        if self.grown() == 0 || !(self.idle.is_long() || is_memory_short) {
            return Ok(AfterTick::Wait);
        }
        connection.add(Counter::Reclaimed, is_memory_short.into());
        self.queue.shrink();
        if self.queue.grown() != 0 {
            // Its completion frees the buffers of unsignaled frames, for the next time.
            self.probe(connection)?;
        }
        self.receives.must_shrink = self.receives.grown != 0;
        Ok(
            match self.receives.must_shrink && !has_heard && self.needs_ping(connection) {
                true => AfterTick::Ping,
                false => AfterTick::Wait,
            },
        )
    }
}
