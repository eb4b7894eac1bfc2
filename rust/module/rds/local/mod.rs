// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Connections between two addresses of this host.
//!
//! A plain message is handed to the socket by its sender's own task. An RDMA operation or an atomic
//! goes through the adapter, since the CPU would race with a remote peer's, and later messages wait
//! for it.

mod looped;
mod slots;

pub(super) use slots::Slots;

use super::{
    addresses,
    counters::Counter,
    operations::{self, SendQueue, Started},
    parking,
    payload::Payload,
    peer::Name,
    route::{header_of, Route},
    transport::budgets,
    Connection,
};
use kernel::{prelude::*, sync::atomic::Relaxed};
use looped::Loop;
use os::loan::Loan;
use os::net::Namespace;
use proto::rds::{congestion::Watch, header::Header};
use rdma::{
    device::{Device, Limits},
    gid::LocalGid,
};
use rds::{Incoming, Offered, Origin, Outgoing, PathInfo};
use slots::Slot;

/// What a connection holds while it is up within this host.
pub(super) struct Attachment {
    /// Made for the first operation.
    looped: Option<Loop>,
    pub(super) slot: Slot,
}

impl Attachment {
    pub(super) fn uses(&self, device: &Device) -> bool {
        self.looped.as_ref().is_some_and(|it| it.is_on(device))
    }
}

enum Carrier {
    Unwanted,
    Wanted,
    Unavailable(Error),
    Ready(SendQueue, Limits),
}

pub(super) struct LocalSender {
    /// Messages arrive on the connection that leads the other way. The core charges congestion to
    /// that one's address, and answers pings on it.
    reverse: Loan<Connection>,
    carrier: Carrier,
    congestion: Watch,
}

/// Brings a connection up whose addresses are both on this host. Returns false if it must use the
/// adapter.
pub(super) fn attach(connection: &Connection) -> Result<bool> {
    let transport = connection.transport();
    let (local, remote) = (connection.local(), connection.remote());
    // On RoCE an address gets its GID a little later, and a link would be kept for good.
    let (adapter, gid) = transport.adapters.owner_of(remote).ok_or(EADDRNOTAVAIL)?;
    if !transport.limits.local_delivery {
        return Ok(false);
    }
    let reverse = match local == remote {
        true => connection,
        false => transport.connection_for(remote, local.ip, connection.tos(), Origin::Transport)?,
    };
    // Frames may be left that the other end has yet to deliver, and this would overtake them.
    if [connection, reverse]
        .iter()
        .any(|end| end.peer().was_wired.load(Relaxed))
    {
        return Ok(false);
    }
    let Some(slot) = Slot::take(connection)? else {
        transport.counters.count(Counter::LocalSlotsFull);
        return Ok(false);
    };

    transport.notice(format_args!(
        "{}: connected within this host",
        Name(connection)
    ));
    let peer = connection.peer();
    addresses::expect_sender(reverse, true);
    let mut control = peer.control.lock();
    control.attachment = Some(Attachment { looped: None, slot });
    *peer.route.lock() = Some(Route::Local(LocalSender {
        reverse: reverse.lend_for_life(),
        carrier: Carrier::Unwanted,
        congestion: Watch::default(),
    }));
    *peer.path.lock() = PathInfo {
        gids: [
            LocalGid::of(Namespace::initial(), local).map_or([0; 16], |gid| gid.octets()),
            gid.octets(),
        ],
        ..adapter.describe(&transport.limits)
    };
    parking::connected(connection, &mut control);
    reverse.wake();
    Ok(true)
}

/// Makes the loop, if an operation is waiting for it.
pub(super) fn prepare_carrier(connection: &Connection) {
    let peer = connection.peer();
    let set = |carrier| {
        if let Some(Route::Local(sender)) = &mut *peer.route.lock() {
            sender.carrier = carrier;
        }
    };
    let is_wanted = matches!(
        &*peer.route.lock(),
        Some(Route::Local(LocalSender {
            carrier: Carrier::Wanted,
            ..
        }))
    );
    // Only a shutdown takes the route away, and none overlaps this.
    if let (true, Some(attachment)) = (is_wanted, &mut peer.control.lock().attachment) {
        match Loop::new(connection) {
            Ok((looped, queue)) => {
                set(Carrier::Ready(queue, looped.limits()));
                attachment.looped = Some(looped);
            }
            Err(error) => set(Carrier::Unavailable(error)),
        }
    }
}

impl LocalSender {
    /// Only while that is up does it tell this connection's senders when congestion ends.
    pub(super) fn wake_reverse(&self) {
        self.reverse.wake();
    }

    pub(super) fn queue(&mut self) -> Option<&mut SendQueue> {
        match &mut self.carrier {
            Carrier::Ready(queue, _) => Some(queue),
            _ => None,
        }
    }

    /// Returns the connection to [`deliver`] on, unless the message must wait or is dealt with.
    #[inline]
    pub(super) fn clear_to_send(
        &mut self,
        connection: &Connection,
        message: &mut Outgoing<'_>,
    ) -> Result<Option<Loan<Connection>>> {
        if message.is_congestion_map() {
            message.finish();
            let cleared = self.congestion.update(connection.local_congestion());
            connection.local_congestion_changed(cleared);
            return Ok(None);
        }
        match self.queue() {
            Some(queue) if queue.oldest_operation().is_some() => {
                stall(connection, queue).map(|()| None)
            }
            _ => Ok(Some(self.reverse.clone())),
        }
    }

    pub(super) fn operate(&mut self, connection: &Connection, offered: Offered<'_>) -> Started {
        match &mut self.carrier {
            Carrier::Ready(queue, adapter) if queue.can_start() => {
                operations::start(connection, queue, adapter, offered.accept())
            }
            Carrier::Ready(queue, _) => stall(connection, queue)
                .map(|()| None)
                .map_err(|error| (error, None)),
            Carrier::Unavailable(error) => Err((*error, Some(offered.accept()))),
            Carrier::Unwanted | Carrier::Wanted => {
                self.carrier = Carrier::Wanted;
                connection.queue_recv_path();
                Ok(None)
            }
        }
    }
}

/// Leaves it to the completion of an operation to resume sending.
fn stall(connection: &Connection, queue: &mut SendQueue) -> Result {
    connection.peer().stalled.store(true, Relaxed);
    queue.post()
}

#[inline]
fn arrival(
    reverse: &Connection,
    header: Header,
    message: &Outgoing<'_>,
) -> Result<Incoming<super::Transport>> {
    let (transport, length) = (reverse.transport(), message.remaining());
    let mut arrival = Incoming::new(reverse, header.to_bytes(), || Payload::new(length))?;
    let payload = arrival.payload();
    if length > transport.limits.rendezvous_threshold {
        message
            .pieces()
            .try_for_each(|piece| payload.share(piece.share()))?;
        transport.counters.count(Counter::LocalHandedOver);
    } else {
        message
            .pieces()
            .try_for_each(|piece| payload.append(piece.bytes()))?;
        transport.counters.count(Counter::LocalCopied);
    }
    payload.charge(budgets(reverse));
    Ok(arrival)
}

/// Gives a message to its socket and frees it. Without memory it is left, and the core tries again.
///
/// Context: a softirq, or a task that may sleep.
#[inline]
pub(super) fn deliver(connection: &Connection, reverse: &Connection, message: &mut Outgoing<'_>) {
    let transport = connection.transport();
    if !transport.admits_message(reverse) {
        return;
    }
    let header = header_of(message);
    let Ok(arrival) = arrival(reverse, header, message) else {
        return transport.counters.count(Counter::ReceiveNoMemory);
    };
    arrival.deliver();
    message.finish();
    connection.acknowledged(header.sequence.get());
}
