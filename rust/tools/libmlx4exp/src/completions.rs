// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Looking at a completion queue's entries before rdma-core polls them.

use crate::{receives::Ring, verbs::*};
use std::{
    ffi::c_int,
    mem::MaybeUninit,
    sync::atomic::{fence, Ordering},
};

/// In an entry's last byte: the message is in the receive descriptor.
const INLINE: u32 = 0x20;

/// The QP number that a discarded entry is given. QP0 is never a program's.
const DISCARDED: u32 = 0;

/// A completion queue that no other thread polls through this library.
pub struct Completions {
    cq: *mut ibv_cq,
    layout: mlx4dv_cq,
}

fn number_of(entry: &mlx4_cqe) -> u32 {
    u32::from_be(entry.vlan_my_qpn) & MLX4_CQE_QPN_MASK
}

fn is_inline_receive(entry: &mlx4_cqe) -> bool {
    let last = u32::from(entry.owner_sr_opcode);
    let is_error = last & MLX4_CQE_OPCODE_MASK == MLX4_CQE_OPCODE_ERROR;
    last & (MLX4_CQE_IS_SEND_MASK | INLINE) == INLINE && !is_error
}

impl Completions {
    /// # Safety
    ///
    /// `cq` must be mlx4's, and outlive the result.
    pub unsafe fn lock(cq: *mut ibv_cq) -> Self {
        // SAFETY: The queue is valid. libibverbs holds this mutex only to count events.
        unsafe { libc::pthread_mutex_lock((&raw mut (*cq).mutex).cast()) };
        let mut layout = mlx4dv_cq::default();
        let mut object = mlx4dv_obj::default();
        (object.cq.in_, object.cq.out) = (cq, &raw mut layout);
        // SAFETY: The queue is mlx4's, for which this cannot fail. It is asked each time, since a
        // resize moves the entries.
        unsafe { mlx4dv_init_obj(&mut object, MLX4DV_OBJ_CQ.into()) };
        Self { cq, layout }
    }

    /// The entry that is `ahead` of the next one to be polled, if the adapter has written it.
    fn entry(&mut self, ahead: u32) -> Option<&mut mlx4_cqe> {
        let (count, size) = (self.layout.cqe_cnt, self.layout.cqe_size as usize);
        // SAFETY: The record and the entries last as long as the queue, and an entry whose owner
        // bit is this lap's belongs to software.
        unsafe {
            let turn = u32::from_be(self.layout.set_ci_db.read_volatile()).wrapping_add(ahead);
            // Of a 64-byte entry, the second half counts.
            let end = ((turn % count) as usize + 1) * size;
            let entry = self.layout.buf.buf.byte_add(end).cast::<mlx4_cqe>().sub(1);
            let owner = u32::from((&raw const (*entry).owner_sr_opcode).read_volatile());
            if (owner & MLX4_CQE_OWNER_MASK != 0) != (turn & count != 0) {
                return None;
            }
            fence(Ordering::Acquire);
            Some(&mut *entry)
        }
    }

    /// Fills `out` as `ibv_poll_cq` does.
    pub fn poll(&mut self, out: &mut [MaybeUninit<ibv_wc>]) -> c_int {
        let mut filled = 0;
        while let (Some(place), Some(&mut entry)) = (out.get_mut(filled), self.entry(0)) {
            let copied = self.copy_out(&entry);
            // SAFETY: The queue is valid, and there is room for one.
            match unsafe { shim_poll_cq(self.cq, 1, place.as_mut_ptr()) } {
                1 => filled += 1,
                // rdma-core consumes an entry whose QP it cannot find, and calls that an error.
                _ if number_of(&entry) == DISCARDED => continue,
                error if filled == 0 => return error,
                _ => break,
            }
            if let Err(status) = copied {
                // SAFETY: The poll has filled it in.
                unsafe { (*place.as_mut_ptr()).status = status };
            }
        }
        filled as c_int
    }

    fn copy_out(&self, entry: &mlx4_cqe) -> Result<(), ibv_wc_status> {
        if !is_inline_receive(entry) {
            return Ok(());
        }
        let (descriptor, length) = (u16::from_be(entry.wqe_index), u32::from_be(entry.byte_cnt));
        // SAFETY: The queue is valid, and the entry has not been polled.
        unsafe {
            let ring = Ring::find((*self.cq).context, number_of(entry));
            ring.ok_or(IBV_WC_LOC_QP_OP_ERR)?
                .copy_out(descriptor, length as usize)
        }
    }

    /// Has later polls pass over what a stopped QP has left.
    pub fn discard(&mut self, number: u32) {
        for ahead in 0..self.layout.cqe_cnt {
            match self.entry(ahead) {
                Some(entry) if number_of(entry) == number => entry.vlan_my_qpn = DISCARDED,
                Some(_) => {}
                None => break,
            }
        }
    }
}

impl Drop for Completions {
    fn drop(&mut self) {
        // SAFETY: `lock` took the mutex on this thread.
        unsafe { libc::pthread_mutex_unlock((&raw mut (*self.cq).mutex).cast()) };
    }
}
