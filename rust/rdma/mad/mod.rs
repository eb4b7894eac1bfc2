// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Management datagrams, through the kernel's MAD core.
//!
//! 1. [`MadPort::all_of`] lists the ports of a device that carry them.
//! 2. [`Agent::register`] gives a [`MadHandler`] a place on one of a port's two queue pairs.
//! 3. [`SendMad::new`] or [`SendMad::from_user`] copies a message, and [`SendMad::post`] sends it
//!    by an [`AddressHandle`].
//! 4. The handler is given each [`RecvMad`] message, and told the [`SendStatus`] of each send.
//!
//! C header: [`include/rdma/ib_mad.h`](srctree/include/rdma/ib_mad.h)

mod agent;
mod ah;
mod incoming;
mod outgoing;

pub use agent::{Agent, MadHandler, MadQp, RegReq, Rmpp, SendStatus};
pub use ah::{AddressHandle, AhAttr, GlobalRoute};
pub use incoming::{RecvMad, Source};
pub use outgoing::{Delivery, SendMad};

use crate::device::Device;
use core::mem::offset_of;
use kernel::{error::to_result, prelude::*, task::might_sleep};
use os::{bindings, loan::Loan};

/// The size of the header that every MAD starts with.
pub const COMMON_SIZE: usize = bindings::IB_MGMT_MAD_HDR as usize;
/// The size of that header and the RMPP header together.
pub const HEAD_SIZE: usize = bindings::IB_MGMT_RMPP_HDR as usize;

const CLASS: usize = offset_of!(bindings::ib_mad_hdr, mgmt_class);

/// The size of the headers that each segment of a message repeats.
#[inline]
fn headers_size(mad: &[u8]) -> usize {
    let class = mad.get(CLASS).copied().unwrap_or_default();
    // SAFETY: It only computes.
    unsafe { bindings::ib_get_mad_data_offset(class) as usize }
}

/// A port that carries management datagrams. It keeps its device from being removed.
///
/// # Invariants
///
/// `number` is a port of `device`.
#[derive(Clone)]
pub struct MadPort {
    device: Loan<Device>,
    number: u32,
}

impl MadPort {
    /// Each such port of `device`. Any context.
    pub fn all_of(device: &Loan<Device>) -> impl Iterator<Item = Self> + '_ {
        let raw = device.as_raw();
        // SAFETY: The device is valid while it is lent.
        let numbers =
            unsafe { bindings::rust_ib_start_port(raw)..=bindings::rust_ib_end_port(raw) };
        numbers
            // SAFETY: The device is still lent, and has this port.
            .filter(move |&number| unsafe { bindings::rust_ib_cap_ib_mad(raw, number) })
            // INVARIANT: The number is from the range of its ports.
            .map(|number| Self {
                device: device.clone(),
                number,
            })
    }

    /// The port's device. Any context.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Counted from 1, except on a switch. Any context.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Whether a subnet manager can run on it. Any context.
    pub fn has_qp0(&self) -> bool {
        // SAFETY: The port is valid by the type invariant.
        unsafe { bindings::rust_ib_cap_ib_smi(self.device.as_raw(), self.number) }
    }

    /// Its base LID now. That is 0 on RoCE, and until a subnet manager has set one.
    pub fn lid(&self) -> Result<u16> {
        might_sleep();
        let mut attr = bindings::ib_port_attr::default();
        // SAFETY: The port is valid by the type invariant, and the attributes valid for writes.
        to_result(unsafe {
            bindings::ib_query_port(self.device.as_raw(), self.number, &mut attr)
        })?;
        Ok(attr.lid.try_into()?)
    }

    /// The device on its bus. Software devices have none. Any context.
    pub fn hardware(&self) -> Option<&kernel::device::Device> {
        // SAFETY: The lent device holds a reference to its parent, and `Device` is transparent.
        unsafe {
            let parent = bindings::rust_ib_device_parent(self.device.as_raw());
            parent.cast::<kernel::device::Device>().as_ref()
        }
    }

    fn change_capabilities(&self, set: u32, clear: u32) -> Result {
        might_sleep();
        let mut change = bindings::ib_port_modify {
            set_port_cap_mask: set,
            clr_port_cap_mask: clear,
            ..Default::default()
        };
        // SAFETY: The port is valid by the type invariant.
        to_result(unsafe {
            bindings::ib_modify_port(self.device.as_raw(), self.number, 0, &mut change)
        })
    }
}

/// A port's IsSM bit, which tells the subnet of a manager until this is dropped.
pub struct IsSm(MadPort);

impl IsSm {
    /// Sets the bit.
    pub fn set(port: &MadPort) -> Result<Self> {
        port.change_capabilities(bindings::IB_PORT_SM, 0)?;
        Ok(Self(port.clone()))
    }
}

impl Drop for IsSm {
    fn drop(&mut self) {
        // Only an adapter that has failed refuses this, and its reset clears the bit.
        let _ = self.0.change_capabilities(0, bindings::IB_PORT_SM);
    }
}
