// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A queue pair that is about to be made, for a provider of verbs to check and create.

use crate::{bindings, device::Device};
use core::{marker::PhantomData, mem::ManuallyDrop};
use kernel::{error::from_err_ptr, prelude::*};

/// Ties a [`Created`] to the one [`Blueprint`] that it came from, by being invariant.
type Brand<'a> = PhantomData<fn(&'a ()) -> &'a ()>;

/// The transport service of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// RC.
    ReliableConnected,
    /// UC.
    UnreliableConnected,
    /// UD.
    Datagram,
    /// A management, raw or XRC queue pair.
    Other,
}

/// An `ib_qp` that is destroyed when dropped.
pub(super) struct Handle(pub(super) *mut bindings::ib_qp);

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: The QP is ours. The driver returns only when the adapter has let go of it.
        unsafe { bindings::rust_ib_destroy_qp(self.0) };
    }
}

/// What a queue pair is to be made from.
///
/// # Invariants
///
/// `domain` and what `attributes` point to are valid during `'a`, and belong to one device. The
/// attributes have both completion queues, and none of the drivers' private flags.
pub struct Blueprint<'a> {
    domain: *mut bindings::ib_pd,
    attributes: bindings::ib_qp_init_attr,
    _brand: Brand<'a>,
}

/// A queue pair that was made from a [`Blueprint`]. Dropping it destroys it.
pub struct Created<'a> {
    pub(super) handle: Handle,
    pub(crate) granted: bindings::ib_qp_cap,
    _brand: Brand<'a>,
}

impl Created<'_> {
    pub(crate) fn into_raw(self) -> *mut bindings::ib_qp {
        ManuallyDrop::new(self).handle.0
    }
}

impl<'a> Blueprint<'a> {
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
    pub fn kind(&self) -> Kind {
        match self.attributes.qp_type {
            bindings::IB_QPT_RC => Kind::ReliableConnected,
            bindings::IB_QPT_UC => Kind::UnreliableConnected,
            bindings::IB_QPT_UD => Kind::Datagram,
            _ => Kind::Other,
        }
    }

    /// Whether it asks for segmentation offload.
    pub fn wants_segmentation(&self) -> bool {
        self.attributes.create_flags & bindings::IB_QP_CREATE_IPOIB_UD_LSO as u32 != 0
    }

    /// Makes the queue pair with the ordinary verb, in the reset state.
    pub fn create(mut self) -> Result<Created<'a>> {
        if self.kind() == Kind::Other {
            return Err(EPROTOTYPE);
        }
        // SAFETY: By the type invariant the attributes are all that these kinds need.
        let raw = unsafe { bindings::rust_ib_create_qp(self.domain, &mut self.attributes) };
        Ok(Created {
            handle: Handle(from_err_ptr(raw)?),
            granted: self.attributes.cap,
            _brand: PhantomData,
        })
    }
}
