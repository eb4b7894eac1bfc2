// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Turning frames into messages and congestion maps.

use super::{
    counters::Counter,
    payload::{Payload, Shortage},
    settings,
    transport::Transport,
    Connection,
};
use kernel::{prelude::*, sync::atomic::Acquire};
use proto::rds::{
    ack::{Need, Requests},
    header::{Header, FLAG_ACK_REQUIRED, FLAG_CONGESTION_MAP},
    reassembly::{Fragment, Reassembler, Violation},
    CONGESTION_MAP_SIZE,
};
use rdma::rds::Arrival;

/// Why a frame was not taken. It has had no effect, but for its acknowledgement.
pub(super) enum Refused {
    /// There is no memory for it yet.
    ForNow,
    Violation(Violation),
}

/// What the sending side needs to know of the frames taken since it was last told.
pub(super) struct News {
    /// The last of our messages that the peer has, if that has changed.
    pub(super) acknowledged: Option<u64>,
    /// The last of the peer's messages that we have.
    pub(super) delivered: u64,
    pub(super) need: Need,
}

pub(super) struct Inbox {
    reassembler: Reassembler,
    unfinished: Option<Arrival<Transport>>,
    /// A map takes effect only when it is whole.
    congestion_map: KBox<[u8; CONGESTION_MAP_SIZE]>,
    acknowledged: u64,
    acknowledged_when_told: u64,
    requests: Requests,
}

impl Inbox {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            reassembler: Reassembler::default(),
            unfinished: None,
            congestion_map: KBox::init(pin_init::init_zeroed(), GFP_KERNEL)?,
            acknowledged: 0,
            acknowledged_when_told: 0,
            requests: Requests::default(),
        })
    }

    #[inline]
    pub(super) fn take(&mut self, connection: &Connection, bytes: &[u8]) -> Result<(), Refused> {
        let counters = &connection.transport().counters;
        let last_sent = connection.peer().last_sent.load(Acquire);
        let frame = self
            .reassembler
            .inspect(bytes, last_sent)
            .map_err(Refused::Violation)?;
        self.acknowledged = self.acknowledged.max(frame.header.ack.get());
        match &frame.fragment {
            None => counters.count(Counter::AcksReceived),
            Some(piece) if frame.header.has(FLAG_CONGESTION_MAP) => {
                self.take_map(connection, piece)
            }
            Some(piece) => {
                self.take_message(connection, frame.header, piece)
                    .map_err(|shortage| {
                        counters.count(match shortage {
                            Shortage::Limit => Counter::ReceiveLimit,
                            Shortage::Memory => Counter::ReceiveNoMemory,
                        });
                        Refused::ForNow
                    })?
            }
        }
        self.reassembler.advance(&frame);
        Ok(())
    }

    fn take_map(&mut self, connection: &Connection, piece: &Fragment<'_>) {
        let place = self.congestion_map.get_mut(piece.offset..);
        if let Some(place) = place.and_then(|place| place.get_mut(..piece.payload.len())) {
            place.copy_from_slice(piece.payload);
        }
        // A local peer's map is the live one, which its sockets change.
        if piece.last && !connection.is_local() {
            connection.set_remote_congestion(&self.congestion_map);
        }
    }

    #[inline]
    fn take_message(
        &mut self,
        connection: &Connection,
        header: &Header,
        piece: &Fragment<'_>,
    ) -> Result<(), Shortage> {
        let message = match &mut self.unfinished {
            Some(message) => message,
            empty => {
                let message = Arrival::new(connection, header.to_bytes(), Payload::new());
                empty.insert(message.map_err(|_| Shortage::Memory)?)
            }
        };
        let budget = &connection.transport().budget;
        message
            .payload()
            .append(piece, budget, settings::receive_memory())?;

        if let Some(message) = self.unfinished.take_if(|_| piece.last) {
            message.deliver();
            if header.has(FLAG_ACK_REQUIRED) {
                rdma::rds::count::ack_required();
            }
            self.requests.note(header);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn take_news(&mut self) -> News {
        let told = core::mem::replace(&mut self.acknowledged_when_told, self.acknowledged);
        News {
            acknowledged: (self.acknowledged != told).then_some(self.acknowledged),
            delivered: self.reassembler.last_sequence(),
            need: self.requests.take(),
        }
    }
}
