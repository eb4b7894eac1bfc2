// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Connections between two addresses of this host.
//!
//! A plain message is handed to the socket by its sender's own task. An RDMA operation or an atomic
//! goes through the adapter, since the CPU would race with a remote peer's, and later messages wait
//! for it.

mod loopback;
pub(super) mod slots;
pub(super) mod state;

pub(super) use loopback::{prepare_loopback, xmit_operation};

use super::{
    addresses::gid_of,
    connection::Conn,
    counters::Counter,
    health::Via,
    message::Xmit,
    parameters,
    payload::Payload,
    peer::Route,
    reason::Reason,
    transport::{Connection, Transport},
};
use kernel::{prelude::*, sync::atomic::Relaxed};
use os::{loan::Loan, series::EADDRNOTAVAIL};
use proto::rds::{
    congestion::Watch,
    connection::{Connection as _, Delivery, Message, Source},
    header::Header,
    queue::RdmaQueue,
    reset::Cause,
};
use rds::{Incoming, Origin, Outgoing, PathInfo};
use slots::Slot;
use state::{Attachment, LocalSender, LoopbackSq};

/// Brings a connection up whose addresses are both on this host. Returns false if it must use the
/// adapter.
pub(super) fn attach(conn: Conn<'_>) -> Result<bool> {
    let (transport, peer) = (conn.transport(), conn.peer());
    let (local, remote) = (conn.0.local(), conn.0.remote());
    // On RoCE an address gets its GID a little later, and a QP would be kept for good.
    let (adapter, gid) = transport.adapters.owner_of(remote).ok_or(EADDRNOTAVAIL)?;
    if !parameters::local_delivery() {
        return Ok(false);
    }
    let reverse = match local == remote {
        true => conn,
        false => Conn(transport.connection_for(remote, local.ip, conn.tos(), Origin::Transport)?),
    };
    // Frames may be left that the other end has yet to deliver, and this would overtake them.
    if [conn, reverse]
        .iter()
        .any(|end| end.peer().was_wired.load(Relaxed))
    {
        return Ok(false);
    }
    let Some(slot) = Slot::take(&transport.slots, [local, remote], conn.tos())? else {
        conn.count(Counter::LocalSlotsFull);
        return Ok(false);
    };

    transport.notice(format_args!("{conn}: connected within this host"));
    reverse.identify(Source::Local);
    let via = Via::Slot(slot.index);
    let mut control = peer.control.lock();
    control.attachment = Some(Attachment {
        loopback: None,
        slot,
    });
    *peer.route.lock() = Some(Route::Local(LocalSender {
        reverse: reverse.0.lend_for_life(),
        sq: LoopbackSq::Unwanted,
        congestion: Watch::default(),
        request_ticks: 0,
    }));
    *peer.path.lock() = PathInfo {
        gids: [
            gid_of(local).map_or([0; 16], |gid| gid.octets()),
            gid.octets(),
        ],
        ..adapter.describe()
    };
    conn.connected(&mut control, via);
    reverse.0.wake();
    Ok(true)
}

fn is_own_ping(message: &Outgoing<'_>) -> bool {
    Header::from_bytes(message.header()).source_port.get() == rds::PROBE_PORT
}

/// Returns the connection to [`deliver`] on, unless the message must wait or is dealt with.
#[inline]
pub(super) fn clear_to_send(
    conn: Conn<'_>,
    sender: &mut LocalSender,
    message: &mut Outgoing<'_>,
) -> Result<Option<Loan<Connection>>, Reason> {
    if message.is_congestion_map() {
        message.finish();
        let cleared = sender.congestion.update(conn.0.local_congestion());
        conn.0.local_congestion_changed(cleared);
        return Ok(None);
    }
    match sender.queue().and_then(|queue| queue.oldest()) {
        Some(_) => Ok(loopback::stall(conn, sender).map(|()| None)?),
        None if sender.request_ticks != 0 && is_own_ping(message) => Err(Cause::Requested.into()),
        None => Ok(Some(sender.reverse.clone())),
    }
}

#[inline]
fn incoming(
    reverse: Conn<'_>,
    header: Header,
    message: &Outgoing<'_>,
) -> Result<Incoming<Transport>> {
    let length = message.remaining();
    let mut incoming = Incoming::new(reverse.0, header.to_bytes(), || Payload::new(length))?;
    let (payload, mut pieces) = (incoming.payload(), message.pieces());
    if length > parameters::rendezvous_threshold() {
        pieces.try_for_each(|piece| payload.keep(piece.share()))?;
        reverse.count(Counter::LocalHandedOver);
    } else {
        pieces.try_for_each(|piece| payload.append(piece.bytes()))?;
        reverse.count(Counter::LocalCopied);
    }
    payload.charge(reverse.budgets());
    Ok(incoming)
}

/// Gives a message to its socket and frees it. Without memory it is left, and `rds.ko` tries again.
///
/// Context: a softirq, or a task that may sleep.
#[inline]
pub(super) fn deliver(conn: Conn<'_>, reverse: Conn<'_>, message: &mut Outgoing<'_>) {
    if !conn.transport().admits_message(&reverse.peer().unread) {
        return;
    }
    let header = Xmit(message).wire_header();
    let Ok(incoming) = incoming(reverse, header, message) else {
        return conn.count(Counter::ReceiveNoMemory);
    };
    reverse.peer().traffic.received(&header);
    incoming.deliver();
    message.finish();
    conn.drop_acked(header.sequence.get());
}
