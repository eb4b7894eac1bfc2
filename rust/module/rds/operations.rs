// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Starting and ending RDMA operations and atomics, on a link or on a loop within this host.

use super::{counters::Counter, Connection};
use kernel::prelude::*;
use rdma::{
    device::Limits,
    qp::SendQueue,
    rds::{Action, Operation},
};

/// Why an operation did not start, and the operation unless the queue has it. That must be dropped
/// outside the route's lock.
pub(super) type NotStarted = (Error, Option<Operation>);

/// With an atomic that the adapter cannot do, and whose failure leaves the connection sound.
pub(super) type Started = Result<Option<Operation>, NotStarted>;

fn check(operation: &Operation, adapter: &Limits) -> Result {
    let action = operation.action();
    if (action.is_atomic() && !adapter.atomics) || (action.is_masked() && !adapter.masked_atomics) {
        return Err(EOPNOTSUPP);
    }
    if action.is_atomic() && operation.remote_address() % size_of::<u64>() as u64 != 0 {
        return Err(EINVAL);
    }
    Ok(())
}

/// The caller has made sure that the queue can start one.
pub(super) fn start(
    connection: &Connection,
    queue: &mut SendQueue,
    adapter: &Limits,
    operation: Operation,
) -> Started {
    if let Err(error) = check(&operation, adapter) {
        // A later acknowledgement would have the core report the read or the write as a success.
        return match operation.has_rdma() {
            true => Err((error, Some(operation))),
            false => Ok(Some(operation)),
        };
    }
    queue.start(operation).map_err(|(error, operation)| {
        let counters = &connection.transport().counters;
        counters.count(Counter::MappingFailures);
        (error, Some(operation))
    })?;
    queue.feed().map(|()| None).map_err(|error| (error, None))
}

/// Tells the sockets of the operations that have completed, and feeds the one that waits. Returns
/// the last message among them that the peer will never hear of.
///
/// Context: a softirq.
#[inline]
pub(super) fn advance(connection: &Connection, queue: &mut SendQueue) -> Result<Option<u64>> {
    let counters = &connection.transport().counters;
    let mut unannounced = None;
    while let Some(operation) = queue.take_finished() {
        match operation.action() {
            Action::FetchAdd { .. } => counters.count(Counter::FetchAdds),
            Action::CompareSwap { .. } => counters.count(Counter::CompareSwaps),
            Action::Write | Action::Read => {}
        }
        if operation.is_unannounced() {
            unannounced = Some(operation.sequence());
        }
    }
    queue.feed()?;
    Ok(unannounced)
}

/// The most that may be freed of the messages up to `sequence`. Freeing one tells its socket that
/// its operation has succeeded.
#[inline]
pub(super) fn releasable(queue: &SendQueue, sequence: u64) -> u64 {
    let oldest = queue.oldest_operation();
    oldest.map_or(sequence, |oldest| {
        sequence.min(oldest.sequence().saturating_sub(1))
    })
}
