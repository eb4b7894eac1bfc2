// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Turning frames into messages and congestion maps.

use super::{
    counters::Counter,
    payload::Payload,
    peer::Name,
    transport::{budgets, Transport},
    Connection,
};
use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Relaxed},
};
use proto::rds::{
    ack::{Need, Requests},
    header::{Header, FLAG_ACK_REQUIRED, FLAG_CONGESTION_MAP},
    reassembly::{Fragment, Reassembler, Violation},
    Framing, CONGESTION_MAP_SIZE, MAX_RECEIVE_SIZE,
};
use rds::Incoming;

/// Why the rest of a frame was not taken.
pub(super) enum Refused {
    /// There is no memory for it yet. The same frame must be offered again.
    ForNow,
    Violation(Violation),
}

/// What the sending side needs to know of the frames taken since it was last told.
pub(super) struct News {
    /// The last of our messages that the peer has.
    pub(super) acknowledged: u64,
    /// The last of the peer's messages that we have.
    pub(super) delivered: u64,
    pub(super) need: Need,
    /// The credits that the peer has granted.
    pub(super) credit: u32,
    /// The receive buffers that have been posted in all.
    pub(super) posted: u64,
    /// Whether there were any such frames.
    pub(super) heard: bool,
}

pub(super) struct Inbox {
    reassembler: Reassembler,
    /// How much of the current frame has been taken.
    offset: usize,
    unfinished: Option<Incoming<Transport>>,
    /// A map takes effect only when it is whole.
    congestion_map: KVBox<[u8; CONGESTION_MAP_SIZE]>,
    acknowledged: u64,
    credit: u32,
    requests: Requests,
    heard: bool,
}

/// The core drops a resent message whose number it has seen, even if that was before the peer
/// started counting again.
#[cold]
fn note_generation(connection: &Connection, generation: u64) {
    let last = connection.peer().their_generation.xchg(generation, Relaxed);
    if last != 0 && last != generation {
        connection.forget_received();
    }
}

impl Inbox {
    pub(super) fn new(framing: Framing) -> Result<Self> {
        Ok(Self {
            reassembler: Reassembler::new(framing),
            offset: 0,
            unfinished: None,
            congestion_map: KVBox::init(pin_init::init_zeroed(), GFP_KERNEL)?,
            acknowledged: 0,
            credit: 0,
            requests: Requests::default(),
            heard: false,
        })
    }

    #[inline]
    pub(super) fn take(&mut self, connection: &Connection, frame: &[u8]) -> Result<(), Refused> {
        let counters = &connection.transport().counters;
        let last_sent = connection.peer().last_sent.load(Acquire);
        loop {
            let bytes = frame.get(self.offset..).unwrap_or_default();
            let record = self.reassembler.inspect(bytes, last_sent);
            let record = record.map_err(Refused::Violation)?;
            self.acknowledged = self.acknowledged.max(record.header.ack.get());
            match &record.fragment {
                None => match self.reassembler.greeting(&record) {
                    Some(generation) => note_generation(connection, generation),
                    None => counters.count(Counter::AcksReceived),
                },
                Some(piece) if record.header.has(FLAG_CONGESTION_MAP) => {
                    self.take_map(connection, piece)
                }
                Some(piece) if piece.total > MAX_RECEIVE_SIZE => {
                    self.skip_message(connection, record.header, piece)
                }
                Some(piece) => self.take_message(connection, record.header, piece)?,
            }
            if record.header.credit != 0 {
                counters.count(Counter::CreditsReceived);
                self.credit = self.credit.saturating_add(record.header.credit.into());
            }
            self.reassembler.advance(&record);
            self.heard = true;
            if record.rest.is_empty() {
                self.offset = 0;
                return Ok(());
            }
            self.offset = frame.len() - record.rest.len();
        }
    }

    fn take_map(&mut self, connection: &Connection, piece: &Fragment<'_>) {
        let place = self.congestion_map.get_mut(piece.offset..);
        if let Some(place) = place.and_then(|place| place.get_mut(..piece.payload.len())) {
            place.copy_from_slice(piece.payload);
        }
        if piece.last {
            let mut whereabouts = connection.peer().whereabouts.lock();
            whereabouts.take_map(connection, &self.congestion_map);
        }
    }

    /// A reset would have the peer resend it for ever, ahead of all the others.
    #[cold]
    fn skip_message(&mut self, connection: &Connection, header: &Header, piece: &Fragment<'_>) {
        if piece.last {
            let transport = connection.transport();
            transport.counters.count(Counter::Oversized);
            transport.warn(format_args!(
                "{}: dropped a message of {} bytes for port {}: the limit is {MAX_RECEIVE_SIZE}",
                Name(connection),
                piece.total,
                header.destination_port.get()
            ));
            self.requests.note(header);
        }
    }

    #[inline]
    fn take_message(
        &mut self,
        connection: &Connection,
        header: &Header,
        piece: &Fragment<'_>,
    ) -> Result<(), Refused> {
        let transport = connection.transport();
        let no_memory = || {
            transport.counters.count(Counter::ReceiveNoMemory);
            Refused::ForNow
        };
        let message = match &mut self.unfinished {
            Some(message) => message,
            _ if !transport.admits_message(connection) => return Err(Refused::ForNow),
            empty => {
                let message =
                    Incoming::new(connection, header.to_bytes(), || Payload::new(piece.total));
                let message = empty.insert(message.map_err(|_| no_memory())?);
                message.payload().charge(budgets(connection));
                message
            }
        };
        let appended = message.payload().append(piece.payload);
        appended.map_err(|_| no_memory())?;

        if let Some(message) = self.unfinished.take_if(|_| piece.last) {
            message.deliver();
            if header.has(FLAG_ACK_REQUIRED) {
                rds::count::ack_required();
            }
            self.requests.note(header);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn take_news(&mut self, posted: u64) -> News {
        News {
            acknowledged: self.acknowledged,
            delivered: self.reassembler.last_sequence(),
            need: self.requests.take(),
            credit: core::mem::take(&mut self.credit),
            posted,
            heard: core::mem::take(&mut self.heard),
        }
    }
}
