// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The scatter lists of queue pairs with inline receive.

use crate::verbs::*;
use std::{
    collections::BTreeMap,
    ffi::c_int,
    ptr, slice,
    sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock},
};

/// A context's address and a QP's number, which is all that a completion tells.
type Key = (usize, u32);

static RINGS: RwLock<BTreeMap<Key, Arc<Ring>>> = RwLock::new(BTreeMap::new());

/// The scatter list of one descriptor.
#[derive(Clone, Default)]
struct Saved {
    /// Which receive it belongs to, counted as the doorbell counts.
    turn: Option<u16>,
    entries: Vec<ibv_sge>,
}

/// The receive queue of a QP.
pub struct Ring {
    key: Key,
    qp: *mut ibv_qp,
    layout: mlx4dv_qp,
    saved: Mutex<Vec<Saved>>,
}

// SAFETY: The pointers lead to a QP, which the verbs let any thread use.
unsafe impl Send for Ring {}
// SAFETY: As for `Send`.
unsafe impl Sync for Ring {}

impl Ring {
    /// Starts to keep the lists of `qp`, each of up to `entries`.
    ///
    /// # Safety
    ///
    /// `qp` must be mlx4's and have a receive queue. Once it is destroyed, only [`Self::forget`]
    /// may be called.
    pub unsafe fn track(qp: *mut ibv_qp, entries: usize) {
        let mut layout = mlx4dv_qp::default();
        let mut object = mlx4dv_obj::default();
        (object.qp.in_, object.qp.out) = (qp, &raw mut layout);
        // SAFETY: The QP is mlx4's, for which this cannot fail.
        let key = unsafe {
            mlx4dv_init_obj(&mut object, MLX4DV_OBJ_QP.into());
            ((*qp).context as usize, (*qp).qp_num)
        };
        let saved = (0..layout.rq.wqe_cnt).map(|_| Saved {
            turn: None,
            entries: Vec::with_capacity(entries),
        });
        let ring = Self {
            key,
            qp,
            saved: Mutex::new(saved.collect()),
            layout,
        };
        let mut rings = RINGS.write().unwrap_or_else(PoisonError::into_inner);
        rings.insert(key, Arc::new(ring));
    }

    pub fn find(context: *mut ibv_context, number: u32) -> Option<Arc<Self>> {
        let rings = RINGS.read().unwrap_or_else(PoisonError::into_inner);
        rings.get(&(context as usize, number)).cloned()
    }

    pub fn forget(self: &Arc<Self>) {
        let mut rings = RINGS.write().unwrap_or_else(PoisonError::into_inner);
        // Another thread may have been given the number already.
        if rings
            .get(&self.key)
            .is_some_and(|ring| Arc::ptr_eq(ring, self))
        {
            rings.remove(&self.key);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Saved>> {
        self.saved.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Drops the lists, after a reset.
    pub fn clear(&self) {
        self.lock().iter_mut().for_each(|saved| saved.turn = None);
    }

    /// How many receives rdma-core has posted.
    fn posted(&self) -> u16 {
        // SAFETY: The record lasts as long as the QP.
        u32::from_be(unsafe { self.layout.rdb.read_volatile() }) as u16
    }

    /// # Safety
    ///
    /// As for `ibv_post_recv`.
    pub unsafe fn post(&self, mut wr: *mut ibv_recv_wr, bad_wr: *mut *mut ibv_recv_wr) -> c_int {
        // Held across the call, so that a poll cannot get between it and the saving.
        let mut all = self.lock();
        let first = self.posted();
        // SAFETY: The caller vouches for the arguments.
        let status = unsafe { shim_post_recv(self.qp, wr, bad_wr) };
        for at in 0..self.posted().wrapping_sub(first) {
            // SAFETY: rdma-core has read this many requests, and their lists.
            let Some(request) = (unsafe { wr.as_ref() }) else {
                break;
            };
            let turn = first.wrapping_add(at);
            let index = usize::from(turn) % all.len();
            let saved = &mut all[index];
            saved.turn = Some(turn);
            saved.entries.clear();
            if let Ok(count @ 1..) = usize::try_from(request.num_sge) {
                // SAFETY: As above.
                let list = unsafe { slice::from_raw_parts(request.sg_list, count) };
                saved.entries.extend(list);
            }
            wr = request.next;
        }
        status
    }

    /// Copies an inline message from its descriptor to the buffers that were posted for it.
    ///
    /// # Safety
    ///
    /// A completion that rdma-core has yet to poll must say that the message is there.
    pub unsafe fn copy_out(&self, descriptor: u16, length: usize) -> Result<(), ibv_wc_status> {
        let all = self.lock();
        let index = usize::from(descriptor) % all.len();
        let Saved { turn, entries } = &all[index];
        // A list from an earlier lap names memory that is no longer the adapter's.
        let age = turn.map(|turn| usize::from(self.posted().wrapping_sub(turn)));
        if age.is_none_or(|age| age > all.len()) {
            return Err(IBV_WC_LOC_QP_OP_ERR);
        }
        let room: usize = entries.iter().map(|entry| entry.length as usize).sum();
        let size = 1 << self.layout.rq.wqe_shift;
        if length > room.min(size) {
            return Err(IBV_WC_LOC_LEN_ERR);
        }

        let start = self.layout.rq.offset as usize + index * size;
        // SAFETY: The bytes lie within the descriptor, which nothing reuses until it is polled.
        let mut message =
            unsafe { slice::from_raw_parts(self.layout.buf.buf.cast::<u8>().add(start), length) };
        for entry in entries {
            let (piece, rest) = message.split_at(message.len().min(entry.length as usize));
            // SAFETY: The program has given this memory to the receive until it is polled.
            unsafe { ptr::copy_nonoverlapping(piece.as_ptr(), entry.addr as *mut u8, piece.len()) };
            message = rest;
        }
        Ok(())
    }
}
