// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Carrying the RDMA operations and atomics of a connection within this host.

use super::state::{LocalSender, Loopback, LoopbackSq};
use crate::rds::{
    connection::Conn,
    counters::Counter,
    peer::Route,
    queues::{Op, Sq},
    reason::Reason,
    transport::Connection,
};
use kernel::prelude::*;
use os::loan::Loan;
use proto::rds::{
    connection::Connection as _,
    operations::{self, Start},
    queue::{RdmaQueue, SendQueue as _},
    sender::AfterRound,
};
use rdma::{
    cq::{self, Next, Poller},
    qp::{Polled, QpCap, QueuePair, ReceiveQueue, SendQueue},
    Growth,
};

fn with_sender<R>(conn: Conn<'_>, step: impl FnOnce(&mut LocalSender) -> R) -> Option<R> {
    match &mut *conn.peer().route.lock() {
        Some(Route::Local(sender)) => Some(step(sender)),
        _ => None,
    }
}

/// Makes the QPs on the adapter of the remote address, which is where the keys are valid.
fn create(conn: Conn<'_>) -> Result<(Loopback, Sq)> {
    let transport = conn.transport();
    let (adapter, gid) = transport.adapters.owner_of(conn.0.remote()).ok_or(ENODEV)?;
    let (pair, send, receive) = adapter.create_pair(1)?;
    let idle = QpCap {
        max_send_wr: 1,
        max_recv_wr: 1,
        max_send_sge: 1,
    };
    let (target, ..) = QueuePair::create(&adapter.domain, idle, |it| adapter.create_qp(it))?;
    pair.connect_loopback(&target, &gid)?;
    target.connect_loopback(&pair, &gid)?;

    let completions = Completions {
        queue: ReceiveQueue::new(receive, 1, Growth::default())?,
        connection: conn.0.lend(),
    };
    let mut send = SendQueue::new(send, Growth::default())?;
    // Without it an operation takes a work request for each page.
    drop(adapter.make_send_mr().map(|mr| send.add_mr(mr)));
    let sq = Sq::new(send, adapter.limits, transport.counters.clone());
    let loopback = Loopback {
        _poller: Poller::start(pair.completions().clone(), completions)?,
        _target: target,
        adapter,
    };
    Ok((loopback, sq))
}

/// Makes the QPs, if an operation is waiting for them.
pub(in crate::rds) fn prepare_loopback(conn: Conn<'_>) {
    if with_sender(conn, |sender| matches!(sender.sq, LoopbackSq::Wanted)) != Some(true) {
        return;
    }
    // Only a shutdown takes the route away, and none overlaps this.
    if let Some(attachment) = &mut conn.peer().control.lock().attachment {
        let sq = match create(conn) {
            Ok((loopback, sq)) => {
                attachment.loopback = Some(loopback);
                LoopbackSq::Ready(sq)
            }
            Err(error) => LoopbackSq::Unavailable(error),
        };
        with_sender(conn, |sender| sender.sq = sq);
    }
}

/// Leaves it to the completion of an operation to resume sending.
pub(super) fn stall(conn: Conn<'_>, sender: &mut LocalSender) -> Result {
    conn.set_stalled(true);
    sender.post()
}

/// Starts the operation that `accept` takes from `rds.ko`, if there is room for it.
pub(in crate::rds) fn xmit_operation(
    conn: Conn<'_>,
    sender: &mut LocalSender,
    accept: impl FnOnce() -> Op,
) -> Start<Op, Error> {
    match &mut sender.sq {
        LoopbackSq::Ready(queue) if queue.can_start() => operations::start(queue, accept()),
        LoopbackSq::Ready(_) => match stall(conn, sender) {
            Ok(()) => Start::Pending,
            Err(error) => Start::Failed(error, None),
        },
        LoopbackSq::Unavailable(error) => Start::Failed(*error, Some(accept())),
        LoopbackSq::Unwanted | LoopbackSq::Wanted => {
            sender.sq = LoopbackSq::Wanted;
            conn.0.queue_recv_path();
            Start::Pending
        }
    }
}

struct Completions {
    queue: ReceiveQueue,
    connection: Loan<Connection>,
}

fn catch_up(conn: Conn<'_>, queue: &mut Sq, polled: &Polled) -> Result<AfterRound, Reason> {
    queue.reclaim();
    // Each message before these was freed when it was delivered.
    let silent = operations::advance(queue);
    if let Some(error) = polled.failure {
        queue.set_status(error);
        return Err(error.into());
    }
    let after = AfterRound {
        release: silent?.map(|last| operations::releasable(queue, last)),
        resume: polled.sends != 0 && conn.is_stalled(),
        ..AfterRound::default()
    };
    if after.resume {
        conn.set_stalled(false);
    }
    queue.post()?;
    Ok(after)
}

impl cq::CompletionHandler for Completions {
    fn poll(&mut self) -> Next {
        let conn = Conn(&self.connection);
        let polled = self.queue.poll();
        conn.add(Counter::SendCompletions, polled.sends);
        let step = |queue: &mut Sq| catch_up(conn, queue, &polled).inspect_err(|_| queue.halt());
        match with_sender(conn, |sender| sender.queue().map(step)).flatten() {
            None => {}
            Some(Ok(after)) => after.carry_out(&conn),
            Some(Err(reason)) => {
                conn.reset(reason);
                return Next::Never;
            }
        }
        match polled.drained {
            true => Next::OnCompletion,
            false => Next::Soon,
        }
    }
}
