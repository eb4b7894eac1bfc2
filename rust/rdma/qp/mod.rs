// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Reliable connected queue pairs.
//!
//! The one [`SendQueue`] and the one [`ReceiveQueue`] of a [`QueuePair`] own the memory that the
//! adapter uses, and say who may touch which part. When either is dropped it leaves that memory to
//! the pair, which frees it only after the adapter has let go.
//!
//! Each counts its work requests from 0, and a request's number is called its turn.

mod blueprint;
mod chain;
mod frame;
mod on_host;
mod receive;
mod send;
mod transfer;

pub use blueprint::{Blueprint, Created, Kind};
pub use chain::{SendFlags, MAX_SEND_ENTRIES};
pub use receive::{Failure, Polled, ReceiveQueue};
pub use send::SendQueue;

use crate::{bindings, cq::CompletionQueue, device::Device, pd::ProtectionDomain};
use blueprint::Handle;
use core::{
    cell::UnsafeCell,
    mem::ManuallyDrop,
    ops::{Deref, DerefMut},
};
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
    /// The length of the send queue.
    pub sends: usize,
    /// The length of the receive queue.
    pub receives: usize,
    /// The most scatter/gather entries of a send, up to [`MAX_SEND_ENTRIES`]. A receive has one.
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
/// field, so it is destroyed before what it uses. Only the [`Half`] with its index touches each of
/// `bequests`. The adapter has finished with the first `sends_completed` sends.
pub struct QueuePair {
    handle: Handle,
    bequests: [UnsafeCell<Option<KBox<dyn Send>>>; 2],
    sends_completed: Atomic<u64>,
    shape: Shape,
    completions: Arc<CompletionQueue>,
    domain: Arc<ProtectionDomain>,
}

// SAFETY: Any task may destroy a QP.
unsafe impl Send for QueuePair {}
// SAFETY: Drivers lock their QPs, and the invariant gives each bequest one user.
unsafe impl Sync for QueuePair {}

/// The sole right to post one kind of work. There is one with each `INDEX` for a pair.
pub struct Half<const INDEX: usize>(Arc<QueuePair>);

/// What a [`SendQueue`] is made from.
pub type SendHalf = Half<0>;
/// What a [`ReceiveQueue`] is made from. It also collects the completions of both halves.
pub type ReceiveHalf = Half<1>;

/// The memory of one half, which goes to the pair when this is dropped.
struct Held<T: Send + 'static, const INDEX: usize> {
    memory: ManuallyDrop<KBox<T>>,
    half: Half<INDEX>,
}

impl<T: Send, const INDEX: usize> Held<T, INDEX> {
    fn new(half: Half<INDEX>, memory: T) -> Result<Self> {
        let memory = ManuallyDrop::new(KBox::new(memory, GFP_KERNEL)?);
        Ok(Self { memory, half })
    }

    #[inline]
    fn pair(&self) -> &QueuePair {
        &self.half.0
    }
}

impl<T: Send, const INDEX: usize> Deref for Held<T, INDEX> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.memory
    }
}

impl<T: Send, const INDEX: usize> DerefMut for Held<T, INDEX> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.memory
    }
}

impl<T: Send, const INDEX: usize> Drop for Held<T, INDEX> {
    fn drop(&mut self) {
        // SAFETY: The box is not used again, and the bequest is this half's alone.
        unsafe {
            let memory: KBox<dyn Send> = ManuallyDrop::<KBox<T>>::take(&mut self.memory);
            let [send, receive] = &self.pair().bequests;
            *(if INDEX == 0 { send } else { receive }).get() = Some(memory);
        }
    }
}

impl QueuePair {
    /// Makes a QP in the reset state, and a completion queue that it cannot overflow.
    ///
    /// `verb` is [`Blueprint::create`], or a provider's own way of doing that.
    pub fn create(
        domain: &Arc<ProtectionDomain>,
        shape: Shape,
        verb: impl for<'a> FnOnce(Blueprint<'a>) -> Result<Created<'a>>,
    ) -> Result<(Arc<Self>, SendHalf, ReceiveHalf)> {
        if !(1..=MAX_SEND_ENTRIES).contains(&shape.send_entries) {
            return Err(EINVAL);
        }
        let length = shape.sends.checked_add(shape.receives).ok_or(EINVAL)?;
        let completions = CompletionQueue::new(domain.device(), length)?;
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
            bequests: Default::default(),
            sends_completed: Atomic::new(0),
            shape,
            completions,
            domain: domain.clone(),
        };
        let pair = Arc::new(pair, GFP_KERNEL)?;
        Ok((pair.clone(), Half(pair.clone()), Half(pair)))
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut bindings::ib_qp {
        self.handle.0
    }

    /// The pair's domain. Any context.
    #[inline]
    pub fn domain(&self) -> &Arc<ProtectionDomain> {
        &self.domain
    }

    /// The pair's device. Any context.
    #[inline]
    pub fn device(&self) -> &Device {
        self.domain.device()
    }

    /// What it was made for. Any context.
    #[inline]
    pub fn shape(&self) -> Shape {
        self.shape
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
