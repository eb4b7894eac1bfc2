// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A connection's queue pair, and the two halves that work it.

use super::{
    adapters::Adapter, addresses, operations::SendQueue, receiver::Receiver, route::Route,
    sender::Sender, settings, Connection,
};
use kernel::{
    prelude::*,
    sizes::{SZ_32K, SZ_8K},
    sync::{atomic::Relaxed, Arc},
};
use os::loan::Loan;
use proto::rds::{connect::Terms, credit, Framing, FRAGMENT_SIZE, FRAME_SIZE};
use rdma::{
    cm::{Handshake, Notifier},
    cq::Poller,
    gid::{LocalGid, Place},
    qp::{QueuePair, ReceiveHalf, ReceiveQueue, SendHalf},
    ChunkSize, Growth,
};
use rds::PathInfo;

/// What buffers are cut from, if that much is free in one piece or soon made so.
pub(super) const LARGE_CHUNK: ChunkSize = ChunkSize {
    bytes: SZ_32K,
    tries_hard: false,
};
const SMALL_CHUNK: ChunkSize = ChunkSize {
    bytes: SZ_8K,
    tries_hard: true,
};

/// The receive buffers of a connection that has not been busy: eight large chunks of either kind.
const FIRST_SINGLE_BUFFERS: usize = 56;
const FIRST_PACKED_BUFFERS: usize = 8;

/// One is sent from while the other is filled.
const FEWEST_BUFFERS: usize = 2;

pub(super) struct Link {
    poller: Option<Poller>,
    /// Present until both sides' terms are known.
    halves: Option<(SendHalf, ReceiveHalf)>,
    pair: Arc<QueuePair>,
    pub(super) adapter: Arc<Adapter>,
    pub(super) gid: LocalGid,
    gid_place: Option<Place>,
    /// Also the longest packed frame that is taken.
    chunk: ChunkSize,
}

/// The sysctls count in fragments, and so limit memory alike whatever the size of a buffer.
fn in_chunks(fragments: usize, chunk: ChunkSize) -> usize {
    (fragments / (chunk.bytes / FRAGMENT_SIZE)).max(FEWEST_BUFFERS)
}

impl Link {
    /// Makes a queue pair that is ready for [`Self::start`].
    pub(super) fn new(
        connection: &Connection,
        handshake: &mut Handshake<'_>,
        chunk: ChunkSize,
    ) -> Result<Self> {
        if connection.peer().whereabouts.lock().is_local {
            connection.peer().was_wired.store(true, Relaxed);
        }
        let transport = connection.transport();
        let adapter = transport.adapters.find(handshake.device()?)?;
        let owner = transport.adapters.owner_of(connection.local());
        if owner.is_none_or(|(owner, _)| owner.device() != adapter.device()) {
            transport.has_strays.store(true, Relaxed);
        }
        let receives = settings::MAX_RECV_WR.get();
        let (pair, send, receive) = adapter.create_pair(receives, transport.limits.max_sgl)?;
        handshake.prepare(&pair)?;
        let gid = handshake.local_gid();
        Ok(Self {
            gid_place: gid.place_on(adapter.device()),
            gid,
            poller: None,
            halves: Some((send, receive)),
            pair,
            adapter,
            chunk,
        })
    }

    /// Adds what this link can offer to `plain` terms. Credits count frames, and so rule out
    /// packing.
    pub(super) fn terms(&self, plain: Terms, with_credits: bool, packing: bool) -> Terms {
        let buffers = FIRST_SINGLE_BUFFERS.min(self.pair.cap().max_recv_wr) as u32;
        if with_credits && buffers >= credit::FEWEST_BUFFERS {
            return Terms {
                credit: buffers,
                ..plain
            };
        }
        Terms {
            packed_frame: packing.then_some(self.chunk.bytes),
            ..plain
        }
    }

    /// Posts the receives, so that the peer need not wait for them, and starts both halves.
    ///
    /// `early_data` is told of the first frame, which may overtake the initiator's confirmation.
    /// Without memory in pieces of this link's size, the `next_chunk` is set to a smaller one.
    pub(super) fn start(
        &mut self,
        connection: &Connection,
        ours: &Terms,
        theirs: &Terms,
        early_data: Option<Loan<Notifier>>,
        next_chunk: &mut ChunkSize,
    ) -> Result {
        let (send, receive) = self.halves.take().ok_or(EALREADY)?;
        let (shape, chunk) = (self.pair.cap(), self.chunk);
        let (framing, _) = ours.framing(theirs);
        let (size, initial, most) = match framing {
            Framing::Single => (FRAME_SIZE, FIRST_SINGLE_BUFFERS, shape.max_recv_wr),
            Framing::Packed => (
                chunk.bytes,
                FIRST_PACKED_BUFFERS,
                in_chunks(shape.max_recv_wr, chunk),
            ),
        };
        if framing == Framing::Single {
            connection.peer().their_generation.store(0, Relaxed);
        }
        let is_local = connection.peer().whereabouts.lock().is_local;
        addresses::expect_sender(connection, is_local);
        let mut fall_back = |_: &Error| *next_chunk = SMALL_CHUNK;
        let buffers = Growth {
            initial,
            most,
            chunk,
        };
        let mut receive = ReceiveQueue::new(receive, size, buffers).inspect_err(&mut fall_back)?;
        receive.refill()?;
        let chunks = Growth {
            initial: FEWEST_BUFFERS,
            most: in_chunks(shape.max_send_wr, chunk),
            chunk,
        };
        let sender = Sender::new(
            SendQueue::new(send, chunks).inspect_err(fall_back)?,
            self.adapter.limits,
            ours,
            theirs,
            connection.peer().generation,
        );

        let receiver = Receiver::new(connection.lend(), receive, framing, early_data)?;
        *connection.peer().route.lock() = Some(Route::Wire(sender));
        self.poller = Some(Poller::start(self.pair.completions().clone(), receiver)?);
        Ok(())
    }

    /// Ends the handling of completions.
    pub(super) fn stop(&mut self) {
        self.poller = None;
    }

    /// A GID that has gone and come back is at another index than the one that the QP uses.
    pub(super) fn has_lost_gid(&self) -> bool {
        self.gid.place_on(self.adapter.device()) != self.gid_place
    }

    pub(super) fn pair(&self) -> &QueuePair {
        &self.pair
    }

    pub(super) fn describe(&self, connection: &Connection, handshake: &Handshake<'_>) -> PathInfo {
        let shape = self.pair.cap();
        PathInfo {
            gids: handshake.gids(),
            sl: handshake.service_level(),
            max_send_wr: shape.max_send_wr as u32,
            max_recv_wr: shape.max_recv_wr as u32,
            max_send_sge: shape.max_send_sge as u32,
            ..self.adapter.describe(&connection.transport().limits)
        }
    }
}
