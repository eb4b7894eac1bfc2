// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Starting and ending RDMA operations and atomics, on a QP to a peer or within this host.

use super::queue::{Operation, RdmaQueue};

/// What became of an operation that `rds.ko` offered.
///
/// An operation in here must be dropped outside the sender's lock, as a failure.
#[derive(Debug)]
pub enum Start<O, E> {
    /// The queue has it, or `rds.ko` still does for want of room.
    Pending,
    /// It is an atomic that the adapter cannot do. The connection is sound, and a ping must follow:
    /// the message is passed over, and is freed only when a later one is acknowledged.
    Declined(O),
    /// As when the peer refuses one, only a reset takes back what has been queued.
    Failed(E, Option<O>),
}

/// Starts `operation`. The caller has made sure that the queue can start one.
pub fn start<Q: RdmaQueue>(
    queue: &mut Q,
    operation: Q::Operation,
) -> Start<Q::Operation, Q::Error> {
    let started = match queue.check(&operation) {
        Ok(()) => queue.start(operation),
        // A later acknowledgement would have rds.ko report the read or the write as a success.
        Err(error) if operation.has_rdma() => Err((error, operation)),
        Err(_) => return Start::Declined(operation),
    };
    let (error, operation) = match started.map(|()| queue.feed()) {
        Ok(Ok(())) => return Start::Pending,
        Ok(Err(error)) => (error, None),
        Err((error, operation)) => (error, Some(operation)),
    };
    queue.halt();
    Start::Failed(error, operation)
}

/// Ends the operations that have completed, and feeds the one that waits. Returns the last message
/// among them that the peer will never hear of.
pub fn advance<Q: RdmaQueue>(queue: &mut Q) -> Result<Option<u64>, Q::Error> {
    let mut silent = None;
    while let Some(operation) = queue.take_finished() {
        if operation.is_silent() {
            silent = Some(operation.sequence());
        }
    }
    queue.feed()?;
    Ok(silent)
}

/// The most that may be freed of the messages up to `sequence`. Freeing one tells its socket that
/// its operation has succeeded.
#[inline]
pub fn releasable(queue: &impl RdmaQueue, sequence: u64) -> u64 {
    queue
        .oldest()
        .map_or(sequence, |oldest| sequence.min(oldest.saturating_sub(1)))
}
