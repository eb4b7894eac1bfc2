// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Keeping a connection that nobody needs from trying for ever.

use super::{peer::Control, Connection};
use proto::rds::idle::Parking;

/// Answers the core's call to connect. Returns false if it has parked the connection instead.
pub(super) fn tries(connection: &Connection) -> bool {
    // A sender to a congested port has queued nothing, and only the peer's next map frees it.
    let is_needed =
        || connection.has_unsent() || connection.remote_congestion().any(|word| word != 0);
    let (peer, admission) = (connection.peer(), &connection.transport().admission);
    let mut control = peer.control.lock();
    let tries = control.parking.tries(is_needed);
    if !tries {
        admission.set_active(&peer.charge, false);
        connection.park();
    }
    tries
}

/// Reports the connection as up.
pub(super) fn connected(connection: &Connection, control: &mut Control) {
    control.parking = Parking::default();
    connection
        .transport()
        .admission
        .set_active(&connection.peer().charge, true);
    connection.connected();
}
