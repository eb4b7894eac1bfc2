// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Waiting for connection requests.

use super::{
    handshake::Handshake,
    id::{private_data, EventHandler, Id},
    path::sockaddr_ib,
};
use crate::device::Device;
use core::{net::IpAddr, ptr};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    task::might_sleep,
};
use os::{
    bindings,
    loan::Loan,
    net::{Address, Namespace, SocketAddress},
    series::ECONNREFUSED,
};

const BACKLOG: c_int = 128;

/// Handles the requests of a [`Listener`].
pub trait Acceptor: Send + Sync + 'static {
    /// The data with which a request is rejected unless it is adopted, or given other data.
    const REJECTION: &'static [u8];

    /// Context: a task that may sleep, under the handler mutexes of the listener and of the new id.
    fn request(&self, request: ConnectRequest<'_>);
}

/// A request to connect.
pub struct ConnectRequest<'a> {
    raw: *mut bindings::rdma_cm_id,
    handshake: Handshake<'a>,
    data: &'a [u8],
    outcome: &'a mut Outcome,
}

enum Outcome {
    Open,
    Adopted,
    Rejected,
}

impl<'a> ConnectRequest<'a> {
    /// The initiator's data, with padding of unknown length.
    pub fn private_data(&self) -> &'a [u8] {
        self.data
    }

    /// The request's device and addresses.
    pub fn handshake(&self) -> &Handshake<'a> {
        &self.handshake
    }

    /// Takes the request's id, whose later events go to `handler`. `device` must be the request's.
    ///
    /// Dropping the id waits for [`Acceptor::request`] to return, so another task must do that.
    pub fn adopt(
        self,
        device: Loan<Device>,
        handler: impl EventHandler,
    ) -> Result<(Id, Handshake<'a>)> {
        if *self.handshake.device()? != *device {
            return Err(EINVAL);
        }
        // SAFETY: A request exists only within its handler, which returns 0 once it is adopted.
        let id = unsafe { Id::adopt(self.raw, device, handler) }?;
        *self.outcome = Outcome::Adopted;
        Ok((id, self.handshake))
    }

    /// Rejects it with `data`.
    pub fn reject(self, data: &[u8]) {
        // SAFETY: A request exists only within its handler, and this one has not been adopted.
        unsafe { reject(self.raw, data) };
        *self.outcome = Outcome::Rejected;
    }
}

/// # Safety
///
/// `raw` must be the id of a request, and the caller its handler.
unsafe fn reject(raw: *mut bindings::rdma_cm_id, data: &[u8]) {
    let length = u8::try_from(data.len()).unwrap_or(u8::MAX);
    let reason = bindings::IB_CM_REJ_CONSUMER_DEFINED as u8;
    // SAFETY: The id is valid, and the data is copied.
    unsafe { bindings::rdma_reject(raw, data.as_ptr().cast(), length, reason) };
}

/// A port that is reserved on every device, and does not yet get requests.
///
/// # Invariants
///
/// The pointer is an id that is bound to no one device, and that only `drop` destroys.
pub struct BoundPort(*mut bindings::rdma_cm_id);

// SAFETY: Any task may destroy an id.
unsafe impl Send for BoundPort {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for BoundPort {}

impl BoundPort {
    /// Reserves `port` for the family of `any`, which must be an unspecified address.
    pub fn reserve(net: &Namespace, any: IpAddr, port: u16) -> Result<Self> {
        might_sleep();
        if !any.is_unspecified() {
            return Err(EINVAL);
        }
        let mut address = SocketAddress::new(Address { ip: any, scope: 0 }, port);
        // SAFETY: It is a whole address of its family, and unspecified.
        unsafe { Self::bind(net, bindings::RDMA_PS_TCP, address.as_ptr()) }
    }

    /// Reserves `port` for requests from one InfiniBand port to another, which need no IP address.
    pub fn reserve_native(net: &Namespace, port: u16) -> Result<Self> {
        might_sleep();
        let mut address = sockaddr_ib([0; 16], 0, port);
        // SAFETY: It is a whole address of its family, and unspecified.
        unsafe { Self::bind(net, bindings::RDMA_PS_IB, (&raw mut address).cast()) }
    }

    /// # Safety
    ///
    /// `any` must point to a whole, unspecified address.
    unsafe fn bind(
        net: &Namespace,
        space: bindings::rdma_ucm_port_space,
        any: *mut bindings::sockaddr,
    ) -> Result<Self> {
        // SAFETY: Such an id gets no event until it listens, and then it has a handler.
        let raw =
            unsafe { bindings::rust_ib_create_id(net.as_raw(), None, ptr::null_mut(), space) };
        // INVARIANT: The id is new, and an unspecified address binds it to no device.
        let this = Self(from_err_ptr(raw)?);
        // SAFETY: The id is valid, and the address is copied.
        unsafe {
            to_result(bindings::rdma_set_afonly(this.0, 1))?;
            to_result(bindings::rdma_bind_addr(this.0, any))?;
        }
        Ok(this)
    }

    /// Starts to pass requests to `acceptor`.
    pub fn listen<A: Acceptor>(self, acceptor: A) -> Result<Listener<A>> {
        might_sleep();
        let listener = Listener {
            acceptor: KBox::pin(acceptor, GFP_KERNEL)?,
            port: self,
        };
        let raw = listener.port.0;
        // SAFETY: No event comes before `rdma_listen`. The context is what `dispatch` expects,
        // and the listener's field order has it outlive the id.
        to_result(unsafe {
            (*raw).context = ptr::from_ref::<A>(&listener.acceptor).cast_mut().cast();
            (*raw).event_handler = Some(dispatch::<A>);
            bindings::rdma_listen(raw, BACKLOG)
        })?;
        Ok(listener)
    }
}

impl Drop for BoundPort {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: The id is ours by the type invariant. This waits for its handlers.
        unsafe { bindings::rdma_destroy_id(self.0) }
    }
}

/// A port that gets requests until this is dropped.
pub struct Listener<A: Acceptor> {
    port: BoundPort,
    acceptor: Pin<KBox<A>>,
}

/// Context: a task that may sleep, under the handler mutexes of the listener and of `raw`.
///
/// # Safety
///
/// Only the CM may call it, for a listener whose context is an `A`.
unsafe extern "C" fn dispatch<A: Acceptor>(
    raw: *mut bindings::rdma_cm_id,
    event: *mut bindings::rdma_cm_event,
) -> c_int {
    // SAFETY: The event is valid during the call.
    let event = unsafe { &*event };
    if event.event != bindings::RDMA_CM_EVENT_CONNECT_REQUEST {
        return 0;
    }
    let mut outcome = Outcome::Open;
    // SAFETY: The event is a request, and this is its handler. Its id starts with the
    // listener's context, which outlives the listener's handlers.
    let (acceptor, handshake, data) = unsafe {
        (
            &*(*raw).context.cast::<A>(),
            Handshake::new(raw, event, None),
            private_data(event),
        )
    };
    acceptor.request(ConnectRequest {
        raw,
        handshake,
        data,
        outcome: &mut outcome,
    });
    match outcome {
        Outcome::Adopted => return 0,
        // SAFETY: This is the request's handler.
        Outcome::Open => unsafe { reject(raw, A::REJECTION) },
        Outcome::Rejected => {}
    }
    // An error has the CM destroy the id.
    ECONNREFUSED.to_errno()
}
