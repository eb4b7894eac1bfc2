// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use kernel::{
    prelude::*,
    sync::{Arc, Completion},
};
use os::pages::PageBuffer;
use rdma::{
    cq::{CompletionHandler, Next, Poller},
    gid::LocalGid,
    mr::{Access, Mr, Registrar},
    pd::ProtectionDomain,
    qp::{Opcode, QpCap, QueuePair, RdmaWr, ReceiveQueue, SendQueue},
    Growth,
};

/// Wakes a task when a send has ended.
struct Waker(ReceiveQueue, Arc<Completion>);

impl CompletionHandler for Waker {
    fn poll(&mut self) -> Next {
        let polled = self.0.poll();
        if polled.sends == 0 && polled.failure.is_none() {
            return Next::OnCompletion;
        }
        self.1.complete_all();
        Next::Never
    }
}

/// Copies up to a page with an RDMA WRITE, over a QP that is connected to itself.
pub(crate) fn copy(
    domain: &Arc<ProtectionDomain>,
    gid: &LocalGid,
    from: &[u8],
    to: &mut [u8],
) -> Result {
    let registrar = Registrar::new(domain, gid, |attr| attr.create())?;
    let (mr, pages) = (Mr::new(domain, 1)?, PageBuffer::new(from.len())?);
    let target = registrar
        .register(mr, pages, Access::ReadWrite)
        .map_err(|(error, _)| error)?;

    let cap = QpCap {
        max_send_wr: 1,
        max_recv_wr: 1,
        max_send_sge: 1,
    };
    let (qp, send, receive) = QueuePair::create(domain, cap, |attr| attr.create())?;
    qp.connect_loopback(&qp, gid)?;
    let done = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
    let waker = Waker(
        ReceiveQueue::new(receive, 1, Growth::default())?,
        done.clone(),
    );
    let _poller = Poller::start(qp.completions().clone(), waker)?;

    // The queue owns the source until the adapter has finished with it.
    let source = PageBuffer::new(from.len())?;
    source.write(0, from)?;
    let wr = RdmaWr {
        opcode: Opcode::Write,
        rkey: target.mr().key(),
        remote_addr: 0,
    };
    let mut queue = SendQueue::new(send, Growth::default())?;
    queue.start(wr, source).map_err(|(error, _)| error)?;
    queue.feed()?;
    queue.post()?;

    done.wait_for_completion();
    queue.reclaim();
    queue.take_finished().ok_or(EIO)?;
    target.sync(false);
    target.pages().read(0, to)
}
