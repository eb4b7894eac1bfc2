// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The way to a peer, and the adapter's handle for it.

use super::MadPort;
use core::ptr;
use kernel::{error::from_err_ptr, prelude::*, task::might_sleep};
use os::bindings;

/// The way between a local port and a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AhAttr {
    /// The peer's LID.
    pub lid: u16,
    /// The service level.
    pub service_level: u8,
    /// Which of the local LIDs is used.
    pub path_bits: u8,
    /// RoCE always needs it, and InfiniBand between subnets.
    pub global: Option<GlobalRoute>,
}

/// What goes into a global route header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    /// The peer's GID.
    pub gid: [u8; 16],
    /// The flow.
    pub flow_label: u32,
    /// Which of the local GIDs is used.
    pub gid_index: u8,
    /// The routers that a packet may cross.
    pub hop_limit: u8,
    /// The service class.
    pub traffic_class: u8,
}

/// A route that any agent of one port can send by.
///
/// # Invariants
///
/// `raw` is a handle in the MAD core's domain for `_port`, which only `drop` destroys.
pub struct AddressHandle {
    raw: *mut bindings::ib_ah,
    attr: AhAttr,
    _port: MadPort,
}

// SAFETY: Any task may destroy a handle.
unsafe impl Send for AddressHandle {}
// SAFETY: Sends only read a handle.
unsafe impl Sync for AddressHandle {}

impl AddressHandle {
    /// # Safety
    ///
    /// `domain` must be the MAD core's for `port`.
    pub(super) unsafe fn new(
        port: &MadPort,
        domain: *mut bindings::ib_pd,
        attr: AhAttr,
    ) -> Result<Self> {
        let mut attributes = bindings::rdma_ah_attr {
            // SAFETY: The port is valid.
            type_: unsafe { bindings::rust_ib_ah_find_type(port.device.as_raw(), port.number) },
            sl: attr.service_level,
            port_num: port.number,
            ..Default::default()
        };
        // SAFETY: The setters write only to the attributes, and creating checks them.
        let raw = from_err_ptr(unsafe {
            bindings::rust_ib_ah_set_dlid(&mut attributes, attr.lid.into());
            bindings::rust_ib_ah_set_path_bits(&mut attributes, attr.path_bits);
            if let Some(global) = attr.global {
                bindings::rust_ib_ah_set_grh(
                    &mut attributes,
                    &mut bindings::ib_gid { raw: global.gid },
                    global.flow_label,
                    global.gid_index,
                    global.hop_limit,
                    global.traffic_class,
                );
            }
            bindings::rdma_create_user_ah(domain, &mut attributes, ptr::null_mut())
        })?;
        // INVARIANT: It was just made, in the domain that the caller vouches for.
        Ok(Self {
            raw,
            attr,
            _port: port.clone(),
        })
    }

    /// What it was made for. Any context.
    #[inline]
    pub fn attr(&self) -> &AhAttr {
        &self.attr
    }

    /// The handle, if it is in `domain`.
    #[inline]
    pub(super) fn as_raw_for(&self, domain: *mut bindings::ib_pd) -> Option<*mut bindings::ib_ah> {
        // SAFETY: The field is set when the handle is made.
        (unsafe { (*self.raw).pd } == domain).then_some(self.raw)
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: It is ours by the type invariant, and each send by it held a reference to `self`.
        unsafe { bindings::rust_ib_destroy_ah(self.raw) }
    }
}
