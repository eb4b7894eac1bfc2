// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Turning frames into messages and congestion maps.

use super::ack::{Need, Requests};
use super::connection::{Connection, Delivery, Source};
use super::counters::Counter;
use super::framing::{Frame, Framing, CONGESTION_MAP_SIZE, MAX_RECEIVE_SIZE};
use super::header::{Header, FLAG_CONGESTION_MAP};
use super::note::Note;
use super::reassembly::{Fragment, Reassembler, Unread, Violation};
use core::{mem::take, ops::DerefMut};

/// What the frames of a round of completions said.
#[derive(Clone, Copy, Debug)]
pub struct Heard {
    /// Whether there were any.
    pub any: bool,
    /// The last of our messages that the peer has.
    pub acknowledged: u64,
    /// The last of the peer's messages that we have.
    pub delivered: u64,
    /// How much it needs to know that.
    pub need: Need,
    /// The credits that it has granted.
    pub credit: u32,
}

/// The last `length` of `bytes`.
fn tail(bytes: &[u8], length: usize) -> &[u8] {
    let start = bytes.len().saturating_sub(length);
    bytes.get(start..).unwrap_or_default()
}

/// The messages that arrive on one QP. `I` is an unfinished one, and `M` room for a congestion map.
pub struct Inbox<I, M> {
    reassembler: Reassembler,
    /// Whether the peer is this host, until the first record.
    unidentified: Option<bool>,
    /// How much is left of the pages and of the records of a frame that has been taken in part.
    left: Option<(usize, usize)>,
    unfinished: Option<I>,
    /// A map takes effect only when it is whole. Most connections never get one in pieces.
    map: Option<M>,
    acknowledged: u64,
    credit: u32,
    requests: Requests,
    has_heard: bool,
}

impl<I, M: DerefMut<Target = [u8; CONGESTION_MAP_SIZE]>> Inbox<I, M> {
    /// `is_local` is whether the QP leads to this host. `map` spares a later allocation.
    pub fn new(framing: Framing, is_local: bool, map: Option<M>) -> Self {
        Self {
            reassembler: Reassembler::new(framing),
            unidentified: Some(is_local),
            left: None,
            unfinished: None,
            map,
            acknowledged: 0,
            credit: 0,
            requests: Requests::default(),
            has_heard: false,
        }
    }

    /// Takes the records of `frame`. Returns false if there is no memory for one yet, and the same
    /// frame must be offered again.
    #[inline]
    pub fn take<C: Connection + Delivery<Incoming = I, Map = M>>(
        &mut self,
        connection: &C,
        frame: Frame<'_, C::Lender>,
    ) -> Result<bool, Violation> {
        let last_sent = connection.last_sent();
        let mut unread = self.reassembler.split(frame.bytes, frame.immediate)?;
        if let Some((pages, records)) = self.left.take() {
            unread = Unread {
                pages: tail(unread.pages, pages),
                records: tail(unread.records, records),
            };
        }
        loop {
            let record = self.reassembler.inspect(unread, last_sent)?;
            let header = record.header;
            self.acknowledged = self.acknowledged.max(header.ack.get());
            let is_greeting = self.unidentified.is_some()
                && self.identify(connection, self.reassembler.greeting(&record));
            let is_map = header.has(FLAG_CONGESTION_MAP);
            match record.fragment {
                None if is_greeting => {}
                None => match Note::of(header) {
                    Some(note) => connection.hear(note),
                    None => connection.count(Counter::AcksReceived),
                },
                Some(piece) if is_map && self.take_map(connection, piece) => {}
                Some(piece) if piece.total > MAX_RECEIVE_SIZE => {
                    self.skip_message(connection, header, piece)
                }
                Some(piece)
                    if !is_map && self.take_message(connection, header, piece, frame.lender) => {}
                Some(_) => {
                    self.left = Some((unread.pages.len(), unread.records.len()));
                    return Ok(false);
                }
            }
            if header.credit != 0 {
                connection.count(Counter::CreditsReceived);
                self.credit = self.credit.saturating_add(header.credit.into());
            }
            self.reassembler.advance(&record);
            self.has_heard = true;
            unread = record.rest;
            if unread.records.is_empty() {
                return Ok(true);
            }
        }
    }

    /// Takes the `generation` of the first record. Returns whether there is one, in a greeting.
    #[cold]
    fn identify(&mut self, connection: &impl Delivery, generation: Option<u64>) -> bool {
        connection.identify(match self.unidentified.take() {
            Some(true) => Source::Local,
            _ => generation.map_or(Source::Unknown, Source::Generation),
        });
        generation.is_some()
    }

    /// Returns false if there is no memory for it yet.
    fn take_map(&mut self, connection: &impl Delivery<Map = M>, piece: Fragment<'_>) -> bool {
        if let Ok(whole) = piece.payload.try_into() {
            connection.set_congestion(whole);
            return true;
        }
        self.map = self.map.take().or_else(|| connection.new_map());
        let Some(map) = &mut self.map else {
            return false;
        };
        let place = map.get_mut(piece.offset..);
        if let Some(place) = place.and_then(|place| place.get_mut(..piece.payload.len())) {
            place.copy_from_slice(piece.payload);
        }
        if piece.last {
            connection.set_congestion(map);
        }
        true
    }

    /// A reset would have the peer resend it for ever, ahead of all the others.
    #[cold]
    fn skip_message(
        &mut self,
        connection: &(impl Connection + Delivery),
        header: &Header,
        piece: Fragment<'_>,
    ) {
        if piece.last {
            connection.count(Counter::Oversized);
            connection.report_oversized(header);
            self.requests.note(header);
        }
    }

    #[inline(always)]
    fn take_message<C: Delivery<Incoming = I>>(
        &mut self,
        connection: &C,
        header: &Header,
        piece: Fragment<'_>,
        lender: &mut C::Lender,
    ) -> bool {
        let message = match &mut self.unfinished {
            Some(message) => message,
            empty => match connection.begin(header, piece.total) {
                Some(message) => empty.insert(message),
                None => return false,
            },
        };
        if !connection.append(message, piece.payload, lender) {
            return false;
        }
        if let Some(message) = self.unfinished.take_if(|_| piece.last) {
            connection.deliver(message, header);
            self.requests.note(header);
        }
        true
    }

    /// What the frames have said since the last call.
    #[inline]
    pub fn take_heard(&mut self) -> Heard {
        Heard {
            any: take(&mut self.has_heard),
            acknowledged: self.acknowledged,
            delivered: self.reassembler.last_sequence(),
            need: self.requests.take(),
            credit: take(&mut self.credit),
        }
    }
}
