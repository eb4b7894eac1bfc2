// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Starting and ending RDMA operations and atomics, on a link or on a loop within this host.

use super::{counters::Counter, Connection};
use kernel::{prelude::*, time::Delta};
use rdma::{
    device::Limits,
    qp::{Opcode, RdmaWr, WcError},
};
use rds::{Action, Operation, RdmaStatus};

pub(super) type SendQueue = rdma::qp::SendQueue<Operation>;

/// rds_rdma disconnects as it refuses an operation, and its NAK may come so much later.
const NAK_GRACE: Delta = Delta::from_millis(100);

/// Why an operation did not start, and the operation unless the queue has it. That must be dropped
/// outside the route's lock.
pub(super) type NotStarted = (Error, Option<Operation>);

/// With an atomic that the adapter cannot do, and whose failure leaves the connection sound.
pub(super) type Started = Result<Option<Operation>, NotStarted>;

fn work_request(operation: &Operation) -> RdmaWr {
    let opcode = match operation.action() {
        Action::Write => Opcode::Write,
        Action::Read => Opcode::Read,
        Action::FetchAdd { add, nocarry_mask } => Opcode::FetchAdd {
            add,
            add_mask: nocarry_mask,
        },
        Action::CompareSwap {
            compare,
            compare_mask,
            swap,
            swap_mask,
        } => Opcode::CompareSwap {
            compare,
            compare_mask,
            swap,
            swap_mask,
        },
    };
    RdmaWr {
        opcode,
        rkey: operation.rkey(),
        remote_addr: operation.remote_addr(),
    }
}

fn check(wr: &RdmaWr, adapter: &Limits) -> Result {
    let action = wr.opcode;
    if (action.is_atomic() && !adapter.atomics) || (action.is_masked() && !adapter.masked_atomics) {
        return Err(EOPNOTSUPP);
    }
    if action.is_atomic() && wr.remote_addr % size_of::<u64>() as u64 != 0 {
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
    let wr = work_request(&operation);
    if let Err(error) = check(&wr, adapter) {
        // A later acknowledgement would have the core report the read or the write as a success.
        return match operation.has_rdma() {
            true => Err((error, Some(operation))),
            false => Ok(Some(operation)),
        };
    }
    queue.start(wr, operation).map_err(|(error, operation)| {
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
        operation.set_status(RdmaStatus::Success);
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

/// Gives the operation that caused `error` its status. It reports that once the QP is gone.
pub(super) fn set_status(queue: &SendQueue, error: WcError) {
    if let Some(operation) = queue.failed_operation(error) {
        operation.set_status(match error.is_remote_access() {
            true => RdmaStatus::Refused,
            false => RdmaStatus::Failed,
        });
    }
}

/// Halts the queue, and fails the operation that the driver has refused.
pub(super) fn halt(queue: &mut SendQueue) {
    if let Some(operation) = queue.halt() {
        operation.set_status(RdmaStatus::Failed);
    }
}

/// Finds out whether the peer has refused an operation that is under way. The poller must be gone.
///
/// Context: a task that may sleep.
pub(super) fn drain(queue: &mut SendQueue) {
    if queue.oldest_operation().is_some() {
        if let Ok(Some(error)) = queue.drain(NAK_GRACE) {
            set_status(queue, error);
        }
    }
}
