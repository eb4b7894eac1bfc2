// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Reliable connected queue pairs.
//!
//! The one [`SendQueue`] and the one [`ReceiveQueue`] of a [`QueuePair`] own the memory that the
//! adapter uses, and say who may touch which part. When either is dropped it leaves that memory to
//! the QP, which frees it only after the adapter has let go.
//!
//! Each counts its work requests from 0, and a request's number is its `wr_id`.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

mod chain;
mod drain;
mod frame;
mod gather;
mod init_attr;
mod loopback;
mod receive;
mod ring;
mod send;
mod send_mr;
mod transfer;
mod wc;
mod wr;

pub use chain::SendFlags;
pub use gather::{Layout, Opened};
pub use init_attr::{NewQp, QpInitAttr, QpType};
pub use receive::{Polled, ReceiveQueue};
pub use ring::{Received, RecvRing};
pub use send::{SendQueue, MAX_SEND_MRS};
pub use send_mr::SendMr;
pub use wc::WcError;
pub use wr::{Opcode, RdmaWr};

use crate::{cq::CompletionQueue, device::Device, event::QueueEvent, pd::ProtectionDomain};
use core::{
    cell::UnsafeCell,
    mem::{self, ManuallyDrop},
    ops::{Deref, DerefMut},
};
use init_attr::Handle;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{atomic::Atomic, Arc},
    task::might_sleep,
};
use os::{bindings, ordered::Published};

/// The most SGEs that a send uses.
pub const MAX_SEND_SGE: usize = 8;

/// The most work requests in one call to the driver.
const CHAIN_LENGTH: usize = 16;

/// The dimensions of a [`QueuePair`].
#[derive(Clone, Copy, Debug)]
pub struct QpCap {
    /// The length of the send queue.
    pub max_send_wr: usize,
    /// The length of the receive queue.
    pub max_recv_wr: usize,
    /// The most SGEs of a send, up to [`MAX_SEND_SGE`]. A receive has one.
    pub max_send_sge: usize,
}

/// A queue pair's attributes, as the driver reports them.
#[derive(Clone, Copy, Debug)]
pub struct QpAttr {
    /// The QP's number.
    pub qp_num: u32,
    /// The retransmissions after a local ACK timeout.
    pub retry_cnt: u8,
    /// The retransmissions after an RNR NAK. 7 is for ever.
    pub rnr_retry: u8,
    /// The local ACK timeout is 4.096 µs times two to this power.
    pub timeout: u8,
    /// The most SGEs of a send.
    pub max_send_sge: u32,
    /// The most SGEs of a receive.
    pub max_recv_sge: u32,
}

/// A reliable connected queue pair.
///
/// # Invariants
///
/// `handle` is a QP of `domain`, and the only one that completes on `completions`. Only the
/// [`Half`] with its index touches each of `orphans`, which is where it leaves its memory. The
/// first `sends_completed` sends have succeeded.
pub struct QueuePair {
    handle: Handle,
    orphans: [UnsafeCell<Option<KBox<dyn Send>>>; 2],
    sends_completed: Published<u64>,
    /// One more than the last `wr_id` of a send that has failed or been flushed, or 0.
    sends_failed: Atomic<u64>,
    cap: QpCap,
    completions: Arc<CompletionQueue>,
    domain: Arc<ProtectionDomain>,
}

// SAFETY: Any task may destroy a QP.
unsafe impl Send for QueuePair {}
// SAFETY: Drivers lock their QPs, and the invariant gives each of `orphans` one user.
unsafe impl Sync for QueuePair {}

/// The sole right to post one kind of work. There is one with each `INDEX` for a QP.
pub struct Half<const INDEX: usize>(Arc<QueuePair>);

/// What a [`SendQueue`] is made from.
pub type SendHalf = Half<0>;
/// What a [`ReceiveQueue`] is made from. It also collects the completions of both halves.
pub type ReceiveHalf = Half<1>;

/// The memory of one half, which goes to the QP when this is dropped.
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
    fn qp(&self) -> &QueuePair {
        &self.half.0
    }

    #[inline]
    fn split(&mut self) -> (&mut T, &QueuePair) {
        (&mut self.memory, &self.half.0)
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
        // SAFETY: The box is not used again, and the place is this half's alone.
        unsafe {
            let memory: KBox<dyn Send> = ManuallyDrop::<KBox<T>>::take(&mut self.memory);
            let [send, receive] = &self.qp().orphans;
            *(if INDEX == 0 { send } else { receive }).get() = Some(memory);
        }
    }
}

impl QueuePair {
    /// Makes a QP in the reset state, and a completion queue that it cannot overflow.
    ///
    /// `verb` is [`QpInitAttr::create`], or a provider's own way of doing that.
    pub fn create(
        domain: &Arc<ProtectionDomain>,
        cap: QpCap,
        verb: impl for<'a> FnOnce(QpInitAttr<'a>) -> Result<NewQp<'a>>,
    ) -> Result<(Arc<Self>, SendHalf, ReceiveHalf)> {
        might_sleep();
        if !(1..=MAX_SEND_SGE).contains(&cap.max_send_sge) {
            return Err(EINVAL);
        }
        let length = cap.max_send_wr.checked_add(cap.max_recv_wr).ok_or(EINVAL)?;
        let completions = CompletionQueue::new(domain.device(), length)?;
        let attributes = bindings::ib_qp_init_attr {
            event_handler: Some(CompletionQueue::event),
            qp_context: completions.context(),
            send_cq: completions.as_raw(),
            recv_cq: completions.as_raw(),
            cap: bindings::ib_qp_cap {
                max_send_wr: cap.max_send_wr.try_into()?,
                max_recv_wr: cap.max_recv_wr.try_into()?,
                max_send_sge: cap.max_send_sge.try_into()?,
                max_recv_sge: 1,
                ..Default::default()
            },
            sq_sig_type: bindings::IB_SIGNAL_REQ_WR,
            qp_type: bindings::IB_QPT_RC,
            ..Default::default()
        };
        // SAFETY: The domain and the completion queue are valid, and the QP will hold both.
        let init_attr = unsafe { QpInitAttr::new(domain.as_raw(), attributes) }?;
        let created = verb(init_attr).inspect_err(|_| {
            // `verb` may have made a QP and leaked it.
            if completions.has_qp() {
                mem::forget((completions.clone(), domain.clone()));
            }
        })?;

        // INVARIANT: The QP was made with this domain and this new queue, and nothing is posted.
        let qp = Self {
            handle: created.handle,
            orphans: Default::default(),
            sends_completed: Published::new(0),
            sends_failed: Atomic::new(0),
            cap,
            completions,
            domain: domain.clone(),
        };
        let qp = Arc::new(qp, GFP_KERNEL)?;
        Ok((qp.clone(), Half(qp.clone()), Half(qp)))
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut bindings::ib_qp {
        self.handle.0
    }

    /// The QP's domain. Any context.
    #[inline]
    pub fn domain(&self) -> &Arc<ProtectionDomain> {
        &self.domain
    }

    /// The QP's device. Any context.
    #[inline]
    pub fn device(&self) -> &Device {
        self.domain.device()
    }

    /// What it was made for. Any context.
    #[inline]
    pub fn cap(&self) -> QpCap {
        self.cap
    }

    /// The queue on which the QP's work completes. Any context.
    pub fn completions(&self) -> &Arc<CompletionQueue> {
        &self.completions
    }

    /// The QP's number. Any context.
    pub fn number(&self) -> u32 {
        // SAFETY: The field is set when the QP is made.
        unsafe { (*self.handle.0).qp_num }
    }

    /// Has `handler` called for each event of the QP and of its completion queue. It may be called
    /// in any context, under the driver's locks. Fails with `EBUSY` if there is one already.
    pub fn on_event(&self, handler: impl Fn(QueueEvent) + Send + Sync + 'static) -> Result {
        might_sleep();
        self.completions
            .set_event_handler(KBox::new(handler, GFP_KERNEL)?)
    }

    /// Asks the driver for the QP's attributes.
    pub fn query(&self) -> Result<QpAttr> {
        might_sleep();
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
        Ok(QpAttr {
            qp_num: self.number(),
            retry_cnt: now.retry_cnt,
            rnr_retry: now.rnr_retry,
            timeout: now.timeout,
            max_send_sge: now.cap.max_send_sge,
            max_recv_sge: now.cap.max_recv_sge,
        })
    }

    /// Changes the QP's state.
    ///
    /// # Safety
    ///
    /// The fields that `mask` names must be valid for the QP's device, and the new state must
    /// not be the reset state, which would forget posted work.
    pub(crate) unsafe fn modify(
        &self,
        attributes: &mut bindings::ib_qp_attr,
        mask: c_int,
    ) -> Result {
        might_sleep();
        // SAFETY: The QP is valid, and the caller vouches for the attributes.
        to_result(unsafe { bindings::ib_modify_qp(self.handle.0, attributes, mask) })
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        if self.handle.destroy().is_err() {
            mem::forget((
                mem::take(&mut self.orphans),
                self.completions.clone(),
                self.domain.clone(),
            ));
        }
    }
}
