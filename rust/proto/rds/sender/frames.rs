// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Writing messages into frames.
//!
//! A frame of several records stays open for more while an earlier one is in flight. A lone message
//! never waits: only a completion that is sure to come holds a frame back.

use super::Sender;
use crate::rds::connection::{Connection, Message};
use crate::rds::counters::Counter;
use crate::rds::framing::{Framing, FRAGMENT_SIZE};
use crate::rds::header::{Header, FLAG_ACK_REQUIRED, HEADER_SIZE};
use crate::rds::queue::{Gather, Layout, Opened, RdmaQueue, SendFlags};
use core::mem::take;

/// Up to this size, copying costs less than mapping.
const COPY_LIMIT: usize = 256;

/// A packed message is not begun in less room than this.
const SMALLEST_FRAGMENT: usize = 512;

impl<Q: RdmaQueue> Sender<Q> {
    /// Writes as many of the message's records as there is room for.
    #[inline]
    pub fn xmit<M: Message>(
        &mut self,
        connection: &impl Connection,
        message: &mut M,
    ) -> Result<(), Q::Error>
    where
        Q: Gather<M::Span>,
    {
        self.step(|this| this.write_message(connection, message))
    }

    #[inline]
    fn write_message<M: Message>(
        &mut self,
        connection: &impl Connection,
        message: &mut M,
    ) -> Result<(), Q::Error>
    where
        Q: Gather<M::Span>,
    {
        let (mut header, is_map) = (message.wire_header(), message.is_congestion_map());
        if self.queue.is_feeding() {
            return self.stall(connection);
        }
        self.fence |= message.is_fresh() && message.rdma_op().is_some_and(|op| op.is_fenced);

        self.last_pages = message.remaining() / FRAGMENT_SIZE;

        while !message.is_done() {
            let pages = match self.make_page_room(connection, message)? {
                Opened::Yes => message
                    .whole_pages()
                    .min(self.queue.page_room().unwrap_or(0)),
                Opened::NoMr if self.make_room(message.remaining())? => 0,
                Opened::NoMr | Opened::Later => return self.stall(connection),
            };
            if self.framing == Framing::Paged {
                header.pages = pages as u8;
            }
            connection.add(Counter::AcksPiggybacked, self.acks.is_owed().into());
            let ack = self.acks.take_for_message();
            self.write_header(connection, header, ack)?;
            match pages {
                0 => self.write_payload(connection, message)?,
                _ => self.attach_pages(connection, message, pages)?,
            }

            // Before the adapter sees the frame, or its acknowledgement could come first.
            if message.is_done() && !is_map {
                self.progress.written = header.sequence.get();
                if header.has(FLAG_ACK_REQUIRED) {
                    self.progress.asked = self.progress.written;
                }
                connection.set_last_sent(self.progress.written);
            }
            match self.framing {
                Framing::Single => self.close(message.is_done(), false)?,
                // A record that is cut short ends its frame.
                _ if pages == 0 && !message.is_done() => self.close(false, true)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Sees to an open frame that takes a header and a page, if the message can go on with one.
    #[inline]
    fn make_page_room(
        &mut self,
        connection: &impl Connection,
        message: &impl Message,
    ) -> Result<Opened, Q::Error> {
        let layout = self
            .layout
            .filter(|_| message.whole_pages() != 0 && self.greeting.is_none());
        let Some(layout) = layout else {
            return Ok(Opened::NoMr);
        };
        if self.queue.page_room().is_some_and(|room| room != 0) && self.queue.room() >= HEADER_SIZE
        {
            return Ok(Opened::Yes);
        }
        if self.queue.is_open() {
            self.close(message.is_fresh(), false)?;
        }
        if !self.credits.allow_frame() {
            return Ok(Opened::Later);
        }
        let pages = match layout {
            Layout::Header if self.credits.are_used() => 1,
            Layout::Header => self.pacer.room().min(message.whole_pages()),
            Layout::Trailer => (self.longest_frame / FRAGMENT_SIZE).saturating_sub(1),
        };
        let opened = self.queue.open_paged(layout, pages)?;
        if opened != Opened::Yes {
            self.order_mr(connection);
        }
        Ok(opened)
    }

    /// Has a worker add an MR, if the queue has been short of one.
    #[inline]
    pub(super) fn order_mr(&mut self, connection: &impl Connection) {
        if self.queue.take_mr_shortage() && self.supply.note_shortage() {
            connection.queue_xmit();
        }
    }

    #[inline]
    fn attach_pages<M: Message>(
        &mut self,
        connection: &impl Connection,
        message: &mut M,
        pages: usize,
    ) -> Result<(), Q::Error>
    where
        Q: Gather<M::Span>,
    {
        self.queue.attach_pages(message.take_pages(pages))?;
        connection.add(Counter::Gathered, pages);
        match self.framing {
            Framing::Paged => self.frame_pages = self.frame_pages.saturating_add(pages as u32),
            _ => {
                self.pacer.pass(pages.saturating_sub(1));
                // The pages of a message like this one then need not be divided.
                if message.is_done() {
                    self.pacer.keep_room(self.last_pages);
                }
            }
        }
        Ok(())
    }

    /// Sees to an open frame for a record with up to `payload` bytes. Returns false if that must
    /// wait.
    #[inline(always)]
    pub(super) fn make_room(&mut self, payload: usize) -> Result<bool, Q::Error> {
        if self.queue.room() >= HEADER_SIZE.saturating_add(payload.min(SMALLEST_FRAGMENT)) {
            return Ok(true);
        }
        if self.queue.is_open() {
            self.close(true, true)?;
        }
        let least = self.longest_frame.min(HEADER_SIZE.saturating_add(payload));
        let most = match self.framing.packs() {
            false => least,
            true => self.longest_frame,
        };
        if !(self.credits.allow_frame() && self.queue.open(least, most)?) {
            return Ok(false);
        }
        // The first frame has all of its length to fill, and so room for both.
        if let Some(greeting) = self.greeting.take() {
            self.write(greeting)?;
        }
        Ok(true)
    }

    #[inline(always)]
    pub(super) fn write_header(
        &mut self,
        connection: &impl Connection,
        mut header: Header,
        ack: u64,
    ) -> Result<(), Q::Error> {
        (header.ack, header.credit) = (ack.into(), self.credits.spend());
        connection.add(Counter::CreditsGranted, (header.credit != 0).into());
        self.write(header)
    }

    #[inline(always)]
    fn write(&mut self, header: Header) -> Result<(), Q::Error> {
        if let Some(place) = self.queue.append(HEADER_SIZE)?.first_chunk_mut() {
            *place = header.sealed();
        }
        Ok(())
    }

    #[inline]
    fn write_payload<M: Message>(
        &mut self,
        connection: &impl Connection,
        message: &mut M,
    ) -> Result<(), Q::Error>
    where
        Q: Gather<M::Span>,
    {
        while let Some((span, length)) = message.take(self.queue.room()) {
            // A single frame cannot end early for want of SGEs.
            let may_end = self.framing.packs() || length == self.queue.room();
            if length > COPY_LIMIT && may_end && self.queue.can_attach() {
                connection.count(Counter::Gathered);
                self.queue.attach(span)?;
            } else {
                self.queue.copy(span)?;
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn close(&mut self, ends_message: bool, signaled: bool) -> Result<(), Q::Error> {
        let mut flags = self.pacer.next(ends_message);
        flags.signaled |= signaled;
        if self.close_with(flags)? {
            self.awaited = self.queue.queued();
        }
        Ok(())
    }

    #[inline]
    pub(super) fn close_with(&mut self, flags: SendFlags) -> Result<bool, Q::Error> {
        self.progress.closed = self.progress.written;
        let is_last_credit = !self.credits.allow_frame();
        self.queue.close(SendFlags {
            // No probe can follow it to show whether the path works.
            signaled: flags.signaled || is_last_credit,
            // Only a peer that is awake grants more.
            solicited: flags.solicited || is_last_credit,
            fenced: take(&mut self.fence),
            immediate: take(&mut self.frame_pages),
        })
    }

    /// Leaves it to a completion, or to a grant, to resume sending.
    #[cold]
    pub(super) fn stall(&mut self, connection: &impl Connection) -> Result<(), Q::Error> {
        connection.count(match self.credits.allow_frame() {
            true => Counter::SendRingFull,
            false => Counter::Throttled,
        });
        connection.set_stalled(true);
        self.queue.post()
    }

    /// Posts what has been written, but for an open frame that is worth holding back.
    #[inline(always)]
    pub fn flush(&mut self) -> Result<(), Q::Error> {
        self.step(|this| {
            if this.queue.is_open() {
                let follows_another = this.progress.acknowledged < this.progress.closed;
                // There is no use in waiting for a message like the last, if it would not fit.
                let is_full = this
                    .queue
                    .page_room()
                    .is_some_and(|room| room < this.last_pages);
                let is_awaited = this.awaited > this.queue.completed();
                if !follows_another || !is_awaited || is_full || this.queue.delays_others() {
                    this.close(true, follows_another)?;
                }
            }
            this.queue.post()
        })
    }
}
