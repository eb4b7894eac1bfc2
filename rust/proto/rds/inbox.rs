// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Turning frames into messages and congestion maps.

use super::ack::{Need, Requests};
use super::connection::{Connection, Delivery, Source};
use super::counters::Counter;
use super::framing::{Framing, CONGESTION_MAP_SIZE, MAX_RECEIVE_SIZE};
use super::header::{Header, FLAG_CONGESTION_MAP};
use super::reassembly::{Fragment, Reassembler, Record, Violation};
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

/// The messages that arrive on one QP. `I` is an unfinished one, and `M` room for a congestion map.
pub struct Inbox<I, M> {
    reassembler: Reassembler,
    /// Whether the peer is this host, until the first record.
    unidentified: Option<bool>,
    /// How much of the current frame has been taken.
    offset: usize,
    unfinished: Option<I>,
    /// A map takes effect only when it is whole.
    map: M,
    acknowledged: u64,
    credit: u32,
    requests: Requests,
    has_heard: bool,
}

impl<I, M: DerefMut<Target = [u8; CONGESTION_MAP_SIZE]>> Inbox<I, M> {
    /// `is_local` is whether the QP leads to this host.
    pub fn new(framing: Framing, is_local: bool, map: M) -> Self {
        Self {
            reassembler: Reassembler::new(framing),
            unidentified: Some(is_local),
            offset: 0,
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
    pub fn take(
        &mut self,
        connection: &(impl Connection + Delivery<Incoming = I>),
        frame: &[u8],
    ) -> Result<bool, Violation> {
        let last_sent = connection.last_sent();
        loop {
            let bytes = frame.get(self.offset..).unwrap_or_default();
            let record = self.reassembler.inspect(bytes, last_sent)?;
            let header = record.header;
            self.acknowledged = self.acknowledged.max(header.ack.get());
            let is_greeting = self.unidentified.is_some() && self.identify(connection, &record);
            match &record.fragment {
                None if is_greeting => {}
                None => connection.count(Counter::AcksReceived),
                Some(piece) if header.has(FLAG_CONGESTION_MAP) => self.take_map(connection, piece),
                Some(piece) if piece.total > MAX_RECEIVE_SIZE => {
                    self.skip_message(connection, header, piece)
                }
                Some(piece) if self.take_message(connection, header, piece) => {}
                Some(_) => return Ok(false),
            }
            if header.credit != 0 {
                connection.count(Counter::CreditsReceived);
                self.credit = self.credit.saturating_add(header.credit.into());
            }
            self.reassembler.advance(&record);
            self.has_heard = true;
            if record.rest.is_empty() {
                self.offset = 0;
                return Ok(true);
            }
            self.offset = frame.len().saturating_sub(record.rest.len());
        }
    }

    /// Returns whether the first `record` is a greeting.
    #[cold]
    fn identify(&mut self, connection: &impl Delivery, record: &Record<'_>) -> bool {
        let generation = self.reassembler.greeting(record);
        connection.identify(match self.unidentified.take() {
            Some(true) => Source::Local,
            _ => generation.map_or(Source::Unknown, Source::Generation),
        });
        generation.is_some()
    }

    fn take_map(&mut self, connection: &impl Delivery, piece: &Fragment<'_>) {
        let place = self.map.get_mut(piece.offset..);
        if let Some(place) = place.and_then(|place| place.get_mut(..piece.payload.len())) {
            place.copy_from_slice(piece.payload);
        }
        if piece.last {
            connection.set_congestion(&self.map);
        }
    }

    /// A reset would have the peer resend it for ever, ahead of all the others.
    #[cold]
    fn skip_message(
        &mut self,
        connection: &(impl Connection + Delivery),
        header: &Header,
        piece: &Fragment<'_>,
    ) {
        if piece.last {
            connection.count(Counter::Oversized);
            connection.report_oversized(header);
            self.requests.note(header);
        }
    }

    #[inline]
    fn take_message(
        &mut self,
        connection: &impl Delivery<Incoming = I>,
        header: &Header,
        piece: &Fragment<'_>,
    ) -> bool {
        let message = match &mut self.unfinished {
            Some(message) => message,
            empty => match connection.begin(header, piece.total) {
                Some(message) => empty.insert(message),
                None => return false,
            },
        };
        if !connection.append(message, piece.payload) {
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
