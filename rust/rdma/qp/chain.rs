// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Work requests for the send queue, gathered into chains.

use super::{QueuePair, CHAIN_LENGTH, MAX_SEND_SGE};
use crate::trace;
use core::ptr;
use kernel::{error::to_result, prelude::*};
use os::bindings;

/// What a send asks for.
#[derive(Clone, Copy, Debug, Default)]
pub struct SendFlags {
    /// A completion. Memory comes back only when a send at or after it has one.
    pub signaled: bool,
    /// A solicited event at the receiver.
    pub solicited: bool,
    /// The same if it is signaled, which the queue may decide for itself.
    pub solicited_if_signaled: bool,
    /// To start only when earlier reads and atomics have finished.
    pub fenced: bool,
    /// Immediate data in host order, unless it is 0.
    pub immediate: u32,
}

/// Each kind starts with the plain one.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) union AnyWr {
    pub(super) plain: bindings::ib_send_wr,
    pub(super) rdma: bindings::ib_rdma_wr,
    pub(super) atomic: bindings::ib_atomic_wr,
    pub(super) reg: bindings::ib_reg_wr,
}

/// The SGEs of one work request, by their bus addresses.
#[derive(Clone, Copy)]
pub(super) struct SgList {
    pub(super) list: [bindings::ib_sge; MAX_SEND_SGE],
    pub(super) count: usize,
}

impl SgList {
    pub(super) fn new(qp: &QueuePair) -> Self {
        let entry = bindings::ib_sge {
            lkey: qp.domain.local_key(),
            ..Default::default()
        };
        Self {
            list: [entry; MAX_SEND_SGE],
            count: 0,
        }
    }

    /// Does nothing if the list is full.
    #[inline]
    pub(super) fn push(&mut self, addr: u64, length: u32) {
        if let Some(entry) = self.list.get_mut(self.count) {
            (entry.addr, entry.length) = (addr, length);
            self.count += 1;
        }
    }

    #[inline]
    pub(super) fn as_slice(&self) -> &[bindings::ib_sge] {
        self.list.get(..self.count).unwrap_or_default()
    }
}

#[derive(Clone, Copy)]
struct ChainedWr {
    work: AnyWr,
    list: [bindings::ib_sge; MAX_SEND_SGE],
}

/// The work requests of a send queue.
///
/// # Invariants
///
/// The last `chained` of the `pushed` work requests are in `requests`, and have yet to be posted.
/// Fewer than `interval` work requests have passed since the signaled one before `signaled`. The
/// adapter has been given no work request that follows one which it was not given.
pub(super) struct WrChain {
    requests: KVec<ChainedWr>,
    chained: usize,
    pushed: u64,
    signaled: u64,
    interval: u64,
    is_halted: bool,
    /// The work request that the driver would not take.
    pub(super) refused: Option<u64>,
}

// SAFETY: The pointers in `requests` are set and used within one call of `post`.
unsafe impl Send for WrChain {}

impl WrChain {
    pub(super) fn new(qp: &QueuePair) -> Result<Self> {
        let request = ChainedWr {
            work: AnyWr {
                atomic: Default::default(),
            },
            list: Default::default(),
        };
        // INVARIANT: Nothing has been pushed.
        Ok(Self {
            requests: KVec::from_elem(request, CHAIN_LENGTH, GFP_KERNEL)?,
            chained: 0,
            pushed: 0,
            signaled: 0,
            // A full queue then always holds a completion that makes room.
            interval: (qp.cap.max_send_wr as u64 / 2).max(1),
            is_halted: false,
            refused: None,
        })
    }

    #[inline]
    pub(super) fn pushed(&self) -> u64 {
        self.pushed
    }

    /// How many work requests will have completed when the last signaled one has.
    #[inline]
    pub(super) fn signaled(&self) -> u64 {
        self.signaled
    }

    /// Takes the next work request, posting the chain if that fills it. `describe` sets the fields
    /// that `opcode` has beyond the plain ones.
    ///
    /// # Safety
    ///
    /// The queue must have room. The memory that `sges` names must be mapped, and belong to the
    /// adapter until the work request has completed or the QP is destroyed, whether or not this
    /// succeeds.
    #[inline(always)]
    pub(super) unsafe fn push(
        &mut self,
        qp: &QueuePair,
        opcode: bindings::ib_wr_opcode,
        sges: &[bindings::ib_sge],
        flags: SendFlags,
        describe: impl FnOnce(&mut AnyWr),
    ) -> Result {
        let request = self.requests.get_mut(self.chained).ok_or(EINVAL)?;
        match (sges, &mut request.list) {
            // The usual case, without a call to copy.
            ([only], [first, ..]) => *first = *only,
            ([], _) => {}
            (_, list) => list
                .get_mut(..sges.len())
                .ok_or(EINVAL)?
                .copy_from_slice(sges),
        }
        describe(&mut request.work);
        let wr_id = self.pushed;
        self.pushed += 1;
        let signaled = flags.signaled || self.pushed - self.signaled >= self.interval;
        if signaled {
            self.signaled = self.pushed;
        }
        let solicited = flags.solicited || (flags.solicited_if_signaled && signaled);
        let flag = |wanted, flag: bindings::ib_send_flags| if wanted { flag as c_int } else { 0 };
        request.work.plain.__bindgen_anon_1.wr_id = wr_id;
        request.work.plain.opcode = opcode;
        request.work.plain.num_sge = sges.len() as c_int;
        request.work.plain.send_flags = flag(signaled, bindings::IB_SEND_SIGNALED)
            | flag(solicited, bindings::IB_SEND_SOLICITED)
            | flag(flags.fenced, bindings::IB_SEND_FENCE);
        // INVARIANT: The request is in `requests`, and was signaled if the interval was up.
        self.chained += 1;
        match self.chained == CHAIN_LENGTH {
            true => self.post_full(qp),
            false => Ok(()),
        }
    }

    #[inline(never)]
    fn post_full(&mut self, qp: &QueuePair) -> Result {
        self.post(qp)
    }

    /// The same for a SEND.
    ///
    /// # Safety
    ///
    /// As for [`Self::push`].
    #[inline(always)]
    pub(super) unsafe fn push_send(
        &mut self,
        qp: &QueuePair,
        sges: &[bindings::ib_sge],
        flags: SendFlags,
    ) -> Result {
        let opcode = match flags.immediate {
            0 => bindings::IB_WR_SEND,
            _ => bindings::IB_WR_SEND_WITH_IMM,
        };
        let describe = |work: &mut AnyWr| work.plain.ex.imm_data = flags.immediate.to_be();
        // SAFETY: The caller vouches for it.
        unsafe { self.push(qp, opcode, sges, flags, describe) }
    }

    /// Passes over numbers that were kept for work requests, and are not needed. A work request
    /// must follow.
    #[inline]
    pub(super) fn skip(&mut self, count: u64) {
        self.pushed += count;
    }

    pub(super) fn halt(&mut self) {
        self.is_halted = true;
    }

    #[inline]
    pub(super) fn post(&mut self, qp: &QueuePair) -> Result {
        let mut first = ptr::null_mut();
        let chained = self.requests.get_mut(..self.chained).unwrap_or_default();
        for request in chained.iter_mut().rev() {
            request.work.plain.next = first;
            request.work.plain.sg_list = request.list.as_mut_ptr();
            first = (&raw mut request.work).cast();
        }
        self.chained = 0;
        if first.is_null() || self.is_halted {
            return Ok(());
        }
        let mut bad = ptr::null();
        // SAFETY: The driver copies the chain, and `push` was promised the memory that it names.
        let posted = unsafe { trace::post_send(qp.as_raw(), first, &mut bad) };
        to_result(posted).inspect_err(|_| {
            // A later work request's completion would pass for that of the lost ones.
            self.halt();
            // SAFETY: A driver names a request of the chain, or none.
            self.refused = unsafe { bad.as_ref().map(|bad| bad.__bindgen_anon_1.wr_id) };
        })
    }
}
