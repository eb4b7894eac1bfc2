// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Ending a queue pair's work, and learning why its sends failed.
//!
//! `ib_drain_sq` serves only completion queues that the core polls, and waits for ever.

use super::{
    send::SendQueue,
    wc::{wr_id_of, WcError, RECEIVE_BIT},
    QueuePair,
};
use crate::{cq::Waiter, trace};
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*,
    sync::atomic::Relaxed,
    task::might_sleep,
    time::{Delta, Instant, Monotonic},
};
use os::bindings;

/// No count of work requests gets this far.
const MARKER: u64 = RECEIVE_BIT - 1;

/// An adapter that has not flushed a queue by then is dead.
const FLUSH_TIMEOUT: Delta = Delta::from_secs(1);

struct Drain {
    waiter: Waiter,
    /// How many sends have left the queue, well or badly.
    ended: u64,
    has_failed: bool,
    cause: Option<WcError>,
}

impl Drain {
    /// Takes completions until `is_done`. Returns false if `limit` passes first.
    fn wait(&mut self, limit: Delta, is_done: impl Fn(&Self) -> bool) -> bool {
        let start = Instant::<Monotonic>::now();
        while !is_done(self) {
            let Some(wc) = self.waiter.next(start, limit) else {
                return false;
            };
            let error = WcError::of(&wc);
            self.has_failed |= error.is_some();
            self.cause = self.cause.or(error.filter(|it| it.send_wr_id().is_some()));
            if wr_id_of(&wc) & RECEIVE_BIT == 0 {
                self.ended = wr_id_of(&wc) + 1;
            }
        }
        true
    }
}

impl QueuePair {
    fn set_error_state(&self) -> Result {
        let mut attributes = bindings::ib_qp_attr {
            qp_state: bindings::IB_QPS_ERR,
            ..Default::default()
        };
        // SAFETY: Only the state is named, and it is not the reset state.
        unsafe { self.modify(&mut attributes, bindings::IB_QP_STATE as c_int) }
    }

    /// Posts a WRITE of no bytes, for a QP in the error state to flush.
    fn post_marker(&self) -> Result {
        let mut marker = bindings::ib_rdma_wr::default();
        marker.wr.__bindgen_anon_1.wr_id = MARKER;
        marker.wr.opcode = bindings::IB_WR_RDMA_WRITE;
        marker.wr.send_flags = bindings::IB_SEND_SIGNALED as c_int;
        // SAFETY: The driver copies the request, which names no memory.
        to_result(unsafe {
            trace::post_send(self.as_raw(), (&raw const marker).cast(), ptr::null_mut())
        })
    }
}

impl<P: Send + 'static> SendQueue<P> {
    /// Halts the queue, moves the QP to the error state, and sleeps until the adapter has flushed
    /// it or proves dead. Returns the error of a send that failed by itself, if no poll has seen
    /// it.
    ///
    /// A peer's NAK can arrive after its request to disconnect, and a flush would hide it. So the
    /// signaled sends get up to `grace` to end first.
    ///
    /// Completions that it takes are lost to both halves, and the memory stays with the QP. Fails
    /// with `EBUSY` while the completion queue has a [`crate::cq::Poller`].
    pub fn drain(&mut self, grace: Delta) -> Result<Option<WcError>> {
        might_sleep();
        let waiter = Waiter::new(self.held.qp().completions.clone(), self.held.qp().number())?;
        self.chain.halt();
        self.reclaim();
        let qp = self.held.qp();
        let failed = qp.sends_failed.load(Relaxed);
        let mut drain = Drain {
            waiter,
            ended: self.completed.max(failed),
            has_failed: failed != 0,
            cause: None,
        };
        drain.wait(grace, |it| {
            it.has_failed || it.ended >= self.chain.signaled()
        });

        let has_room =
            |it: &Drain| (self.pushed().saturating_sub(it.ended) as usize) < self.capacity();
        let is_posted = qp.set_error_state().is_ok()
            && drain.wait(FLUSH_TIMEOUT, has_room)
            && qp.post_marker().is_ok();
        // Even a dead adapter may have left completions.
        let limit = if is_posted {
            FLUSH_TIMEOUT
        } else {
            Delta::ZERO
        };
        drain.wait(limit, |it| it.ended > MARKER);
        Ok(drain.cause)
    }
}
