// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A send queue on which many tasks each post a chain and sleep until it is done.
//!
//! A queue completes in order, so one number tells every task how far the adapter is. The tasks
//! take turns at collecting completions, and post while another is waiting.

use crate::{cq::Waiter, qp::QueuePair, trace};
use core::ptr;
use kernel::{
    error::to_result,
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
    time::{Delta, Instant},
};
use os::{bindings, ordered::Published};

/// An adapter that is silent for this long has failed.
const TIMEOUT: Delta = Delta::from_secs(10);

struct Sender {
    qp: Arc<QueuePair>,
    posted: u64,
}

/// `sender` is locked before `waiter`.
///
/// # Invariants
///
/// `sender` has the only reference to its QP, and has given it `posted` requests. Each that is
/// signaled has its number, from 1, as its `wr_id`. The first `completed` have succeeded.
#[pin_data]
pub(super) struct Channel {
    #[pin]
    sender: Mutex<Option<Sender>>,
    #[pin]
    waiter: Mutex<Waiter>,
    completed: Published<u64>,
    /// Once it is set, nothing is posted and no completion is collected.
    is_broken: Atomic<bool>,
}

impl Channel {
    /// # Safety
    ///
    /// `qp` must be the only reference to a QP on which nothing has been posted.
    pub(super) unsafe fn new(qp: Arc<QueuePair>) -> Result<Pin<KBox<Self>>> {
        let waiter = Waiter::new(qp.completions().clone(), qp.number())?;
        // INVARIANT: The caller vouches for the QP.
        let this = pin_init!(Self {
            sender <- new_mutex!(Some(Sender { qp, posted: 0 })),
            waiter <- new_mutex!(waiter),
            completed: Published::new(0),
            is_broken: Atomic::new(false),
        });
        KBox::pin_init(this, GFP_KERNEL)
    }

    pub(super) fn is_broken(&self) -> bool {
        self.is_broken.load(Relaxed)
    }

    /// Posts the `count` requests from `first` to `last`, and waits for them.
    ///
    /// Whatever the result, the driver has finished with them. `EINVAL` for a single request means
    /// that the driver has turned it down. Any other error breaks the channel.
    ///
    /// # Safety
    ///
    /// They must be a valid chain for the QP, with none signaled, that fits an empty queue.
    pub(super) unsafe fn execute(
        &self,
        first: *const bindings::ib_send_wr,
        last: *mut bindings::ib_send_wr,
        count: usize,
    ) -> Result {
        // SAFETY: The contract is the same.
        let posted = unsafe { self.post(first, last, count as u64) };
        let result = posted.and_then(|number| self.wait_for(number));
        if result.is_err() && self.is_broken() {
            // Destroying the QP takes back what is pending. It happens under the lock, so that no
            // task returns before that, and not under a task that waits for a completion.
            let mut sender = self.sender.lock();
            let _waiter = self.waiter.lock();
            *sender = None;
        }
        result
    }

    /// Returns the number of `last`.
    ///
    /// # Safety
    ///
    /// As for [`Self::execute`].
    unsafe fn post(
        &self,
        first: *const bindings::ib_send_wr,
        last: *mut bindings::ib_send_wr,
        count: u64,
    ) -> Result<u64> {
        let mut sender = self.sender.lock();
        let sender = Option::as_mut(&mut sender).filter(|_| !self.is_broken());
        let sender = sender.ok_or(EIO)?;
        let number = sender.posted + count;
        self.wait_for(number.saturating_sub(sender.qp.cap().max_send_wr as u64))?;
        // SAFETY: The QP is valid and now has room, and the caller vouches for the chain.
        let result = to_result(unsafe {
            (*last).__bindgen_anon_1.wr_id = number;
            (*last).send_flags = bindings::IB_SEND_SIGNALED as c_int;
            trace::post_send(sender.qp.as_raw(), first, ptr::null_mut())
        });
        match result {
            // INVARIANT: The driver has taken them all.
            Ok(()) => sender.posted = number,
            Err(error) if error == EINVAL && count == 1 => {}
            // Part of the chain may be pending, and nothing would tell of its end.
            Err(_) => self.is_broken.store(true, Relaxed),
        }
        result.map(|()| number)
    }

    /// Waits until the first `number` requests have succeeded. An error leaves the channel broken.
    fn wait_for(&self, number: u64) -> Result {
        let is_done = || self.completed.get() >= number;
        if is_done() {
            return Ok(());
        }
        let waiter = self.waiter.lock();
        while !is_done() {
            if self.is_broken() {
                return Err(EIO);
            }
            let next = match waiter.next(Instant::now(), TIMEOUT) {
                // SAFETY: The union holds the `wr_id`, by the type invariant.
                Some(wc) if wc.status == bindings::IB_WC_SUCCESS => unsafe {
                    Ok(wc.__bindgen_anon_1.wr_id)
                },
                Some(_) => Err(EIO),
                None => Err(ETIMEDOUT),
            };
            let completed = next.inspect_err(|_| self.is_broken.store(true, Relaxed))?;
            // INVARIANT: A request succeeds only after all before it have.
            self.completed.set(completed);
        }
        Ok(())
    }
}
