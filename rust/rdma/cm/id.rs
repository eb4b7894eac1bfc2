// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! One end of a connection, and its events.

use super::{
    ending::Ending,
    handshake::Handshake,
    path::{sockaddr_ib, PathRecord},
    path_query::PathQuery,
    RESOLVE_TIMEOUT,
};
use crate::device::Device;
use core::{net::Ipv6Addr, ptr, slice};
use kernel::{
    error::{from_err_ptr, to_result},
    new_mutex,
    prelude::*,
    sync::Mutex,
    task::might_sleep,
};
use os::{
    bindings,
    loan::Loan,
    net::{Address, Namespace, SocketAddress},
};

/// What happened to a connection.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// The initiator has a device. Next comes [`Handshake::resolve_route`].
    AddrResolved,
    /// The initiator has a path. Next comes [`Handshake::connect`].
    RouteResolved,
    /// The peer accepted, with this data. Next comes [`Handshake::establish`].
    ConnectResponse(&'a [u8]),
    /// The initiator confirmed.
    Established,
    /// The peer's listener refused, with this data.
    Rejected(Ending, &'a [u8]),
    /// The connection is over, or will not be made, for any other reason.
    Ended(Ending),
}

/// Handles the events of one [`Id`].
pub trait EventHandler: Send + Sync + 'static {
    /// Context: a task that may sleep, under the id's handler mutex. Dropping the id takes that
    /// mutex, so it must happen neither here nor under a lock that is taken here.
    fn event(&self, handshake: &mut Handshake<'_>, event: Event<'_>);
}

/// The private data of an event.
///
/// # Safety
///
/// `event` must be a connection request, a reply or a rejection that the CM is delivering.
pub(super) unsafe fn private_data(event: &bindings::rdma_cm_event) -> &[u8] {
    // SAFETY: Such an event uses `conn`, whose data is valid while the event is.
    unsafe {
        let conn = &event.param.conn;
        if conn.private_data.is_null() {
            return &[];
        }
        slice::from_raw_parts(conn.private_data.cast(), conn.private_data_len.into())
    }
}

/// What an id's `context` points to.
#[pin_data]
struct Context {
    /// Absent once the id is disowned.
    #[pin]
    handler: Mutex<Option<KBox<dyn EventHandler>>>,
    #[pin]
    query: PathQuery,
}

/// One connection, or one attempt at it. Dropping it disconnects, and waits for its handler
/// and for the end of its query for a path.
///
/// It holds its device. rdma_cm, which hears of a removal after its users, follows a null pointer
/// if it then finds an id that is resolving a route while that id is being destroyed.
///
/// # Invariants
///
/// `raw` is an id that only `drop` destroys. Its context is `context`, and its handler is
/// `Self::dispatch`.
pub struct Id {
    raw: *mut bindings::rdma_cm_id,
    context: Pin<KBox<Context>>,
}

// SAFETY: Any task may use or destroy an id, and its handler is `Send`.
unsafe impl Send for Id {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for Id {}

impl Id {
    /// An id from which to [`Self::resolve_address`], which is expected to lead to `device`.
    pub fn new(net: &Namespace, device: Loan<Device>, handler: impl EventHandler) -> Result<Self> {
        Self::create(net, Self::context(device, handler)?, bindings::RDMA_PS_TCP)
    }

    /// An id from which to [`Self::resolve_ports`] for `path`, which starts on `device`.
    pub fn for_path(
        net: &Namespace,
        device: Loan<Device>,
        path: &PathRecord,
        handler: impl EventHandler,
    ) -> Result<Self> {
        let space = if path.is_roce() {
            bindings::RDMA_PS_TCP
        } else {
            bindings::RDMA_PS_IB
        };
        Self::create(net, Self::context(device, handler)?, space)
    }

    fn create(
        net: &Namespace,
        context: Pin<KBox<Context>>,
        space: bindings::rdma_ucm_port_space,
    ) -> Result<Self> {
        let pointer = ptr::from_ref(&*context).cast_mut().cast();
        // SAFETY: The context is what `dispatch` expects, and outlives the id.
        let raw = unsafe {
            bindings::rust_ib_create_id(net.as_raw(), Some(Self::dispatch), pointer, space)
        };
        let raw = from_err_ptr(raw)?;
        // INVARIANT: The id was just given this context and `dispatch`.
        Ok(Self { raw, context })
    }

    /// Takes over the id of a connection request.
    ///
    /// # Safety
    ///
    /// The caller must be that request's handler, and return 0 from it if this succeeds.
    pub(super) unsafe fn adopt(
        raw: *mut bindings::rdma_cm_id,
        device: Loan<Device>,
        handler: impl EventHandler,
    ) -> Result<Self> {
        let context = Self::context(device, handler)?;
        // SAFETY: The CM reads these fields under the handler mutex, which the caller holds.
        unsafe {
            (*raw).context = ptr::from_ref(&*context).cast_mut().cast();
            (*raw).event_handler = Some(Self::dispatch);
        }
        // INVARIANT: The id was just given this context and `dispatch`.
        Ok(Self { raw, context })
    }

    fn context(device: Loan<Device>, handler: impl EventHandler) -> Result<Pin<KBox<Context>>> {
        might_sleep();
        let handler: KBox<dyn EventHandler> = KBox::new(handler, GFP_KERNEL)?;
        let context = pin_init!(Context {
            handler <- new_mutex!(Some(handler)),
            query <- PathQuery::new(device),
        });
        KBox::pin_init(context, GFP_KERNEL)
    }

    /// Starts to find the device that leads from `local` to `remote`'s `port`.
    pub fn resolve_address(&mut self, local: Address, remote: Address, port: u16) -> Result {
        might_sleep();
        let (mut from, mut to) = (
            SocketAddress::new(local, 0),
            SocketAddress::new(remote, port),
        );
        // SAFETY: Both are whole addresses of their family.
        unsafe { self.resolve(from.as_ptr(), to.as_ptr()) }
    }

    /// The same between the ends of `path`. On InfiniBand it needs no IP address and asks nobody,
    /// the peer's listener is one of [`super::BoundPort::reserve_native`], and next comes
    /// [`Handshake::set_path`].
    pub fn resolve_ports(&mut self, path: &PathRecord, port: u16) -> Result {
        might_sleep();
        if path.is_roce() {
            let ips = path.gids.map(|gid| Ipv6Addr::from(gid).to_canonical());
            let [local, remote] = ips.map(|ip| Address { ip, scope: 0 });
            return self.resolve_address(local, remote, port);
        }
        let ([ours, theirs], pkey) = (path.gids, path.terms.pkey);
        let (mut from, mut to) = (sockaddr_ib(ours, pkey, 0), sockaddr_ib(theirs, pkey, port));
        // SAFETY: Both are whole addresses of their family.
        unsafe { self.resolve((&raw mut from).cast(), (&raw mut to).cast()) }
    }

    /// # Safety
    ///
    /// Each must point to as much as its family calls for.
    unsafe fn resolve(
        &mut self,
        from: *mut bindings::sockaddr,
        to: *mut bindings::sockaddr,
    ) -> Result {
        let timeout = RESOLVE_TIMEOUT.as_millis() as c_ulong;
        // SAFETY: The id is valid, and the addresses are copied.
        to_result(unsafe { bindings::rdma_resolve_addr(self.raw, from, to, timeout) })
    }

    /// Waits for the handler, and drops it. Returns whether dropping the id would still wait for
    /// the SA. The limits on where to call it are those on dropping the id.
    pub fn disown(&self) -> bool {
        let handler = self.context.handler.lock().take();
        drop(handler);
        self.context.query.is_outstanding()
    }

    /// Context: a task that may sleep, under the id's handler mutex.
    ///
    /// # Safety
    ///
    /// Only the CM may call it, for an id whose context is a `Context`.
    unsafe extern "C" fn dispatch(
        raw: *mut bindings::rdma_cm_id,
        event: *mut bindings::rdma_cm_event,
    ) -> c_int {
        // SAFETY: Destroying the id waits for this call, and comes before its context is freed.
        let (context, event) = unsafe { (&*(*raw).context.cast::<Context>(), &*event) };
        let ending = Ending {
            event: event.event,
            status: event.status,
        };
        let parsed = match event.event {
            bindings::RDMA_CM_EVENT_ADDR_RESOLVED => Event::AddrResolved,
            bindings::RDMA_CM_EVENT_ROUTE_RESOLVED => Event::RouteResolved,
            bindings::RDMA_CM_EVENT_CONNECT_RESPONSE => {
                // SAFETY: The event is a reply.
                Event::ConnectResponse(unsafe { private_data(event) })
            }
            bindings::RDMA_CM_EVENT_ESTABLISHED => Event::Established,
            _ if ending.is_rejection(bindings::IB_CM_REJ_CONSUMER_DEFINED) => {
                // SAFETY: The event is a rejection.
                Event::Rejected(ending, unsafe { private_data(event) })
            }
            _ => Event::Ended(ending),
        };
        if matches!(
            event.event,
            bindings::RDMA_CM_EVENT_ROUTE_RESOLVED
                | bindings::RDMA_CM_EVENT_ROUTE_ERROR
                | bindings::RDMA_CM_EVENT_DEVICE_REMOVAL
        ) {
            context.query.end();
        }
        // SAFETY: This is the id's handler.
        let mut handshake = unsafe { Handshake::new(raw, event, Some(&context.query)) };
        if let Some(handler) = &*context.handler.lock() {
            handler.event(&mut handshake, parsed);
        }
        // Anything else would have the CM destroy an id that `drop` destroys too.
        0
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        might_sleep();
        self.context.query.close();
        // SAFETY: The id is ours by the type invariant. Destroying it sends the peer a disconnect
        // or a rejection, as its state calls for.
        unsafe { bindings::rdma_destroy_id(self.raw) }
    }
}
