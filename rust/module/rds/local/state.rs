// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What a connection holds while it is up within this host.

use super::slots::Slot;
use crate::rds::{adapters::Adapter, queues::Sq, transport::Connection};
use kernel::{prelude::*, sync::Arc};
use os::loan::Loan;
use proto::rds::{congestion::Watch, queue::SendQueue};
use rdma::{cq::Poller, qp::QueuePair};

/// The part under the connection's mutex.
pub(in crate::rds) struct Attachment {
    /// Made for the first operation.
    pub(in crate::rds) loopback: Option<Loopback>,
    pub(in crate::rds) slot: Slot,
}

/// Two QPs of one port, which carry the operations. One connected to itself would be stopped by its
/// own refusal, before it could report it.
pub(in crate::rds) struct Loopback {
    pub(super) _poller: Poller,
    pub(super) _target: Arc<QueuePair>,
    pub(in crate::rds) adapter: Arc<Adapter>,
}

/// The send queue of the [`Loopback`].
pub(super) enum LoopbackSq {
    Unwanted,
    Wanted,
    Unavailable(Error),
    Ready(Sq),
}

/// The part under the connection's spinlock.
pub(in crate::rds) struct LocalSender {
    /// Messages arrive on the connection that leads the other way. `rds.ko` charges congestion to
    /// that one's address, and answers pings on it.
    pub(in crate::rds) reverse: Loan<Connection>,
    pub(super) sq: LoopbackSq,
    pub(super) congestion: Watch,
    /// While it is not 0, the transport's next ping resets the connection. All that was ahead of
    /// the ping has been delivered by then, and no operation is under way.
    pub(in crate::rds) request_ticks: u8,
}

impl LocalSender {
    #[inline]
    pub(super) fn queue(&mut self) -> Option<&mut Sq> {
        match &mut self.sq {
            LoopbackSq::Ready(queue) => Some(queue),
            _ => None,
        }
    }

    /// Posts the operations that have been queued.
    #[inline]
    pub(in crate::rds) fn post(&mut self) -> Result {
        self.queue()
            .map_or(Ok(()), |queue| queue.post().inspect_err(|_| queue.halt()))
    }
}
