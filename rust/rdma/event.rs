// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Asynchronous events of devices, ports, completion queues and queue pairs.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use crate::device::Device;
use kernel::{container_of, prelude::*, task::might_sleep, types::Opaque};
use os::{bindings, loan::Loan};

/// An event of a device, or of the port with this number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceEvent {
    /// The device has failed.
    Fatal,
    /// The port has become active.
    PortActive(u32),
    /// The port is no longer active.
    PortError(u32),
    /// The port has another LID.
    LidChange(u32),
    /// The port's P_Key table has changed.
    PkeyChange(u32),
    /// The port's GID table has changed.
    GidChange(u32),
    /// The port has another subnet manager.
    SmChange(u32),
    /// The subnet manager asks the port's clients to register again.
    ClientReregister(u32),
}

impl DeviceEvent {
    fn of(event: &bindings::ib_event) -> Option<Self> {
        let of_port = match event.event {
            bindings::IB_EVENT_DEVICE_FATAL => return Some(Self::Fatal),
            bindings::IB_EVENT_PORT_ACTIVE => Self::PortActive,
            bindings::IB_EVENT_PORT_ERR => Self::PortError,
            bindings::IB_EVENT_LID_CHANGE => Self::LidChange,
            bindings::IB_EVENT_PKEY_CHANGE => Self::PkeyChange,
            bindings::IB_EVENT_GID_CHANGE => Self::GidChange,
            bindings::IB_EVENT_SM_CHANGE => Self::SmChange,
            bindings::IB_EVENT_CLIENT_REREGISTER => Self::ClientReregister,
            _ => return None,
        };
        // SAFETY: Each of those events names a port.
        Some(of_port(unsafe { event.element.port_num }))
    }
}

/// An event of a queue pair, or of its completion queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueEvent {
    /// The completion queue has overflowed, or cannot be written.
    CqError,
    /// The QP has failed in a way that no completion can report.
    QpFatal,
    /// The QP has failed on an invalid request of the peer's.
    QpRequestError,
    /// The QP has failed on a request of the peer's that broke an MR's rights or bounds.
    QpAccessError,
    /// The first packet has arrived while the QP was only ready to receive.
    CommEstablished,
}

impl QueueEvent {
    pub(crate) fn of(event: &bindings::ib_event) -> Option<Self> {
        match event.event {
            bindings::IB_EVENT_CQ_ERR => Some(Self::CqError),
            bindings::IB_EVENT_QP_FATAL => Some(Self::QpFatal),
            bindings::IB_EVENT_QP_REQ_ERR => Some(Self::QpRequestError),
            bindings::IB_EVENT_QP_ACCESS_ERR => Some(Self::QpAccessError),
            bindings::IB_EVENT_COMM_EST => Some(Self::CommEstablished),
            _ => None,
        }
    }
}

struct Watcher {
    raw: Opaque<bindings::ib_event_handler>,
    handler: KBox<dyn Fn(DeviceEvent) + Send + Sync>,
    _device: Loan<Device>,
}

/// Hears the events of one device and its ports, until this is dropped.
///
/// # Invariants
///
/// The watcher is registered.
pub struct EventWatch(Pin<KBox<Watcher>>);

// SAFETY: Any task may unregister a handler, and the closure is `Send`.
unsafe impl Send for EventWatch {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for EventWatch {}

impl EventWatch {
    /// `handler` is called in a task, perhaps under the lock of a GID table.
    pub fn new(
        device: &Loan<Device>,
        handler: impl Fn(DeviceEvent) + Send + Sync + 'static,
    ) -> Result<Self> {
        might_sleep();
        let watcher = Watcher {
            raw: Opaque::new(bindings::ib_event_handler {
                device: device.as_raw(),
                handler: Some(Self::event),
                ..Default::default()
            }),
            handler: KBox::new(handler, GFP_KERNEL)?,
            _device: device.clone(),
        };
        let watcher = KBox::pin(watcher, GFP_KERNEL)?;
        // SAFETY: The handler is pinned and holds its device, and `drop` unregisters it.
        unsafe { bindings::ib_register_event_handler(watcher.raw.get()) };
        // INVARIANT: It was just registered.
        Ok(Self(watcher))
    }

    /// Context: a task, under the device's lock of its handlers.
    ///
    /// # Safety
    ///
    /// Only the RDMA core may call it, with the `raw` of a watcher.
    unsafe extern "C" fn event(
        raw: *mut bindings::ib_event_handler,
        event: *mut bindings::ib_event,
    ) {
        // SAFETY: Unregistering waits for this call, and the event is valid during it.
        let (watcher, event) = unsafe {
            (
                &*container_of!(Opaque::cast_from(raw), Watcher, raw),
                &*event,
            )
        };
        if let Some(event) = DeviceEvent::of(event) {
            (watcher.handler)(event);
        }
    }
}

impl Drop for EventWatch {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: It is registered by the type invariant.
        unsafe { bindings::ib_unregister_event_handler(self.0.raw.get()) }
    }
}
