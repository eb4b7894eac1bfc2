// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Turning messages and acknowledgements into frames.
//!
//! With packed framing a frame stays open for more messages while an earlier one is in flight. A
//! lone message never waits: only a completion that is sure to come holds a frame back.

use super::{
    counters::{Counter, Counters},
    inbox::News,
    operations::{self, SendQueue, Started},
    route::{header_of, Followup},
    settings, Connection,
};
use kernel::{
    prelude::*,
    sync::atomic::{Relaxed, Release},
};
use proto::rds::{
    ack::{Acknowledger, Decision},
    connect::Terms,
    credit::Credits,
    header::{Header, FLAG_ACK_REQUIRED, HEADER_SIZE},
    idle::Idle,
    liveness::{Liveness, Sign},
    pacing::{Marks, Pacer},
    Framing,
};
use rdma::{device::Limits, qp::SendFlags};
use rds::{Offered, Outgoing};

/// Up to this size, copying costs less than mapping.
const COPY_LIMIT: usize = 256;

/// A packed message is not begun in less room than this.
const SMALLEST_FRAGMENT: usize = 512;

pub(super) struct Sender {
    pub(super) queue: SendQueue,
    adapter: Limits,
    pub(super) framing: Framing,
    longest_frame: usize,
    /// Until it has been written.
    greeting: Option<Header>,
    pacer: Pacer,
    acks: Acknowledger,
    credits: Credits,
    /// Whether the next frame must wait for a read.
    fence: bool,
    /// How many turns must have completed for the last ack-only frame to be among them.
    last_ack: u64,
    /// The same for the last signalled frame of messages.
    awaited: u64,
    progress: Progress,
    pub(super) liveness: Liveness,
    /// Since the link last needed more than its initial buffers.
    pub(super) idle: Idle,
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
    unannounced: u64,
    released: u64,
}

impl Sender {
    pub(super) fn new(
        queue: SendQueue,
        adapter: Limits,
        ours: &Terms,
        theirs: &Terms,
        generation: u64,
    ) -> Self {
        let (framing, longest_frame) = ours.framing(theirs);
        Self {
            pacer: Pacer::new(settings::MAX_UNSIGNALED_WR.get(), queue.capacity()),
            longest_frame: longest_frame.min(queue.longest_frame()),
            queue,
            adapter,
            framing,
            greeting: (framing == Framing::Packed).then(|| Header::greeting(generation)),
            acks: Acknowledger::default(),
            credits: Credits::new(ours.credit, theirs.credit),
            fence: false,
            last_ack: 0,
            awaited: 0,
            progress: Progress::default(),
            liveness: Liveness::default(),
            idle: Idle::default(),
        }
    }

    /// Writes as many of the message's records as there is room for.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        connection: &Connection,
        message: &mut Outgoing<'_>,
    ) -> Result {
        let counters = &connection.transport().counters;
        let header = header_of(message);
        let is_map = message.is_congestion_map();
        if is_map && connection.peer().whereabouts.lock().is_local {
            // Both ends share the map, and a copy would arrive stale.
            message.finish();
            connection.local_congestion_changed(u64::MAX);
            return Ok(());
        }
        if self.queue.is_feeding() {
            return self.stall(connection);
        }
        self.fence |= message.is_fresh() && message.announcement().is_some_and(|op| op.is_fenced);

        while !message.is_done() {
            if !self.make_room(message.remaining())? {
                return self.stall(connection);
            }
            counters.add(Counter::AcksPiggybacked, self.acks.is_owed().into());
            let ack = self.acks.take_for_message();
            self.write_header(header, ack, counters)?;
            self.write_payload(message, counters)?;

            // Before the adapter sees the frame, or its acknowledgement could come first.
            if message.is_done() && !is_map {
                self.progress.written = header.sequence.get();
                if header.has(FLAG_ACK_REQUIRED) {
                    self.progress.asked = self.progress.written;
                }
                let last_sent = &connection.peer().last_sent;
                last_sent.store(self.progress.written, Release);
            }
            match self.framing {
                Framing::Single => self.close(message.is_done(), false)?,
                Framing::Packed if !message.is_done() => self.close(false, true)?,
                Framing::Packed => {}
            }
        }
        Ok(())
    }

    /// Sees to an open frame for a record with up to `payload` bytes. Returns false if that must
    /// wait.
    #[inline]
    fn make_room(&mut self, payload: usize) -> Result<bool> {
        if self.queue.room() >= HEADER_SIZE + payload.min(SMALLEST_FRAGMENT) {
            return Ok(true);
        }
        if self.queue.is_open() {
            self.close(true, true)?;
        }
        let least = self.longest_frame.min(HEADER_SIZE + payload);
        let most = match self.framing {
            Framing::Single => least,
            Framing::Packed => self.longest_frame,
        };
        if !(self.credits.allow_frame() && self.queue.open(least, most)) {
            return Ok(false);
        }
        // The first frame has all of its length to fill, and so room for both.
        if let Some(greeting) = self.greeting.take() {
            self.write(greeting)?;
        }
        Ok(true)
    }

    #[inline]
    fn write_header(&mut self, mut header: Header, ack: u64, counters: &Counters) -> Result {
        (header.ack, header.credit) = (ack.into(), self.credits.spend());
        counters.add(Counter::CreditsGranted, (header.credit != 0).into());
        self.write(header)
    }

    #[inline]
    fn write(&mut self, header: Header) -> Result {
        *self
            .queue
            .append(HEADER_SIZE)?
            .first_chunk_mut()
            .ok_or(EINVAL)? = header.sealed();
        Ok(())
    }

    #[inline]
    fn write_payload(&mut self, message: &mut Outgoing<'_>, counters: &Counters) -> Result {
        while let Some(span) = message.take(self.queue.room()) {
            // A single frame cannot end early for want of entries.
            let may_end = self.framing == Framing::Packed || span.length() == self.queue.room();
            if span.length() > COPY_LIMIT && may_end && self.queue.can_attach() {
                counters.count(Counter::Gathered);
                self.queue.attach(span)?;
            } else {
                span.copy_to(self.queue.append(span.length())?);
            }
        }
        Ok(())
    }

    #[inline]
    fn close(&mut self, ends_message: bool, signalled: bool) -> Result {
        let mut marks = self.pacer.next(ends_message);
        marks.signalled |= signalled;
        self.close_with(marks)?;
        if self.queue.last_is_signaled() {
            self.awaited = self.queue.pushed();
        }
        Ok(())
    }

    #[inline]
    fn close_with(&mut self, marks: Marks) -> Result {
        self.progress.closed = self.progress.written;
        self.queue.close(SendFlags {
            signaled: marks.signalled,
            // Only a peer that is awake grants more.
            solicited: marks.solicited || !self.credits.allow_frame(),
            // A sender that waits for a completion must not leave the receiver asleep.
            solicited_if_signaled: true,
            fenced: core::mem::take(&mut self.fence),
        })
    }

    /// Leaves it to a completion, or to a grant, to resume sending.
    #[cold]
    fn stall(&mut self, connection: &Connection) -> Result {
        connection
            .transport()
            .counters
            .count(match self.credits.allow_frame() {
                true => Counter::SendRingFull,
                false => Counter::Throttled,
            });
        connection.peer().stalled.store(true, Relaxed);
        self.queue.post()
    }

    pub(super) fn operate(&mut self, connection: &Connection, offered: Offered<'_>) -> Started {
        let mut prepare = || {
            if self.queue.is_open() {
                self.close(true, false)?;
            }
            if !self.queue.can_start() {
                return self.stall(connection).map(|()| false);
            }
            Ok(true)
        };
        if !prepare().map_err(|error| (error, None))? {
            return Ok(None);
        }
        operations::start(connection, &mut self.queue, &self.adapter, offered.accept())
    }

    /// Posts what has been written, but for an open frame that is worth holding back.
    #[inline]
    pub(super) fn flush(&mut self) -> Result {
        if self.queue.is_open() {
            let follows_another = self.progress.acknowledged < self.progress.closed;
            if !follows_another || self.awaited <= self.queue.completed() {
                self.close(true, follows_another)?;
            }
        }
        self.queue.post()
    }

    /// Catches up with a round of completions.
    #[inline]
    pub(super) fn catch_up(&mut self, connection: &Connection, news: &News) -> Result<Followup> {
        let counters = &connection.transport().counters;
        let completed_before = self.queue.completed();
        self.queue.reclaim();
        if let Some(sequence) = operations::advance(connection, &mut self.queue)? {
            self.progress.unannounced = sequence;
        }
        self.progress.acknowledged = news.acknowledged;
        self.note_life(news, completed_before);
        self.credits.update(news.posted, news.credit);
        self.acks.delivered(news.delivered, news.need);

        let ack_in_flight = self.queue.completed() < self.last_ack;
        let decision = match self.acks.decide(ack_in_flight) {
            _ if self.credits.grant_is_due() && !ack_in_flight => Decision::Now,
            decision => decision,
        };
        match decision {
            Decision::Now => self.send_ack(counters)?,
            Decision::AfterCompletion => counters.count(Counter::AcksDelayed),
            Decision::AfterPause | Decision::No => {}
        }
        self.flush()?;

        let stalled = &connection.peer().stalled;
        let resume = stalled.load(Relaxed)
            && self.queue.can_open()
            && self.queue.can_start()
            && self.credits.allow_frame();
        if resume {
            stalled.store(false, Relaxed);
        }
        Ok(Followup {
            release: self.release(),
            resume,
            return_soon: decision == Decision::AfterPause,
        })
    }

    #[inline]
    fn note_life(&mut self, news: &News, completed_before: u64) {
        let sign = match self.queue.completed() {
            _ if news.heard => Sign::Frame,
            now if now == completed_before => return,
            now if now == self.last_ack => Sign::AckTaken,
            _ => Sign::Progress,
        };
        self.liveness.note(sign, self.awaits_ack());
    }

    /// Whether the peer has been asked for an acknowledgement, and has yet to answer.
    #[inline]
    pub(super) fn awaits_ack(&self) -> bool {
        self.progress.asked > self.progress.acknowledged
    }

    /// Gives the adapter something to send, unless the last probe or ack is still on its way.
    pub(super) fn probe(&mut self, counters: &Counters) -> Result {
        if self.queue.completed() >= self.last_ack {
            self.send_ack(counters)?;
        }
        self.flush()
    }

    #[inline]
    fn release(&mut self) -> Option<u64> {
        let progress = &mut self.progress;
        let mut done = progress.acknowledged;
        if done >= progress.written {
            done = done.max(progress.unannounced);
        }
        done = operations::releasable(&self.queue, done);
        (done > progress.released).then(|| {
            progress.released = done;
            done
        })
    }

    fn send_ack(&mut self, counters: &Counters) -> Result {
        if !self.make_room(0)? {
            // What makes room leads back here.
            counters.count(Counter::AcksDelayed);
            return Ok(());
        }
        let ack = self.acks.take();
        self.write_header(Header::ack_only(), ack, counters)?;
        let marks = self.pacer.ack();
        self.close_with(marks)?;
        self.last_ack = self.queue.pushed();
        counters.count(Counter::AcksSent);
        Ok(())
    }
}
