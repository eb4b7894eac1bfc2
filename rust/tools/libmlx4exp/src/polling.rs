// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The verbs of completion queues: plain polling, polling in batches, resizing and destroying.

use crate::{
    provider::theirs,
    queues::{BatchCalls, Queue},
    verbs::*,
};
use std::{
    ffi::c_int,
    slice,
    sync::{atomic::Ordering::Relaxed, Arc},
};

/// # Safety
///
/// `cq` must be mlx4's, and its context's verbs be this library's.
pub unsafe fn watch(cq: *mut ibv_cq) -> Arc<Queue> {
    let ours = BatchCalls {
        start: start_poll,
        next: next_poll,
        end: end_poll,
    };
    // SAFETY: The caller vouches for it.
    unsafe { Queue::watch(cq, ours) }
}

/// # Safety
///
/// As for `ibv_poll_cq`.
pub unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, most: c_int, wc: *mut ibv_wc) -> c_int {
    // SAFETY: The queue is valid, and `wc` has room for `most`. The lock is held throughout.
    unsafe {
        let Some(queue) = Queue::find(cq) else {
            return poll_unwatched(cq, most, wc);
        };
        let _locked = queue.lock();
        let mut filled = 0;
        while filled < most {
            let Some(entry) = queue.peek() else { break };
            let place = wc.add(filled as usize);
            match (theirs().poll_cq)(cq, 1, place) {
                1 => queue.deliver(&entry, (*place).wr_id, &mut (*place).status),
                error if filled == 0 => return error,
                _ => break,
            }
            filled += 1;
        }
        filled
    }
}

/// # Safety
///
/// As for `ibv_poll_cq`.
unsafe fn poll_unwatched(cq: *mut ibv_cq, most: c_int, wc: *mut ibv_wc) -> c_int {
    // SAFETY: The caller vouches for the arguments.
    let filled = unsafe { (theirs().poll_cq)(cq, most, wc) };
    // While this thread was not running, another may have made a QP here and had a message on it.
    if let Some(queue) = (filled > 0).then(|| Queue::find(cq)).flatten() {
        // SAFETY: This many were filled in.
        for each in unsafe { slice::from_raw_parts_mut(wc, filled as usize) } {
            let is_message = each.status == IBV_WC_SUCCESS && each.opcode == IBV_WC_RECV;
            if is_message && queue.ring(each.qp_num).is_some() {
                each.status = IBV_WC_LOC_QP_OP_ERR;
            }
        }
    }
    filled
}

/// A queue that has this library's batch calls, and the provider's.
///
/// # Safety
///
/// `cq` must be an extended queue, and have led to one of those calls.
unsafe fn extended(cq: *mut ibv_cq_ex) -> (Arc<Queue>, BatchCalls) {
    let queue = Queue::find(cq.cast()).expect("only a watched queue has these calls");
    // SAFETY: An extended queue had them set.
    let calls = unsafe { queue.their_calls.assume_init() };
    (queue, calls)
}

fn this_thread() -> u64 {
    // SAFETY: It has no conditions.
    unsafe { libc::pthread_self() as _ }
}

/// Has `poll` make the next entry the batch's current one, and delivers it.
///
/// # Safety
///
/// `queue` must be `cq`, and the caller hold its lock or be in a batch.
unsafe fn step(queue: &Queue, cq: *mut ibv_cq_ex, poll: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: The caller keeps other threads out.
    unsafe {
        let Some(entry) = queue.peek() else {
            return libc::ENOENT;
        };
        let status = poll();
        // rdma-core consumes an entry even if it cannot make sense of it.
        queue.advance();
        if status == 0 {
            queue.deliver(&entry, (*cq).wr_id, &mut (*cq).status);
        }
        status
    }
}

unsafe extern "C" fn start_poll(cq: *mut ibv_cq_ex, attr: *mut ibv_poll_cq_attr) -> c_int {
    // SAFETY: The caller is `ibv_start_poll`, and the lock is held for the step.
    unsafe {
        let (queue, calls) = extended(cq);
        if (*attr).comp_mask != 0 {
            return libc::EINVAL;
        }
        let _locked = queue.lock();
        queue.has_started.store(true, Relaxed);
        step(&queue, cq, || (calls.start)(cq, attr))
    }
}

unsafe extern "C" fn next_poll(cq: *mut ibv_cq_ex) -> c_int {
    // SAFETY: The caller is `ibv_next_poll`, and so in a batch unless that was ended for it.
    unsafe {
        let (queue, calls) = extended(cq);
        if queue.ended_for.load(Relaxed) != this_thread() {
            if queue.has_started.load(Relaxed) {
                return step(&queue, cq, || (calls.next)(cq));
            }
            // The batch began before the watching, and only ending it shows how far it has got.
            queue.ended_for.store(this_thread(), Relaxed);
            (calls.end)(cq);
        }
        let status = start_poll(cq, &mut ibv_poll_cq_attr::default());
        if status == 0 {
            queue.ended_for.store(0, Relaxed);
        }
        status
    }
}

unsafe extern "C" fn end_poll(cq: *mut ibv_cq_ex) {
    // SAFETY: The caller is `ibv_end_poll`, and so in a batch unless that was ended for it.
    unsafe {
        let (queue, calls) = extended(cq);
        match queue.ended_for.load(Relaxed) == this_thread() {
            true => queue.ended_for.store(0, Relaxed),
            false => (calls.end)(cq),
        }
    }
}

/// # Safety
///
/// As for `ibv_resize_cq`.
pub unsafe extern "C" fn resize_cq(cq: *mut ibv_cq, entries: c_int) -> c_int {
    let queue = Queue::find(cq);
    // SAFETY: The caller vouches for the queue.
    unsafe {
        let _locked = queue.as_ref().map(|queue| queue.lock());
        (theirs().resize_cq)(cq, entries)
    }
}

/// # Safety
///
/// As for `ibv_destroy_cq`.
pub unsafe extern "C" fn destroy_cq(cq: *mut ibv_cq) -> c_int {
    // SAFETY: The caller vouches for the queue, which is still valid after a failure.
    unsafe {
        // Afterwards its address may be another's.
        let was_released = Queue::release(cq);
        let status = (theirs().destroy_cq)(cq);
        if status != 0 && was_released {
            watch(cq);
        }
        status
    }
}
