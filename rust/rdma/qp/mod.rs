// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Reliable connected queue pairs, each with a ring of buffers for either direction.
//!
//! The [`QueuePair`] owns the buffers and frees them only after the adapter has let go of it.
//! The one [`SendQueue`] and the one [`ReceiveQueue`] say who may touch which buffer until then.
//! Each counts its work requests from 0, and a request's number is called its turn.

mod blueprint;
mod receive;
mod send;

pub use blueprint::{Blueprint, Created, Kind};
pub use receive::{Failure, Polled, ReceiveQueue};
pub use send::{SendFlags, SendQueue, SendSlot};

use crate::{
    bindings,
    cq::CompletionQueue,
    device::Device,
    dma::{self, Buffers, MappedSpan},
    pd::ProtectionDomain,
};
use blueprint::Handle;
use core::cell::UnsafeCell;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{atomic::Atomic, Arc},
};

/// The most work requests in one call to the driver.
const CHAIN_LENGTH: usize = 16;

/// Set in the identifier of a receive. The rest of an identifier is the request's turn.
const RECEIVE_BIT: u64 = 1 << 63;

/// The dimensions of a [`QueuePair`].
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The number of send buffers.
    pub sends: usize,
    /// The number of receive buffers.
    pub receives: usize,
    /// The size of each buffer.
    pub buffer_size: usize,
    /// The most scatter/gather entries of a send. A receive has one.
    pub send_entries: usize,
}

/// A queue pair's attributes, as the driver reports them.
#[derive(Clone, Copy, Debug)]
pub struct Attributes {
    /// The QP's number.
    pub number: u32,
    /// How often a packet is resent for want of an acknowledgement.
    pub retry_count: u8,
    /// How often it is resent to a receiver that is not ready. 7 is for ever.
    pub rnr_retry: u8,
    /// The wait for an acknowledgement is 4.096 µs times two to this power.
    pub ack_timeout: u8,
    /// The most scatter/gather entries of a send.
    pub send_entries: u32,
    /// The most scatter/gather entries of a receive.
    pub receive_entries: u32,
}

/// A reliable connected queue pair.
///
/// # Invariants
///
/// `handle` is a QP of `domain`, and the only one that completes on `completions`. It is the first
/// field, so it is destroyed before what it uses. There is one of `spans` for each of
/// `send_buffers`, and only the [`SendQueue`] touches those two. Only the [`ReceiveQueue`] touches
/// `receive_buffers`. The adapter has finished with the first `sends_completed` sends.
pub struct QueuePair {
    handle: Handle,
    spans: KVVec<UnsafeCell<Option<MappedSpan>>>,
    send_buffers: Buffers,
    receive_buffers: Buffers,
    sends_completed: Atomic<u64>,
    send_entries: usize,
    completions: Arc<CompletionQueue>,
    domain: Arc<ProtectionDomain>,
}

// SAFETY: Any task may destroy a QP.
unsafe impl Send for QueuePair {}
// SAFETY: Drivers lock their QPs, and the invariant gives each buffer and span one user.
unsafe impl Sync for QueuePair {}

/// A new [`QueuePair`] and the means to use it.
pub struct Queues {
    /// For the connection manager to connect.
    pub pair: Arc<QueuePair>,
    /// The sending half.
    pub send: SendQueue,
    /// The receiving half, which also collects the completions of both.
    pub receive: ReceiveQueue,
}

impl QueuePair {
    /// Makes a QP in the reset state, and a completion queue that it cannot overflow.
    ///
    /// `verb` is [`Blueprint::create`], or a provider's own way of doing that.
    pub fn create(
        domain: &Arc<ProtectionDomain>,
        shape: Shape,
        verb: impl for<'a> FnOnce(Blueprint<'a>) -> Result<Created<'a>>,
    ) -> Result<Queues> {
        let device = domain.device();
        let length = shape.sends.checked_add(shape.receives).ok_or(EINVAL)?;
        let completions = CompletionQueue::new(device, length)?;
        let buffers = |count, direction| Buffers::new(device, count, shape.buffer_size, direction);
        let send_buffers = buffers(shape.sends, dma::TO_DEVICE)?;
        let receive_buffers = buffers(shape.receives, dma::FROM_DEVICE)?;
        let mut spans = KVVec::with_capacity(shape.sends, GFP_KERNEL)?;
        for _ in 0..shape.sends {
            spans.push(UnsafeCell::new(None), GFP_KERNEL)?;
        }

        let attributes = bindings::ib_qp_init_attr {
            send_cq: completions.as_raw(),
            recv_cq: completions.as_raw(),
            cap: bindings::ib_qp_cap {
                max_send_wr: shape.sends.try_into()?,
                max_recv_wr: shape.receives.try_into()?,
                max_send_sge: shape.send_entries.try_into()?,
                max_recv_sge: 1,
                ..Default::default()
            },
            sq_sig_type: bindings::IB_SIGNAL_REQ_WR,
            qp_type: bindings::IB_QPT_RC,
            ..Default::default()
        };
        // SAFETY: The domain and the completion queue are valid, and the pair will hold both.
        let created = verb(unsafe { Blueprint::new(domain.as_raw(), attributes) }?)?;

        let pair = Self {
            handle: created.handle,
            spans,
            send_buffers,
            receive_buffers,
            sends_completed: Atomic::new(0),
            send_entries: shape.send_entries,
            completions,
            domain: domain.clone(),
        };
        let pair = Arc::new(pair, GFP_KERNEL)?;
        Ok(Queues {
            send: SendQueue::new(pair.clone())?,
            receive: ReceiveQueue::new(pair.clone())?,
            pair,
        })
    }

    /// The pair's device. Any context.
    #[inline]
    pub fn device(&self) -> &Device {
        self.domain.device()
    }

    /// The queue on which the pair's work completes. Any context.
    pub fn completions(&self) -> &Arc<CompletionQueue> {
        &self.completions
    }

    /// The QP's number. Any context.
    pub fn number(&self) -> u32 {
        // SAFETY: The field is set when the QP is made.
        unsafe { (*self.handle.0).qp_num }
    }

    /// Asks the driver for the QP's attributes.
    pub fn query(&self) -> Result<Attributes> {
        let mut now = bindings::ib_qp_attr::default();
        let mut initial = bindings::ib_qp_init_attr::default();
        let mask = bindings::IB_QP_RETRY_CNT
            | bindings::IB_QP_RNR_RETRY
            | bindings::IB_QP_TIMEOUT
            | bindings::IB_QP_CAP;
        // SAFETY: The QP is valid, and both structs are valid for writes.
        to_result(unsafe {
            bindings::ib_query_qp(self.handle.0, &mut now, mask as c_int, &mut initial)
        })?;
        Ok(Attributes {
            number: self.number(),
            retry_count: now.retry_cnt,
            rnr_retry: now.rnr_retry,
            ack_timeout: now.timeout,
            send_entries: now.cap.max_send_sge,
            receive_entries: now.cap.max_recv_sge,
        })
    }

    /// Changes the QP's state.
    ///
    /// # Safety
    ///
    /// The fields that `mask` names must be valid for the pair's device, and the new state must
    /// not be the reset state, which would forget posted work.
    pub(crate) unsafe fn modify(
        &self,
        attributes: &mut bindings::ib_qp_attr,
        mask: c_int,
    ) -> Result {
        // SAFETY: The QP is valid, and the caller vouches for the attributes.
        to_result(unsafe { bindings::ib_modify_qp(self.handle.0, attributes, mask) })
    }
}
