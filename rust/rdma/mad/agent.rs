// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A registration with the MAD core, and its callbacks.

use super::{AddressHandle, AhAttr, MadPort, RecvMad, Source, COMMON_SIZE};
use core::ptr::{self, NonNull};
use kernel::{error::from_err_ptr, prelude::*, sync::Arc, task::might_sleep};
use os::{bindings, is_traced, trace};

/// A port's two queue pairs for management.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MadQp {
    /// QP0, for subnet management.
    Smi,
    /// QP1, for the general services.
    Gsi,
}

/// The requests that an agent receives. Each method has one owner on a port.
#[derive(Clone, Copy)]
pub struct RegReq {
    /// The management class.
    pub class: u8,
    /// Its version.
    pub version: u8,
    /// The vendor, in a class that vendors share.
    pub oui: [u8; 3],
    /// A bit for each method.
    pub methods: u128,
}

/// How an agent handles messages of many segments.
#[derive(Clone, Copy)]
pub struct Rmpp {
    /// 0 if it does not.
    pub version: u8,
    /// Whether the core passes single segments, and leaves the protocol to the agent.
    pub by_user: bool,
}

/// How a send ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendStatus {
    /// It went out, and got its reply if it waited for one.
    Done,
    /// Its retries ran out.
    TimedOut,
    /// Its agent was unregistered, or its queue pair flushed.
    Cancelled,
    /// The adapter or the peer's RMPP failed it.
    Failed,
}

/// What an [`Agent`] calls. Dropping the agent waits for these calls.
pub trait MadHandler: Send + Sync + 'static {
    /// A message has arrived. If the core took it for the reply to a send of this agent,
    /// `reply_to` is that send's token, and [`Self::sent`] follows.
    ///
    /// Context: a workqueue that serves the whole port. It may sleep, briefly.
    fn received(&self, message: RecvMad, source: Source<'_>, reply_to: Option<u32>);

    /// A posted send has ended. It is called once for each, with the header as it was sent.
    ///
    /// Context: a workqueue that serves the whole port, or the task that drops the agent.
    fn sent(&self, token: u32, common: &[u8; COMMON_SIZE], status: SendStatus);
}

/// A sender and receiver of MADs. Dropping it cancels its sends.
///
/// # Invariants
///
/// `raw` is an agent on `port` that only `drop` unregisters, and its context is the handler. Each
/// of its sends was posted by `SendMad::post`.
pub struct Agent<H> {
    raw: NonNull<bindings::ib_mad_agent>,
    handler: Arc<H>,
    port: MadPort,
}

// SAFETY: Any task may unregister an agent, and the handler is shared between tasks anyway.
unsafe impl<H: MadHandler> Send for Agent<H> {}
// SAFETY: The core does its own locking.
unsafe impl<H: MadHandler> Sync for Agent<H> {}

impl<H: MadHandler> Agent<H> {
    /// Registers on `qp`. With no `reg_req`, it receives only replies.
    pub fn register(
        port: &MadPort,
        qp: MadQp,
        reg_req: Option<RegReq>,
        rmpp: Rmpp,
        handler: H,
    ) -> Result<Self> {
        might_sleep();
        let handler = Arc::new(handler, GFP_KERNEL)?;
        let mut request = reg_req.map(|reg_req| bindings::ib_mad_reg_req {
            mgmt_class: reg_req.class,
            mgmt_class_version: reg_req.version,
            oui: reg_req.oui,
            method_mask: [reg_req.methods, reg_req.methods >> 64].map(|half| half as c_ulong),
        });
        let qp = match qp {
            MadQp::Smi => bindings::IB_QPT_SMI,
            MadQp::Gsi => bindings::IB_QPT_GSI,
        };
        let flags = match rmpp.by_user {
            true => bindings::IB_MAD_USER_RMPP,
            false => 0,
        };
        // SAFETY: The port is valid, and the core checks and copies the request. The handler is
        // freed only after `drop` has unregistered the agent.
        let raw = from_err_ptr(unsafe {
            bindings::ib_register_mad_agent(
                port.device.as_raw(),
                port.number,
                qp,
                request.as_mut().map_or(ptr::null_mut(), ptr::from_mut),
                rmpp.version,
                Some(Self::sent),
                Some(Self::received),
                Arc::as_ptr(&handler).cast_mut().cast(),
                flags,
            )
        })?;
        // INVARIANT: It was just registered with the handler as its context, and has no sends.
        Ok(Self {
            raw: NonNull::new(raw).ok_or(ENODEV)?,
            handler,
            port: port.clone(),
        })
    }

    /// Context: as [`MadHandler::received`].
    ///
    /// # Safety
    ///
    /// Only the MAD core may call it, for an agent that `register` made.
    unsafe extern "C" fn received(
        agent: *mut bindings::ib_mad_agent,
        cause: *mut bindings::ib_mad_send_buf,
        message: *mut bindings::ib_mad_recv_wc,
    ) {
        if is_traced!(rust_ib_mad_recv) {
            // SAFETY: All is valid during the call, and the message starts with a header.
            unsafe {
                let lid = Source::from_raw(agent, message).ah_attr().lid;
                let mad = (*message).recv_buf.__bindgen_anon_1.mad;
                trace!(rust_ib_mad_recv(
                    agent,
                    mad.cast::<bindings::ib_mad_hdr>(),
                    lid
                ));
            }
        }
        // SAFETY: The context is the handler. `cause` is null or valid during the call, and so is
        // what `message` says of its source. The message itself is ours from here on.
        unsafe {
            // Within one port the core passes the sender's buffer, which may be anybody's.
            let ours = !cause.is_null() && (*cause).mad_agent == agent;
            let reply_to = ours.then(|| (*cause).context[1].addr() as u32);
            let source = Source::from_raw(agent, message);
            (*(*agent).context.cast::<H>()).received(RecvMad::from_raw(message), source, reply_to);
        }
    }

    /// Context: as [`MadHandler::sent`].
    ///
    /// # Safety
    ///
    /// Only the MAD core may call it, for an agent that `register` made.
    unsafe extern "C" fn sent(
        agent: *mut bindings::ib_mad_agent,
        completion: *mut bindings::ib_mad_send_wc,
    ) {
        // SAFETY: The completion is valid during the call.
        let (buffer, status) = unsafe { ((*completion).send_buf, (*completion).status) };
        if is_traced!(rust_ib_mad_done) {
            // SAFETY: The agent and the buffer are valid, and that starts with a header.
            unsafe {
                trace!(rust_ib_mad_done(
                    agent,
                    (*buffer).mad.cast::<bindings::ib_mad_hdr>(),
                    status
                ))
            };
        }
        let status = match status {
            bindings::IB_WC_SUCCESS => SendStatus::Done,
            bindings::IB_WC_RESP_TIMEOUT_ERR => SendStatus::TimedOut,
            bindings::IB_WC_WR_FLUSH_ERR => SendStatus::Cancelled,
            _ => SendStatus::Failed,
        };
        // SAFETY: The core hands back a buffer whose context `post` set. The buffer keeps the
        // agent, and so the handler, from going away, which is why it is freed last.
        unsafe {
            let [address, token] = (*buffer).context;
            (*(*agent).context.cast::<H>()).sent(
                token.addr() as u32,
                &*(*buffer).mad.cast(),
                status,
            );
            drop(Arc::<AddressHandle>::from_raw(address.cast()));
            bindings::ib_free_send_mad(buffer);
        }
    }
}

impl<H> Agent<H> {
    /// What it was registered with. Any context.
    #[inline]
    pub fn handler(&self) -> &H {
        &self.handler
    }

    /// What the upper half of a transaction id must be for the reply to come here. Any context.
    #[inline]
    pub fn transaction_prefix(&self) -> u32 {
        // SAFETY: The field is set at registration.
        unsafe { (*self.as_raw()).hi_tid }
    }

    /// Whether the core segments and reassembles for it. Any context.
    #[inline]
    pub fn has_kernel_rmpp(&self) -> bool {
        // SAFETY: The agent is valid by the type invariant.
        unsafe { bindings::ib_mad_kernel_rmpp_agent(self.as_raw()) != 0 }
    }

    /// A handle that any agent of its port can send by. On RoCE this resolves the peer's Ethernet
    /// address.
    pub fn create_ah(&self, attr: AhAttr) -> Result<AddressHandle> {
        might_sleep();
        // SAFETY: The domain is the core's for the agent's port.
        unsafe { AddressHandle::new(&self.port, self.domain(), attr) }
    }

    /// The core's domain for the port. The core is the last client to let go of a device.
    #[inline]
    pub(super) fn domain(&self) -> *mut bindings::ib_pd {
        // SAFETY: Both fields are set before the agent is handed out.
        unsafe { (*(*self.as_raw()).qp).pd }
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut bindings::ib_mad_agent {
        self.raw.as_ptr()
    }
}

impl<H> Drop for Agent<H> {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: It is ours by the type invariant. This returns after the last callback.
        unsafe { bindings::ib_unregister_mad_agent(self.as_raw()) }
    }
}
