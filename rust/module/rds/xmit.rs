// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rds.ko`'s calls to transmit, passed on to whichever way a connection's messages go.

use super::{
    connection::Conn, counters::Counter, local, message::Xmit, peer::Route, queues::Op,
    reason::Reason,
};
use kernel::prelude::*;
use os::series::ENOTCONN;
use proto::rds::{
    connection::{Connection as _, Message as _},
    operations::Start,
};
use rds::{Offered, Outgoing, RdmaStatus};

/// Passes on as much of the message as there is room for.
#[inline]
pub(super) fn xmit(conn: Conn<'_>, message: &mut Outgoing<'_>) -> Result {
    if conn.is_stalled() {
        conn.count(Counter::SendRingFull);
        return Ok(());
    }
    if message.is_discarded() {
        message.finish();
        return Ok(());
    }
    let mut route = conn.peer().route.lock();
    let reverse = match Option::as_mut(&mut route).ok_or(ENOTCONN)? {
        // Both ends share the map, and a copy would arrive stale.
        Route::Wire(_) if message.is_congestion_map() && conn.peer().remote.lock().is_local() => {
            message.finish();
            conn.0.local_congestion_changed(u64::MAX);
            Ok(None)
        }
        Route::Wire(sender) => {
            let sent = sender.xmit(&conn, &mut Xmit(message));
            sent.map(|()| None).map_err(Reason::from)
        }
        Route::Local(sender) => local::clear_to_send(conn, sender, message),
    };
    drop(route);
    match reverse {
        Ok(None) => {}
        Ok(Some(reverse)) => local::deliver(conn, Conn(&reverse), message),
        Err(reason) => {
            conn.reset(reason);
            return Err(ENOTCONN);
        }
    }
    if Xmit(message).is_done() {
        conn.peer().traffic.sent(message);
    }
    Ok(())
}

/// Starts an operation, if there is room.
pub(super) fn xmit_operation(conn: Conn<'_>, offered: Offered<'_>) {
    if conn.is_stalled() {
        return;
    }
    let accept = || Op(offered.accept());
    let start = match &mut *conn.peer().route.lock() {
        Some(Route::Wire(sender)) => sender.xmit_operation(&conn, accept),
        Some(Route::Local(sender)) => local::xmit_operation(conn, sender, accept),
        None => return,
    };
    let failed = match start {
        Start::Pending => None,
        Start::Declined(operation) => {
            conn.count(Counter::Declined);
            conn.ping();
            Some(operation)
        }
        Start::Failed(error, operation) => {
            conn.reset(Reason::Operation(error));
            operation
        }
    };
    if let Some(Op(operation)) = failed {
        operation.set_status(RdmaStatus::Failed);
    }
}

/// Posts what the two have queued.
#[inline]
pub(super) fn complete(conn: Conn<'_>) {
    if conn.is_stalled() {
        return;
    }
    let posted = match &mut *conn.peer().route.lock() {
        Some(Route::Wire(sender)) => sender.flush(),
        Some(Route::Local(sender)) => sender.post(),
        None => Ok(()),
    };
    conn.check(posted);
}
