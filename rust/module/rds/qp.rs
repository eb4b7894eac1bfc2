// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The queue pair of one attempt at connecting.

use super::{
    adapters::Adapter,
    counters::Counters,
    parameters::Limits,
    queues::{Rq, Sq},
    settings,
};
use kernel::{prelude::*, sync::Arc};
use proto::rds::{
    sizing::{Buffers, Chunk},
    Framing,
};
use rdma::{
    cm::Handshake,
    cq::Poller,
    gid::{LocalGid, Place},
    qp::{QueuePair, ReceiveHalf, ReceiveQueue, SendHalf, SendQueue},
    ChunkSize, Growth,
};
use rds::PathInfo;

pub(super) struct Qp {
    /// Present from when the queues have started until the shutdown.
    pub(super) poller: Option<Poller>,
    /// Present until both sides' terms are known.
    halves: Option<(SendHalf, ReceiveHalf)>,
    pub(super) pair: Arc<QueuePair>,
    pub(super) adapter: Arc<Adapter>,
    pub(super) gid: LocalGid,
    gid_place: Option<Place>,
    pub(super) path: PathInfo,
}

fn growth(buffers: Buffers, chunk: Chunk) -> Growth {
    Growth {
        initial: buffers.initial,
        most: buffers.most,
        chunk: ChunkSize {
            bytes: chunk.bytes(),
            // A large one has the small one to fall back on.
            tries_hard: chunk == Chunk::Small,
        },
    }
}

impl Qp {
    /// Makes it, in the state in which receives can be posted.
    pub(super) fn new(
        adapter: Arc<Adapter>,
        handshake: &mut Handshake<'_>,
        limits: &Limits,
    ) -> Result<Self> {
        let (pair, send, receive) =
            adapter.create_pair(settings::MAX_RECV_WR.get(), limits.max_sgl)?;
        handshake.prepare(&pair)?;
        let (gid, cap) = (handshake.local_gid(), pair.cap());
        Ok(Self {
            poller: None,
            halves: Some((send, receive)),
            gid_place: gid.place_on(adapter.device()),
            gid,
            path: PathInfo {
                gids: handshake.gids(),
                max_send_wr: cap.max_send_wr as u32,
                max_recv_wr: cap.max_recv_wr as u32,
                max_send_sge: cap.max_send_sge as u32,
                ..adapter.describe(limits)
            },
            pair,
            adapter,
        })
    }

    /// Gives both queues their buffers.
    pub(super) fn allocate(
        &mut self,
        framing: Framing,
        chunk: Chunk,
        counters: &Arc<Counters>,
    ) -> Result<(Sq, Rq)> {
        let (send, receive) = self.halves.take().ok_or(EALREADY)?;
        let cap = self.pair.cap();
        let buffers = Buffers::to_receive(framing, chunk, cap.max_recv_wr);
        let receive = ReceiveQueue::new(receive, buffers.size, growth(buffers, chunk))?;
        let buffers = Buffers::to_send(chunk, cap.max_send_wr);
        let send = SendQueue::new(send, growth(buffers, chunk))?;
        Ok((
            Sq::new(send, self.adapter.limits, counters.clone()),
            Rq(receive),
        ))
    }

    /// A GID that has gone and come back is at another index than the one that the QP uses.
    pub(super) fn has_lost_gid(&self) -> bool {
        self.gid.place_on(self.adapter.device()) != self.gid_place
    }
}
