// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The state that rdma-core's mlx4 provider keeps behind a context, a CQ, a QP and an SRQ.
//!
//! mlx4dv shows the rings, but not their indices and locks. Sharing those is what lets rdma-core's
//! verbs and the library's work on one queue. `probe` checks these layouts before any use.

use crate::{lock::SpinLock, verbs::*};
use std::{
    cell::{Cell, UnsafeCell},
    ffi::c_int,
    ptr,
    sync::atomic::{AtomicU32, AtomicUsize, Ordering::*},
};

/// How far behind an `ibv_cq`, an `ibv_qp` and an `ibv_srq` their state lies, in this release.
pub static CQ_OFFSET: AtomicUsize = AtomicUsize::new(0);
pub static QP_OFFSET: AtomicUsize = AtomicUsize::new(0);
pub static SRQ_OFFSET: AtomicUsize = AtomicUsize::new(0);

#[repr(C)]
pub struct Buffer {
    pub start: Cell<*mut u8>,
    pub length: Cell<usize>,
}

#[repr(C)]
struct QpPage {
    qps: Cell<*const *mut ibv_qp>,
    used: AtomicU32,
}

#[repr(C)]
pub struct Context {
    /// The doorbell page.
    pub uar: *mut u8,
    _blue_flame: UnsafeCell<[u64; 4]>,
    pages: [QpPage; Self::PAGES as usize],
    _mutex: UnsafeCell<libc::pthread_mutex_t>,
    qps: u32,
    page_shift: u32,
    page_mask: u32,
}

impl Context {
    const PAGES: u32 = 256;

    /// # Safety
    ///
    /// `context` must be mlx4's, and open during `'a`.
    pub unsafe fn of<'a>(context: *mut ibv_context) -> &'a Self {
        // SAFETY: A provider's state follows the context.
        unsafe { &*context.add(1).cast() }
    }

    /// Whether the table of QPs has the sizes that [`Self::find_qp`] relies on.
    pub fn is_consistent(&self) -> bool {
        let page = 1u32.checked_shl(self.page_shift);
        page == self.page_mask.checked_add(1)
            && page.and_then(|page| page.checked_mul(Self::PAGES)) == Some(self.qps)
    }

    /// The QP with this number, or null.
    ///
    /// # Safety
    ///
    /// The caller must be polling one of its CQs, which keeps it in the table.
    pub unsafe fn find_qp(&self, number: u32) -> *mut ibv_qp {
        let page = &self.pages[((number >> self.page_shift) % Self::PAGES) as usize];
        if page.used.load(Relaxed) == 0 {
            return ptr::null_mut();
        }
        // SAFETY: A page that is in use has this many places.
        unsafe { *page.qps.get().add((number & self.page_mask) as usize) }
    }
}

/// The cells are under `lock`, unless the CQ is for a single thread.
#[repr(C)]
pub struct Cq {
    pub entries: Buffer,
    _resized: Buffer,
    pub lock: SpinLock,
    pub number: u32,
    pub consumer_index: Cell<u32>,
    /// Where the adapter reads the consumer index.
    pub doorbell: *mut u32,
    pub arm_doorbell: *mut u32,
    _arm_sequence: Cell<c_int>,
    pub entry_size: u32,
    /// The current completion of a batch, for `ibv_wc_read_*`.
    pub current_qp: Cell<*mut ibv_qp>,
    pub current_entry: Cell<*const mlx4_cqe>,
    pub flags: AtomicU32,
}

impl Cq {
    /// The current completion's QP checks checksums.
    pub const HAS_CHECKSUM: u32 = 1 << 0;
    pub const EXTENDED: u32 = 1 << 1;
    pub const SINGLE_THREADED: u32 = 1 << 2;
    /// mlx4dv has shown it to the program, so the provider does not remove a stopped QP's entries.
    pub const DV_OWNED: u32 = 1 << 3;
    /// The library's own: a QP of the library completes here.
    pub const WATCHED: u32 = 1 << 30;
    /// The library's own: `ibv_exp_create_cq` asked for time stamps.
    pub const STAMPED: u32 = 1 << 31;

    /// # Safety
    ///
    /// `cq` must be mlx4's, and valid during `'a`. The probe must have succeeded.
    pub unsafe fn of<'a>(cq: *mut ibv_cq) -> &'a Self {
        // SAFETY: That is where the probe found it.
        unsafe { &*cq.byte_add(CQ_OFFSET.load(Relaxed)).cast() }
    }

    pub fn has(&self, flag: u32) -> bool {
        self.flags.load(Relaxed) & flag != 0
    }
}

/// A send or receive queue. `head` is under `lock`, and `tail` is moved by whoever polls.
#[repr(C)]
pub struct WorkQueue {
    wr_ids: *mut u64,
    pub lock: SpinLock,
    /// A power of two.
    pub wqes: u32,
    pub max_wr: u32,
    pub head: Cell<u32>,
    pub tail: AtomicU32,
    pub max_sge: u32,
    pub wqe_shift: u32,
    pub offset: u32,
}

impl WorkQueue {
    /// The WQE that a value of `head` or `tail` stands for.
    pub fn index(&self, count: u32) -> usize {
        (count & (self.wqes - 1)) as usize
    }

    pub fn wr_id(&self, count: u32) -> *mut u64 {
        self.wr_ids.wrapping_add(self.index(count))
    }

    /// Whether no WQE is free, once the head is at `head`.
    pub fn is_full(&self, head: u32) -> bool {
        let tail = self.tail.load(Acquire);
        head.wrapping_sub(tail) >= self.max_wr
    }
}

#[repr(C)]
pub struct Qp {
    pub wqes: Buffer,
    pub max_inline_data: u32,
    _size: u32,
    /// This and the next are big-endian.
    pub doorbell_number: u32,
    pub signal_bits: u32,
    /// The send WQEs ahead of the head that the adapter may prefetch.
    pub spare_wqes: u32,
    pub sq: WorkQueue,
    /// Where the adapter reads the head of `rq`.
    pub receive_doorbell: *mut u32,
    pub rq: WorkQueue,
    pub link_layer: Cell<u8>,
    kind: u8,
    capabilities: Cell<u32>,
    pub number: u32,
}

impl Qp {
    const WITH_SRQ: u8 = 2;
    const CHECKS_CHECKSUMS: u32 = 1 << 16;

    /// # Safety
    ///
    /// `qp` must be mlx4's, and valid during `'a`. The probe must have succeeded.
    pub unsafe fn of<'a>(qp: *mut ibv_qp) -> &'a Self {
        // SAFETY: That is where the probe found it.
        unsafe { &*qp.byte_add(QP_OFFSET.load(Relaxed)).cast() }
    }

    /// `queue` is `sq` or `rq`.
    pub fn wqe(&self, queue: &WorkQueue, count: u32) -> *mut u8 {
        let offset = queue.offset as usize + (queue.index(count) << queue.wqe_shift);
        self.wqes.start.get().wrapping_add(offset)
    }

    pub fn has_srq(&self) -> bool {
        self.kind == Self::WITH_SRQ
    }

    pub fn checks_checksums(&self) -> bool {
        self.capabilities.get() & Self::CHECKS_CHECKSUMS != 0
    }
}

/// Its free WQEs are a list, which is under `lock`.
#[repr(C)]
pub struct Srq {
    pub wqes: Buffer,
    pub lock: SpinLock,
    pub wr_ids: *mut u64,
    _number: u32,
    _wqes: u32,
    _max_sge: u32,
    pub wqe_shift: u32,
    pub head: Cell<u32>,
    pub tail: Cell<u32>,
    pub doorbell: *mut u32,
}

impl Srq {
    /// # Safety
    ///
    /// `srq` must be mlx4's, and valid during `'a`. The probe must have succeeded.
    pub unsafe fn of<'a>(srq: *mut ibv_srq) -> &'a Self {
        // SAFETY: That is where the probe found it.
        unsafe { &*srq.byte_add(SRQ_OFFSET.load(Relaxed)).cast() }
    }

    /// Puts a WQE at the end of the free list, and returns its `wr_id`.
    ///
    /// # Safety
    ///
    /// The caller must be polling that WQE's completion.
    #[inline(always)]
    pub unsafe fn complete(&self, index: u16) -> u64 {
        // SAFETY: Both indices are those of WQEs, and the last free one is not the adapter's.
        unsafe {
            let wr_id = *self.wr_ids.add(index.into());
            self.lock.lock();
            let last = (self.tail.replace(index.into()) as usize) << self.wqe_shift;
            let last = self
                .wqes
                .start
                .get()
                .add(last)
                .cast::<mlx4_wqe_srq_next_seg>();
            (*last).next_wqe_index = index.to_be();
            self.lock.unlock();
            wr_id
        }
    }
}

/// Room for the library's own state of a QP. Every QP is a zeroed `ibv_qp_ex`, and mlx4 uses none
/// of the added fields, since it has no `ibv_wr_*` calls.
pub fn spare_fields(qp: *mut ibv_qp) -> *mut ibv_qp_ex {
    qp.cast()
}
