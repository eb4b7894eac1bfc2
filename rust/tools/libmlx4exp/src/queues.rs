// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The completion queues that the library watches, since inline messages may complete on them.
//!
//! Looking at an entry and having rdma-core poll it must be one step, so a watched queue has a lock
//! of its own. It is taken before rdma-core's lock of the queue, and that before a ring's.

use crate::{completions::Completions, provider::theirs, receives::Ring, table::Table, verbs::*};
use std::{
    ffi::c_int,
    mem::MaybeUninit,
    ptr,
    sync::{
        atomic::{fence, AtomicBool, AtomicU32, AtomicU64, Ordering::*},
        Arc, Mutex, MutexGuard, PoisonError,
    },
};

/// By their addresses.
static WATCHED: Table<usize, Arc<Queue>> = Table::new();

/// The polling calls of an extended queue, as they lie in `ibv_cq_ex`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BatchCalls {
    pub start: unsafe extern "C" fn(*mut ibv_cq_ex, *mut ibv_poll_cq_attr) -> c_int,
    pub next: unsafe extern "C" fn(*mut ibv_cq_ex) -> c_int,
    pub end: unsafe extern "C" fn(*mut ibv_cq_ex),
}

/// Nothing tells an extended queue from a plain one. mlx4 gives both an `ibv_cq_ex`, and leaves the
/// calls of a plain one unset and unused.
///
/// # Safety
///
/// `cq` must be mlx4's.
unsafe fn batch_calls(cq: *mut ibv_cq) -> *mut MaybeUninit<BatchCalls> {
    // SAFETY: The field is within the queue's allocation.
    unsafe { (&raw mut (*cq.cast::<ibv_cq_ex>()).start_poll).cast() }
}

pub struct Queue {
    cq: *mut ibv_cq,
    lock: Mutex<()>,
    /// Those that complete here, by their QPs' numbers.
    pub rings: Table<u32, Arc<Ring>>,
    pub their_calls: MaybeUninit<BatchCalls>,
    /// A batch has begun through this library, so none is left that began before the watching.
    pub has_started: AtomicBool,
    /// The thread whose batch has already been ended for it, or 0.
    pub ended_for: AtomicU64,
    /// rdma-core reports its consumer index only at a batch's end. These are the last report, and
    /// the entries polled since. Only whoever may poll touches them.
    reported: AtomicU32,
    unreported: AtomicU32,
}

// SAFETY: The pointer leads to a CQ, which the verbs let any thread use.
unsafe impl Send for Queue {}
// SAFETY: As for `Send`.
unsafe impl Sync for Queue {}

impl Queue {
    /// Starts to watch `cq`, unless it is watched, and gives it `ours`.
    ///
    /// # Safety
    ///
    /// `cq` must be mlx4's, and its context's verbs be this library's.
    pub unsafe fn watch(cq: *mut ibv_cq, ours: BatchCalls) -> Arc<Self> {
        let mut watched = WATCHED.write();
        let queue = watched.entry(cq as usize).or_insert_with(|| {
            // SAFETY: The queue is mlx4's, and other threads only read these words. Whichever mix
            // of old and new calls they find is one that `polling` allows for, since a batch that
            // starts with ours goes on with ours.
            let their_calls = unsafe {
                let (theirs, place) =
                    (batch_calls(cq).read(), batch_calls(cq).cast::<BatchCalls>());
                (&raw mut (*place).end).write_volatile(ours.end);
                fence(SeqCst);
                (&raw mut (*place).next).write_volatile(ours.next);
                fence(SeqCst);
                (&raw mut (*place).start).write_volatile(ours.start);
                theirs
            };
            Arc::new(Self {
                cq,
                lock: Mutex::new(()),
                rings: Table::new(),
                their_calls,
                has_started: false.into(),
                ended_for: 0.into(),
                reported: 0.into(),
                unreported: 0.into(),
            })
        });
        queue.clone()
    }

    /// Stops watching `cq` if it has no rings, and returns whether it did.
    ///
    /// # Safety
    ///
    /// `cq` must be valid, and no other thread be polling it.
    pub unsafe fn release(cq: *mut ibv_cq) -> bool {
        let idle = Self::find(cq).filter(|queue| queue.rings.read().is_empty());
        let Some(queue) = idle else {
            return false;
        };
        // SAFETY: It is watched, and so mlx4's.
        unsafe { batch_calls(cq).write(queue.their_calls) };
        WATCHED.write().remove(&(cq as usize));
        true
    }

    pub fn find(cq: *mut ibv_cq) -> Option<Arc<Self>> {
        WATCHED.read().get(&(cq as usize)).cloned()
    }

    pub fn ring(&self, number: u32) -> Option<Arc<Ring>> {
        self.rings.read().get(&number).cloned()
    }

    /// Keeps other threads from polling, cleaning and resizing.
    ///
    /// # Safety
    ///
    /// The CQ must be valid.
    pub unsafe fn lock(&self) -> MutexGuard<'_, ()> {
        let guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        // A batch that is under way holds only rdma-core's lock, and this waits for that.
        // SAFETY: The CQ is valid, and nothing is polled.
        unsafe { (theirs().poll_cq)(self.cq, 0, ptr::null_mut()) };
        guard
    }

    /// The entries, and the consumer index of the next to be polled.
    ///
    /// # Safety
    ///
    /// While they last, the caller must hold the lock or be in a batch.
    pub unsafe fn entries(&self) -> (Completions, u32) {
        // SAFETY: Either keeps other threads out.
        let entries = unsafe { Completions::of(self.cq) };
        let reported = entries.reported();
        if self.reported.load(Relaxed) != reported {
            self.reported.store(reported, Relaxed);
            self.unreported.store(0, Relaxed);
        }
        (entries, reported + self.unreported.load(Relaxed))
    }

    /// The next entry to be polled.
    ///
    /// # Safety
    ///
    /// The caller must hold the lock or be in a batch.
    pub unsafe fn peek(&self) -> Option<mlx4_cqe> {
        // SAFETY: It does.
        let (mut entries, next) = unsafe { self.entries() };
        entries.entry(next).copied()
    }

    /// Notes that a batch has consumed the entry that was peeked at.
    pub fn advance(&self) {
        self.unreported.fetch_add(1, Relaxed);
    }

    /// Finishes what rdma-core has made of `entry`, and changes `status` if that fails.
    ///
    /// # Safety
    ///
    /// The caller must have held the lock, or been in a batch, since it peeked at the entry.
    pub unsafe fn deliver(&self, entry: &mlx4_cqe, wr_id: u64, status: &mut ibv_wc_status) {
        if !entry.is_receive() {
            return;
        }
        let outcome = match (self.ring(entry.qp_num()), entry.inline_length()) {
            // SAFETY: A QP's entries are discarded, under the lock, before it has gone or with it.
            (Some(ring), inline) => unsafe { ring.complete(wr_id, inline) },
            // The QP was made with `mlx4dv_create_qp`, so no list was kept.
            (None, Some(_)) => Err(IBV_WC_LOC_QP_OP_ERR),
            (None, None) => Ok(()),
        };
        if let Err(failure) = outcome {
            *status = failure;
        }
    }
}
