// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A queue pair that is about to be made, for a provider of verbs to check and create.

use crate::device::Device;
use core::{marker::PhantomData, mem::ManuallyDrop};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    task::might_sleep,
};
use os::{bindings, series::EPROTOTYPE};

/// Ties a [`NewQp`] to the one [`QpInitAttr`] that it came from, by being invariant.
type Brand<'a> = PhantomData<fn(&'a ()) -> &'a ()>;

/// The transport service of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpType {
    /// RC.
    ReliableConnected,
    /// UC.
    UnreliableConnected,
    /// UD.
    Datagram,
    /// A management, raw or XRC queue pair.
    Other,
}

/// An `ib_qp` that is destroyed when dropped. It is null once that has been tried.
pub(super) struct Handle(pub(super) *mut bindings::ib_qp);

impl Handle {
    /// After an error the adapter may still be using the QP, its queues and its memory.
    pub(super) fn destroy(&mut self) -> Result {
        let raw = core::mem::replace(&mut self.0, core::ptr::null_mut());
        if raw.is_null() {
            return Ok(());
        }
        might_sleep();
        // SAFETY: The QP is ours. The driver succeeds only when the adapter has let go of it.
        to_result(unsafe { bindings::rust_ib_destroy_qp(raw) })
            .inspect_err(|error| pr_err!("a QP cannot be destroyed: {error:?}\n"))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // Only a QP that has never been given memory is still here.
        let _ = self.destroy();
    }
}

/// What a queue pair is to be made from.
///
/// # Invariants
///
/// `domain` and what `attributes` point to are valid during `'a`, and belong to one device. The
/// attributes have both completion queues, and none of the drivers' private flags.
pub struct QpInitAttr<'a> {
    domain: *mut bindings::ib_pd,
    attributes: bindings::ib_qp_init_attr,
    _brand: Brand<'a>,
}

/// A queue pair that was made from a [`QpInitAttr`]. Dropping it destroys it.
pub struct NewQp<'a> {
    pub(super) handle: Handle,
    pub(crate) granted: bindings::ib_qp_cap,
    _brand: Brand<'a>,
}

impl NewQp<'_> {
    pub(crate) fn into_raw(self) -> *mut bindings::ib_qp {
        ManuallyDrop::new(self).handle.0
    }
}

impl<'a> QpInitAttr<'a> {
    /// Fails with `EINVAL` unless the parts fit together.
    ///
    /// # Safety
    ///
    /// `domain`, and each pointer in `attributes` that is not null, must be valid during `'a` and
    /// for as long as the queue pair lives.
    pub(crate) unsafe fn new(
        domain: *mut bindings::ib_pd,
        attributes: bindings::ib_qp_init_attr,
    ) -> Result<Self> {
        let (send, receive, shared) = (attributes.send_cq, attributes.recv_cq, attributes.srq);
        // SAFETY: Each is valid or null, and its device is set when it is made.
        let on_one_device = unsafe {
            let device = (*domain).device;
            [send, receive]
                .into_iter()
                .all(|queue| !queue.is_null() && (*queue).device == device)
                && (shared.is_null() || (*shared).device == device)
        };
        // A private flag has the driver read a larger struct than this.
        let has_private_flag =
            attributes.create_flags >= bindings::IB_QP_CREATE_RESERVED_START as u32;
        if !on_one_device || has_private_flag {
            return Err(EINVAL);
        }
        // INVARIANT: The caller vouches for the pointers, and the rest was just checked.
        Ok(Self {
            domain,
            attributes,
            _brand: PhantomData,
        })
    }

    /// The device that it is for.
    pub fn device(&self) -> &Device {
        // SAFETY: A device's removal waits for its domains, and ours is valid.
        unsafe { Device::from_raw((*self.domain).device) }
    }

    /// The kind of queue pair.
    pub fn qp_type(&self) -> QpType {
        match self.attributes.qp_type {
            bindings::IB_QPT_RC => QpType::ReliableConnected,
            bindings::IB_QPT_UC => QpType::UnreliableConnected,
            bindings::IB_QPT_UD => QpType::Datagram,
            _ => QpType::Other,
        }
    }

    /// Whether it asks for segmentation offload.
    pub fn wants_segmentation(&self) -> bool {
        self.attributes.create_flags & bindings::IB_QP_CREATE_IPOIB_UD_LSO as u32 != 0
    }

    /// Makes the queue pair with the ordinary verb, in the reset state.
    pub fn create(mut self) -> Result<NewQp<'a>> {
        might_sleep();
        if self.qp_type() == QpType::Other {
            return Err(EPROTOTYPE);
        }
        // SAFETY: By the type invariant the attributes are all that these kinds need.
        let raw = unsafe { bindings::rust_ib_create_qp(self.domain, &mut self.attributes) };
        Ok(NewQp {
            // Soft-RoCE makes a socket for each.
            handle: Handle(from_err_ptr(raw).map_err(os::net::plain_error)?),
            granted: self.attributes.cap,
            _brand: PhantomData,
        })
    }
}
