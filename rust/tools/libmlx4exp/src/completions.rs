// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A completion queue's entries, before rdma-core polls them.

use crate::{provider::theirs, verbs::*};
use std::sync::atomic::{fence, Ordering};

/// In an entry's last byte: the message is in the receive descriptor.
const INLINE: u32 = 0x20;

/// The QP number that a discarded entry is given. QP0 is never a program's.
const DISCARDED: u32 = 0;

impl mlx4_cqe {
    pub fn qp_num(&self) -> u32 {
        u32::from_be(self.vlan_my_qpn) & MLX4_CQE_QPN_MASK
    }

    pub fn is_receive(&self) -> bool {
        u32::from(self.owner_sr_opcode) & MLX4_CQE_IS_SEND_MASK == 0
    }

    /// The length of a receive's message, if that is in its descriptor.
    pub fn inline_length(&self) -> Option<usize> {
        let last = u32::from(self.owner_sr_opcode);
        let is_inline = last & INLINE != 0 && last & MLX4_CQE_OPCODE_MASK != MLX4_CQE_OPCODE_ERROR;
        is_inline.then(|| u32::from_be(self.byte_cnt) as usize)
    }
}

pub struct Completions {
    cq: *mut ibv_cq,
    layout: mlx4dv_cq,
}

impl Completions {
    /// From now on rdma-core leaves it to [`Self::discard`] to clean the queue.
    ///
    /// # Safety
    ///
    /// `cq` must be mlx4's. While the result lasts, no other thread may poll, resize or destroy it.
    pub unsafe fn of(cq: *mut ibv_cq) -> Self {
        let mut layout = mlx4dv_cq::default();
        let mut object = mlx4dv_obj::default();
        (object.cq.in_, object.cq.out) = (cq, &raw mut layout);
        // SAFETY: The queue is mlx4's, for which this cannot fail. It is asked each time, since a
        // resize moves the entries.
        unsafe { mlx4dv_init_obj(&mut object, MLX4DV_OBJ_CQ.into()) };
        Self { cq, layout }
    }

    /// The consumer index, as the adapter was last told it.
    pub fn reported(&self) -> u32 {
        // SAFETY: The record lasts as long as the queue.
        u32::from_be(unsafe { self.layout.set_ci_db.read_volatile() })
    }

    /// The entry at a consumer index, if the adapter has written it.
    pub fn entry(&mut self, turn: u32) -> Option<&mut mlx4_cqe> {
        let (count, size) = (self.layout.cqe_cnt, self.layout.cqe_size as usize);
        // Of a 64-byte entry, the second half counts.
        let end = ((turn % count) as usize + 1) * size;
        // SAFETY: The entry is in the buffer, and belongs to software if its owner bit is this
        // lap's.
        unsafe {
            let entry = self.layout.buf.buf.byte_add(end).cast::<mlx4_cqe>().sub(1);
            let owner = u32::from((&raw const (*entry).owner_sr_opcode).read_volatile());
            if (owner & MLX4_CQE_OWNER_MASK != 0) != (turn & count != 0) {
                return None;
            }
            fence(Ordering::Acquire);
            Some(&mut *entry)
        }
    }

    /// Removes the entries of a stopped QP, from `first` on, and keeps the order of the others.
    ///
    /// Only rdma-core can move the consumer index or give an SRQ its descriptors back. So the
    /// entries are moved to the front and polled. Receives keep their QP's number if it
    /// `has_srq` and still exists. The rest lose it, or they would count against the reset QP.
    pub fn discard(&mut self, first: u32, number: u32, has_srq: bool) {
        let turns = (0..self.layout.cqe_cnt).map(|ahead| first.wrapping_add(ahead));
        let present = turns.clone().map_while(|turn| self.entry(turn).copied());
        let (mut gone, kept): (Vec<_>, Vec<_>) = present.partition(|it| it.qp_num() == number);
        if gone.is_empty() {
            return;
        }
        for entry in gone.iter_mut().filter(|it| !(has_srq && it.is_receive())) {
            entry.vlan_my_qpn = DISCARDED;
        }
        for (turn, mut entry) in turns.zip(gone.iter().chain(&kept).copied()) {
            let place = self.entry(turn).expect("it was read above");
            let owner = MLX4_CQE_OWNER_MASK as u8;
            entry.owner_sr_opcode = entry.owner_sr_opcode & !owner | place.owner_sr_opcode & owner;
            *place = entry;
        }
        // The adapter may write over the front as soon as it is told.
        fence(Ordering::SeqCst);
        for _ in gone {
            // SAFETY: The queue is valid, and there is room for one. rdma-core consumes an entry
            // whose QP it cannot find, though it calls that an error.
            unsafe { (theirs().poll_cq)(self.cq, 1, &mut ibv_wc::default()) };
        }
    }
}
