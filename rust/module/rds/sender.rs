// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Turning messages and acknowledgements into frames.

use super::{
    counters::{Counter, Counters},
    inbox::News,
    reason::Reason,
    settings, Connection,
};
use kernel::{
    prelude::*,
    sync::atomic::{Relaxed, Release},
};
use proto::rds::{
    ack::{Acknowledger, Decision},
    header::{Header, FLAG_ACK_REQUIRED, FLAG_CONGESTION_MAP, FLAG_RETRANSMITTED, HEADER_SIZE},
    pacing::{Marks, Pacer},
    FRAGMENT_SIZE,
};
use rdma::{
    qp::{SendFlags, SendQueue},
    rds::Outgoing,
};

/// Up to this size, copying a fragment costs less than mapping it.
const COPY_LIMIT: usize = 256;

pub(super) struct Sender {
    queue: SendQueue,
    pacer: Pacer,
    acks: Acknowledger,
    /// How many sends must have completed for the last ack-only frame to be among them.
    last_ack: u64,
}

/// What is left to do after [`Sender::catch_up`].
#[derive(Default)]
pub(super) struct Followup {
    /// A waiting message now has room.
    pub(super) resume: bool,
    /// An acknowledgement is waiting for a reply to carry it, which may never come.
    pub(super) return_soon: bool,
}

fn flags(
    Marks {
        signalled,
        solicited,
    }: Marks,
) -> SendFlags {
    SendFlags {
        signalled,
        solicited,
    }
}

/// The header of each of the message's frames, but for the acknowledgement.
#[inline]
fn header_of(message: &Outgoing<'_>) -> Header {
    let mut header = Header::from_bytes(message.header());
    if message.wants_ack() {
        header.flags |= FLAG_ACK_REQUIRED;
    }
    if message.is_retransmission() {
        header.flags |= FLAG_RETRANSMITTED;
    }
    if let Some(cookie) = message.rdma_cookie() {
        header.set_rdma_destination(cookie);
    }
    header
}

/// Queues as many of the message's frames as the ring has room for.
#[inline]
pub(super) fn transmit(connection: &Connection, message: &mut Outgoing<'_>) -> Result {
    if connection.peer().ring_full.load(Relaxed) {
        connection.transport().counters.count(Counter::SendRingFull);
        return Ok(());
    }
    let header = header_of(message);
    if header.has(FLAG_CONGESTION_MAP) && connection.is_local() {
        // Both ends share the map, and a copy would arrive stale.
        while message.take(usize::MAX).is_some() {}
        connection.local_congestion_changed();
        return Ok(());
    }
    let mut sender = connection.peer().sender.lock();
    let sender = Option::as_mut(&mut sender).ok_or(ENOTCONN)?;
    sender
        .push_frames(connection, header, message)
        .map_err(|error| {
            Reason::Local(error).reset(connection);
            ENOTCONN
        })
}

/// Posts what [`transmit`] has queued.
#[inline]
pub(super) fn flush(connection: &Connection) {
    if connection.peer().ring_full.load(Relaxed) {
        return;
    }
    if let Some(sender) = &mut *connection.peer().sender.lock() {
        if let Err(error) = sender.queue.post() {
            Reason::Local(error).reset(connection);
        }
    }
}

impl Sender {
    pub(super) fn new(queue: SendQueue) -> Self {
        Self {
            pacer: Pacer::new(settings::MAX_UNSIGNALED_WR.get(), queue.capacity()),
            queue,
            acks: Acknowledger::default(),
            last_ack: 0,
        }
    }

    #[inline]
    fn push_frames(
        &mut self,
        connection: &Connection,
        mut header: Header,
        message: &mut Outgoing<'_>,
    ) -> Result {
        let counters = &connection.transport().counters;
        let can_gather = self.queue.can_gather();
        while !message.is_done() {
            let Some(mut slot) = self.queue.next_slot() else {
                counters.count(Counter::SendRingFull);
                connection.peer().ring_full.store(true, Relaxed);
                return self.queue.post();
            };
            counters.add(Counter::AcksPiggybacked, self.acks.is_owed().into());
            header.ack = self.acks.take_for_message().into();
            let (head, body) = slot.bytes().split_first_chunk_mut().ok_or(EINVAL)?;
            *head = header.sealed();

            let size = message.remaining().min(FRAGMENT_SIZE);
            let (mut copied, mut gathered) = (0, None);
            while let Some(span) = message.take(size - copied) {
                if can_gather && size > COPY_LIMIT && span.length() == size {
                    counters.count(Counter::Gathered);
                    gathered = Some(span);
                    break;
                }
                copied += span.copy_to(body.get_mut(copied..).ok_or(EINVAL)?);
            }

            // Before the adapter sees the frame, or its acknowledgement could come first.
            if message.is_done() && !header.has(FLAG_CONGESTION_MAP) {
                connection
                    .peer()
                    .last_sent
                    .store(header.sequence.get(), Release);
            }
            let marks = self.pacer.next(message.is_done());
            slot.push(HEADER_SIZE + copied, gathered, flags(marks))?;
        }
        Ok(())
    }

    /// Catches up with a round of completions.
    #[inline]
    pub(super) fn catch_up(&mut self, connection: &Connection, news: &News) -> Result<Followup> {
        let counters = &connection.transport().counters;
        let completed = self.queue.reclaim();
        self.acks.delivered(news.delivered, news.need);
        let decision = self.acks.decide(completed < self.last_ack);
        match decision {
            Decision::Now => self.send_ack(counters)?,
            Decision::AfterCompletion => counters.count(Counter::AcksDelayed),
            Decision::AfterPause | Decision::No => {}
        }
        let ring_full = &connection.peer().ring_full;
        let resume = ring_full.load(Relaxed) && self.queue.next_slot().is_some();
        if resume {
            ring_full.store(false, Relaxed);
        }
        Ok(Followup {
            resume,
            return_soon: decision == Decision::AfterPause,
        })
    }

    fn send_ack(&mut self, counters: &Counters) -> Result {
        let Some(mut slot) = self.queue.next_slot() else {
            // A full ring holds a signalled send, whose completion leads back here.
            counters.count(Counter::AcksDelayed);
            return Ok(());
        };
        let mut header = Header::ack_only();
        header.ack = self.acks.take().into();
        *slot.bytes().first_chunk_mut().ok_or(EINVAL)? = header.sealed();
        slot.push(HEADER_SIZE, None, flags(self.pacer.ack()))?;
        self.last_ack = self.queue.pushed();
        counters.count(Counter::AcksSent);
        self.queue.post()
    }
}
