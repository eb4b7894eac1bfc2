// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The receive queue of a QP with inline receive.

use crate::{mrs, provider::theirs, verbs::*};
use std::{
    ffi::c_int,
    ptr, slice,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// What was posted in one descriptor, which an inline message overwrites.
struct Saved {
    wr_id: u64,
    list: Vec<ibv_sge>,
}

/// Receives complete in order, so these counts name their descriptors.
struct Posted {
    head: usize,
    tail: usize,
    saved: Vec<Saved>,
}

pub struct Ring {
    qp: *mut ibv_qp,
    layout: mlx4dv_qp,
    posted: Mutex<Posted>,
}

// SAFETY: The pointers lead to a QP, which the verbs let any thread use.
unsafe impl Send for Ring {}
// SAFETY: As for `Send`.
unsafe impl Sync for Ring {}

impl Ring {
    /// Each list has up to `max_sge`.
    ///
    /// # Safety
    ///
    /// `qp` must be mlx4's and new, and have a receive queue.
    pub unsafe fn new(qp: *mut ibv_qp, max_sge: usize) -> Self {
        let mut layout = mlx4dv_qp::default();
        let mut object = mlx4dv_obj::default();
        (object.qp.in_, object.qp.out) = (qp, &raw mut layout);
        // SAFETY: The QP is mlx4's, for which this cannot fail.
        unsafe { mlx4dv_init_obj(&mut object, MLX4DV_OBJ_QP.into()) };
        let saved = (0..layout.rq.wqe_cnt).map(|_| Saved {
            wr_id: 0,
            list: Vec::with_capacity(max_sge),
        });
        let posted = Mutex::new(Posted {
            head: 0,
            tail: 0,
            saved: saved.collect(),
        });
        Self { qp, layout, posted }
    }

    fn lock(&self) -> MutexGuard<'_, Posted> {
        self.posted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts the counts again, as a reset does.
    pub fn clear(&self) {
        let mut posted = self.lock();
        (posted.head, posted.tail) = (0, 0);
    }

    /// # Safety
    ///
    /// As for `ibv_post_recv` on this ring's QP.
    pub unsafe fn post(&self, mut wr: *mut ibv_recv_wr, bad_wr: *mut *mut ibv_recv_wr) -> c_int {
        // Held across the posting, so that a poll cannot get between it and the saving.
        let mut posted = self.lock();
        // SAFETY: The caller vouches for the requests, their lists and `bad_wr`.
        unsafe {
            while let Some(request) = wr.as_ref() {
                let status = self.post_one(&mut posted, request);
                if status != 0 {
                    *bad_wr = wr;
                    return status;
                }
                wr = request.next;
            }
        }
        0
    }

    /// # Safety
    ///
    /// The QP and the request's list must be valid.
    unsafe fn post_one(&self, posted: &mut Posted, request: &ibv_recv_wr) -> c_int {
        // rdma-core would reuse a descriptor before its message is copied out. It would also wait
        // for the CQ's lock, whose holder may be waiting for this ring's.
        if posted.head.wrapping_sub(posted.tail) == posted.saved.len() {
            return libc::ENOMEM;
        }
        let mut alone = ibv_recv_wr {
            next: ptr::null_mut(),
            ..*request
        };
        // SAFETY: The caller vouches for both.
        let status = unsafe { (theirs().post_recv)(self.qp, &mut alone, &mut ptr::null_mut()) };
        if status != 0 {
            return status;
        }
        let index = posted.head % posted.saved.len();
        posted.head = posted.head.wrapping_add(1);
        let saved = &mut posted.saved[index];
        saved.wr_id = request.wr_id;
        saved.list.clear();
        if let Ok(count @ 1..) = usize::try_from(request.num_sge) {
            // SAFETY: The list is valid.
            let list = unsafe { slice::from_raw_parts(request.sg_list, count) };
            saved.list.extend(list);
        }
        0
    }

    /// Counts a receive that rdma-core has just polled as `wr_id`, whatever its status. `inline` is
    /// the length of the message that is in its descriptor, if one is, which is then copied out.
    ///
    /// # Safety
    ///
    /// The QP must be valid.
    pub unsafe fn complete(&self, wr_id: u64, inline: Option<usize>) -> Result<(), ibv_wc_status> {
        let mut posted = self.lock();
        let index = posted.tail % posted.saved.len();
        let is_posted = posted.head != posted.tail;
        posted.tail = posted.tail.wrapping_add(is_posted.into());
        let Some(length) = inline else {
            return Ok(());
        };
        // The counts differ from rdma-core's if a call has gone round this library.
        let saved = &posted.saved[index];
        if !is_posted || saved.wr_id != wr_id {
            return Err(IBV_WC_LOC_QP_OP_ERR);
        }
        let size = 1 << self.layout.rq.wqe_shift;
        if length > size {
            return Err(IBV_WC_LOC_LEN_ERR);
        }
        let start = self.layout.rq.offset as usize + index * size;
        // SAFETY: The bytes lie within the descriptor, which nothing reuses while the ring is
        // locked. The list was posted for this message.
        unsafe {
            let descriptor = self.layout.buf.buf.cast::<u8>().add(start);
            mrs::scatter(
                self.qp,
                &saved.list,
                slice::from_raw_parts(descriptor, length),
            )
        }
    }
}
