// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Two queue pairs of one port, which carry the operations of a connection within this host.

use crate::rds::{
    adapters::Adapter,
    counters::Counter,
    operations::{self, SendQueue},
    reason::Reason,
    route::{Followup, Route},
    Connection,
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use os::loan::Loan;
use rdma::{
    cq::{self, Next, Poller},
    device::{Device, Limits},
    qp::{QpCap, QueuePair, ReceiveQueue},
    Growth,
};

/// One pair connected to itself would be stopped by its own refusal, before it could report it.
pub(super) struct Loop {
    _poller: Poller,
    _target: Arc<QueuePair>,
    adapter: Arc<Adapter>,
}

impl Loop {
    /// Makes it on the adapter of the remote address, which is where the keys are valid.
    pub(super) fn new(connection: &Connection) -> Result<(Self, SendQueue)> {
        let transport = connection.transport();
        let (adapter, gid) = transport
            .adapters
            .owner_of(connection.remote())
            .ok_or(ENODEV)?;
        let (pair, send, receive) = adapter.create_pair(1, transport.limits.max_sgl)?;
        let idle = QpCap {
            max_send_wr: 1,
            max_recv_wr: 1,
            max_send_sge: 1,
        };
        let (target, ..) =
            QueuePair::create(&adapter.domain, idle, |plan| adapter.create_qp(plan))?;
        pair.connect_loopback(&target, &gid)?;
        target.connect_loopback(&pair, &gid)?;

        let completions = Completions {
            queue: ReceiveQueue::new(receive, 1, Growth::default())?,
            connection: connection.lend(),
        };
        let this = Self {
            _poller: Poller::start(pair.completions().clone(), completions)?,
            _target: target,
            adapter,
        };
        Ok((this, SendQueue::new(send, Growth::default())?))
    }

    pub(super) fn limits(&self) -> Limits {
        self.adapter.limits
    }

    pub(super) fn is_on(&self, device: &Device) -> bool {
        self.adapter.device() == device
    }
}

struct Completions {
    queue: ReceiveQueue,
    connection: Loan<Connection>,
}

impl Completions {
    fn run(&mut self) -> Result<Next, Reason> {
        let connection = &*self.connection;
        let polled = self.queue.poll();
        let counters = &connection.transport().counters;
        counters.add(Counter::SendCompletions, polled.sends);

        let mut followup = Followup::default();
        if let Some(queue) =
            Option::as_mut(&mut connection.peer().route.lock()).and_then(Route::queue)
        {
            queue.reclaim();
            // Each message before these was freed when it was delivered.
            let unannounced = operations::advance(connection, queue);
            if let Some(failure) = polled.failure {
                operations::set_status(queue, failure);
                return Err(failure.into());
            }
            followup.release = unannounced?.map(|last| operations::releasable(queue, last));
            followup.resume = polled.sends != 0 && connection.peer().stalled.load(Relaxed);
            if followup.resume {
                connection.peer().stalled.store(false, Relaxed);
            }
            queue.post()?;
        }
        followup.carry_out(connection);
        Ok(if polled.drained {
            Next::OnCompletion
        } else {
            Next::Soon
        })
    }
}

impl cq::CompletionHandler for Completions {
    fn poll(&mut self) -> Next {
        self.run().unwrap_or_else(|reason| {
            reason.reset(&self.connection);
            Next::Never
        })
    }
}
