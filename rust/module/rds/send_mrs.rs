// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Making and destroying the MRs through which a connection sends pages, as its sender orders.

use super::{connection::Conn, queues::Sq};
use proto::rds::{receiver::Shared, sender::Sender, supply::Order};

/// Context: the connection's workqueue, which also runs its shutdown.
pub(super) fn adjust(conn: Conn<'_>) {
    match conn.with_sender(|sender| sender.supply().order()).flatten() {
        None => {}
        Some(Order::Add) => add(conn),
        // Each is dropped outside the sender's lock.
        Some(Order::Remove) => {
            let remove = |sender: &mut Sender<Sq>| sender.queue().queue.remove_mr();
            while conn.with_sender(remove).flatten().is_some() {}
        }
    }
}

/// Without one the connection goes on copying.
fn add(conn: Conn<'_>) {
    let adapter = conn.peer().control.lock().qp().map(|qp| qp.adapter.clone());
    let mut mr = adapter.and_then(|adapter| adapter.make_send_mr());
    conn.with_sender(|sender| {
        if let Some(new) = mr.take() {
            mr = sender.queue().queue.add_mr(new).err();
            if mr.is_none() {
                sender.supply().note_added();
            }
        }
    });
}
