// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The core's calls to transmit, passed on to whichever way a connection's messages go.

use super::{
    counters::Counter,
    local::{self, LocalSender},
    operations::{self, SendQueue},
    reason::Reason,
    sender::Sender,
    Connection,
};
use kernel::{prelude::*, sync::atomic::Relaxed};
use proto::rds::header::{Header, FLAG_ACK_REQUIRED, FLAG_RETRANSMITTED};
use rds::{Offered, Outgoing, RdmaStatus, PROBE_PORT};

pub(super) enum Route {
    Wire(Sender),
    Local(LocalSender),
}

impl Route {
    pub(super) fn queue(&mut self) -> Option<&mut SendQueue> {
        match self {
            Self::Wire(sender) => Some(&mut sender.queue),
            Self::Local(sender) => sender.queue(),
        }
    }

    /// Runs a step of sending. A reset takes a while, and until then the half of a frame or of an
    /// operation that a failed step leaves must not go out, nor anything after it.
    #[inline]
    pub(super) fn step<T, E>(
        &mut self,
        step: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        step(self).inspect_err(|_| self.queue().into_iter().for_each(operations::halt))
    }
}

/// What is left to do after a round of completions, once the route's lock is dropped.
#[derive(Default)]
pub(super) struct Followup {
    /// The messages up to this one can be freed.
    pub(super) release: Option<u64>,
    /// A waiting message now has room.
    pub(super) resume: bool,
    /// An acknowledgement is waiting for a reply to carry it, which may never come.
    pub(super) return_soon: bool,
}

impl Followup {
    #[inline]
    pub(super) fn carry_out(&self, connection: &Connection) {
        if let Some(sequence) = self.release {
            connection.acknowledged(sequence);
        }
        // Whoever is transmitting may have just found no room, and would wait for a timer.
        if self.resume && !connection.resume() && !connection.peer().stalled.load(Relaxed) {
            connection.queue_recv_path();
        }
    }
}

/// The header of each of the message's records, but for the acknowledgement and the grant.
#[inline]
pub(super) fn header_of(message: &Outgoing<'_>) -> Header {
    let mut header = Header::from_bytes(message.header());
    let announcement = message.announcement();
    let is_probe = header.source_port.get() == PROBE_PORT;
    if message.wants_ack() || is_probe || announcement.is_some_and(|rdma| rdma.wants_notice) {
        header.flags |= FLAG_ACK_REQUIRED;
    }
    if message.is_retransmission() {
        header.flags |= FLAG_RETRANSMITTED;
    }
    // The core lets no message have both.
    if let Some(cookie) = message.rdma_cookie() {
        header.set_rdma_destination(cookie);
    } else if let Some(rdma) = announcement {
        header.set_rdma_operation(rdma.key, rdma.bytes, rdma.is_write);
    }
    header
}

/// Passes on as much of the message as there is room for.
#[inline]
pub(super) fn transmit(connection: &Connection, message: &mut Outgoing<'_>) -> Result {
    if connection.peer().stalled.load(Relaxed) {
        connection.transport().counters.count(Counter::SendRingFull);
        return Ok(());
    }
    if message.is_discarded() {
        message.finish();
        return Ok(());
    }
    let mut route = connection.peer().route.lock();
    let step = |route: &mut Route| match route {
        Route::Wire(sender) => sender.transmit(connection, message).map(|()| None),
        Route::Local(sender) => sender.clear_to_send(connection, message),
    };
    let reverse = Option::as_mut(&mut route).ok_or(ENOTCONN)?.step(step);
    drop(route);
    match reverse {
        Ok(None) => {}
        Ok(Some(reverse)) => local::deliver(connection, &reverse, message),
        Err(error) => {
            Reason::Local(error).reset(connection);
            return Err(ENOTCONN);
        }
    }
    Ok(())
}

/// Starts an operation, if there is room.
pub(super) fn operate(connection: &Connection, offered: Offered<'_>) {
    if connection.peer().stalled.load(Relaxed) {
        return;
    }
    let step = |route: &mut Route| match route {
        Route::Wire(sender) => sender.operate(connection, offered),
        Route::Local(sender) => sender.operate(connection, offered),
    };
    let result = Option::as_mut(&mut connection.peer().route.lock())
        .map_or(Ok(None), |route| route.step(step));
    let failed = match result {
        Ok(None) => None,
        Ok(declined) => {
            connection.transport().counters.count(Counter::Declined);
            // Its message is passed over, and is freed when a later one is acknowledged.
            connection.ping();
            declined
        }
        Err((error, operation)) => {
            // As when the peer refuses one: only a reset takes back what has been queued.
            Reason::Operation(error).reset(connection);
            operation
        }
    };
    if let Some(operation) = failed {
        operation.set_status(RdmaStatus::Failed);
    }
}

/// Posts what the two have queued.
#[inline]
pub(super) fn flush(connection: &Connection) {
    if connection.peer().stalled.load(Relaxed) {
        return;
    }
    let step = |route: &mut Route| match route {
        Route::Wire(sender) => sender.flush(),
        Route::Local(sender) => sender.queue().map_or(Ok(()), SendQueue::post),
    };
    let result = Option::as_mut(&mut connection.peer().route.lock())
        .map_or(Ok(()), |route| route.step(step));
    if let Err(error) = result {
        Reason::Local(error).reset(connection);
    }
}
