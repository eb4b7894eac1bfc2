// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! RDMA devices, and clients that follow them as they come and go.

use crate::{
    bindings,
    os::{
        instance::Instance,
        loan::{Loan, Loans},
    },
};
use core::ptr;
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    types::Opaque,
};
use proto::exp::abi::{valid, DeviceAttributes, NAME_SIZE};

/// An RDMA device.
///
/// # Invariants
///
/// The device stays registered, or in the midst of its removal, while a reference exists.
#[repr(transparent)]
pub struct Device(Opaque<bindings::ib_device>);

// SAFETY: The verbs may be called on one device from many tasks.
unsafe impl Sync for Device {}

/// What a device can do.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The length of a send or a receive queue.
    pub queue_length: usize,
    /// The length of a completion queue.
    pub completions: usize,
    /// The scatter/gather entries of a send.
    pub send_entries: usize,
    /// The RDMA reads and atomics that a QP answers at once.
    pub responder_resources: u8,
    /// The RDMA reads and atomics that a QP issues at once.
    pub initiator_depth: u8,
    /// The memory regions.
    pub regions: usize,
    /// The pages of a fast registration, or 0 if it has none.
    pub region_pages: usize,
    /// Whether its driver posts atomics for the kernel.
    pub atomics: bool,
    /// The same for masked ones.
    pub masked_atomics: bool,
}

impl Limits {
    /// What the extended query says that a device can do.
    pub fn from_extended(all: &DeviceAttributes) -> Self {
        Self {
            queue_length: all.base.max_qp_wr as usize,
            completions: all.base.max_cqe as usize,
            send_entries: all.base.max_send_sge as usize,
            responder_resources: read_depth(all.base.max_qp_rd_atom),
            initiator_depth: read_depth(all.base.max_qp_init_rd_atom),
            regions: all.base.max_mr as usize,
            region_pages: region_pages(
                all.base.device_cap_flags,
                all.base.max_fast_reg_page_list_len,
            ),
            atomics: all.base.atomic_cap != 0,
            masked_atomics: all.exp_comp_mask & valid::EXT_MASKED_ATOMICS != 0,
        }
    }
}

fn read_depth(depth: u32) -> u8 {
    u8::try_from(depth).unwrap_or(u8::MAX)
}

fn region_pages(capabilities: u64, pages: u32) -> usize {
    match capabilities & bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64 {
        0 => 0,
        _ => pages as usize,
    }
}

/// Tells devices apart, also one that has been removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    address: usize,
    driver: bindings::rdma_driver_id,
}

impl Identity {
    /// The identity of a C device.
    ///
    /// # Safety
    ///
    /// The struct must still be allocated.
    pub(crate) unsafe fn of(raw: *mut bindings::ib_device) -> Self {
        Self {
            address: raw as usize,
            // SAFETY: The field is set before the device is registered, and never changes.
            driver: unsafe { bindings::rust_ib_driver_id(raw) },
        }
    }

    pub(crate) fn is_mlx4(self) -> bool {
        self.driver == bindings::RDMA_DRIVER_MLX4
    }

    /// The error of an extension verb on this device, if no provider is attached to it.
    pub fn absence(self) -> Error {
        if self.is_mlx4() {
            ENXIO
        } else {
            ENODEV
        }
    }
}

impl Device {
    /// Wraps a C device.
    ///
    /// # Safety
    ///
    /// The removal of the device must not complete during `'a`.
    pub(crate) unsafe fn from_raw<'a>(raw: *mut bindings::ib_device) -> &'a Self {
        // SAFETY: `Self` is transparent, and the caller upholds its invariant.
        unsafe { &*raw.cast() }
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut bindings::ib_device {
        self.0.get()
    }

    /// The name, such as `mlx4_0`. It is a copy, since a device can be renamed. Any context.
    pub fn name(&self) -> Name {
        // SAFETY: The device is valid. A rename at this moment gives a mix of the two names.
        Name(unsafe { (&raw const (*self.as_raw()).name).read_volatile() })
    }

    /// Whether it is an InfiniBand or RoCE adapter, and not iWARP or a switch. Any context.
    pub fn is_channel_adapter(&self) -> bool {
        // SAFETY: The field is set before the device is registered.
        u32::from(unsafe { (*self.as_raw()).node_type }) == bindings::RDMA_NODE_IB_CA
    }

    /// What tells it from others. Any context.
    pub fn identity(&self) -> Identity {
        // SAFETY: The device is valid.
        unsafe { Identity::of(self.as_raw()) }
    }

    /// Whether the calling task's network namespace may use it. Context: a system call.
    pub fn is_visible(&self) -> bool {
        // SAFETY: The device is valid, and a task has its namespaces until it exits.
        unsafe { bindings::rust_ib_device_is_visible(self.as_raw()) }
    }

    pub(crate) fn attributes(&self) -> &bindings::ib_device_attr {
        // SAFETY: The attributes are set before the device is registered.
        unsafe { &(*self.as_raw()).attrs }
    }

    /// What the device can do. Any context.
    pub fn limits(&self) -> Limits {
        let attributes = self.attributes();
        // mlx5 claims atomics, but posts them only for processes. Several drivers claim masked
        // ones, and only mlx4 knows their opcodes.
        let identity = self.identity();
        let atomics = self.serves_atomics() && identity.driver != bindings::RDMA_DRIVER_MLX5;
        Limits {
            queue_length: attributes.max_qp_wr as usize,
            completions: attributes.max_cqe as usize,
            send_entries: attributes.max_send_sge as usize,
            responder_resources: read_depth(attributes.max_qp_rd_atom),
            initiator_depth: read_depth(attributes.max_qp_init_rd_atom),
            regions: attributes.max_mr as usize,
            region_pages: region_pages(
                attributes.device_cap_flags,
                attributes.max_fast_reg_page_list_len,
            ),
            atomics,
            masked_atomics: identity.is_mlx4()
                && attributes.masked_atomic_cap != bindings::IB_ATOMIC_NONE,
        }
    }

    /// Whether it carries out the atomics of peers.
    pub(crate) fn serves_atomics(&self) -> bool {
        self.attributes().atomic_cap != bindings::IB_ATOMIC_NONE
    }

    /// The scatter entries of an RDMA read.
    pub(crate) fn read_entries(&self) -> usize {
        (self.attributes().max_sge_rd as usize).max(1)
    }

    pub(crate) fn completion_vectors(&self) -> u32 {
        // SAFETY: The field is set before the device is registered.
        u32::try_from(unsafe { (*self.as_raw()).num_comp_vectors }).unwrap_or(0)
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

/// A copy of a device's name.
pub struct Name([u8; NAME_SIZE]);

impl Name {
    /// The name, without its terminating zero.
    pub fn bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

impl core::fmt::Display for Name {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "{}", self.bytes().escape_ascii())
    }
}

/// A user of RDMA devices.
pub trait Client: Send + Sync + Sized + 'static {
    /// The name that the RDMA core knows it by.
    const NAME: &'static CStr;

    /// A `static` that belongs to this type alone.
    fn instance() -> &'static Instance<Registered<Self>>;

    /// Offers a device. After an error the client hears no more of it.
    ///
    /// Context: a task that may sleep, at registration or hot-plug.
    fn add(&self, device: Loan<Device>) -> Result;

    /// Asks for a device back. Its removal then waits for every loan of it.
    ///
    /// Context: a task that may sleep, at hot-unplug or when the [`Registration`] is dropped.
    fn remove(&self, device: &Device);
}

/// A [`Client`] beside its entry in the RDMA core.
pub struct Registered<T> {
    raw: Opaque<bindings::ib_client>,
    client: T,
}

// SAFETY: The core does its own locking of `raw`.
unsafe impl<T: Sync> Sync for Registered<T> {}
// SAFETY: Any task may unregister a client.
unsafe impl<T: Send> Send for Registered<T> {}

/// A [`Client`] that is told of devices until this is dropped.
///
/// # Invariants
///
/// The client is registered, and its instance points to the box.
pub struct Registration<T: Client>(Pin<KBox<Registered<T>>>);

impl<T: Client> Registration<T> {
    /// Registers `client`, and offers it the devices that exist.
    pub fn new(client: T) -> Result<Self> {
        let raw = Opaque::new(bindings::ib_client {
            name: T::NAME.as_char_ptr(),
            add: Some(Self::add),
            remove: Some(Self::remove),
            ..Default::default()
        });
        let registered = KBox::pin(Registered { raw, client }, GFP_KERNEL)?;
        T::instance().claim(&registered)?;
        // SAFETY: The struct is pinned, and `drop` unregisters it before it is freed.
        to_result(unsafe { bindings::ib_register_client(registered.raw.get()) })
            .inspect_err(|_| T::instance().release())?;
        Ok(Self(registered))
    }

    /// The client.
    ///
    /// # Safety
    ///
    /// It must be used only within a callback of the RDMA core.
    unsafe fn registered<'a>() -> Result<&'a Registered<T>> {
        // SAFETY: The instance is released only after the last callback has returned.
        Ok(unsafe { T::instance().get().ok_or(ENODEV)?.as_ref() })
    }

    /// Context: a task that may sleep.
    ///
    /// # Safety
    ///
    /// Only the RDMA core may call it.
    unsafe extern "C" fn add(raw: *mut bindings::ib_device) -> c_int {
        from_result(|| {
            // SAFETY: This is a callback.
            let Registered { raw: entry, client } = unsafe { Self::registered() }?;
            let loans = KBox::into_raw(KBox::new(Loans::new(), GFP_KERNEL)?);
            // SAFETY: The device stays until `remove` returns or this fails, and both wait for
            // the loans first.
            let added = client.add(unsafe { (*loans).lend(Device::from_raw(raw)) });
            if let Err(error) = added {
                // SAFETY: The box is still ours.
                unsafe { recall(loans) };
                return Err(error);
            }
            // SAFETY: `entry` is the client that this call is made for.
            unsafe { bindings::ib_set_client_data(raw, entry.get(), loans.cast()) };
            Ok(0)
        })
    }

    /// Context: a task that may sleep.
    ///
    /// # Safety
    ///
    /// Only the RDMA core may call it, with the data that `add` set.
    unsafe extern "C" fn remove(raw: *mut bindings::ib_device, loans: *mut c_void) {
        // SAFETY: This is a callback.
        if let Ok(Registered { client, .. }) = unsafe { Self::registered() } {
            // SAFETY: The device stays until this returns.
            client.remove(unsafe { Device::from_raw(raw) });
        }
        // SAFETY: The core hands the box back once.
        unsafe { recall(loans.cast()) };
    }
}

/// Waits for `loans`, and frees the count.
///
/// # Safety
///
/// `loans` must come from a box that the caller owns.
unsafe fn recall(loans: *mut Loans) {
    // SAFETY: The box is valid, and is taken back only when no loan points to it.
    unsafe {
        (*loans).wait();
        drop(KBox::from_raw(loans));
    }
}

impl<T: Client> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: It is registered by the type invariant. This calls `remove` for each device.
        unsafe { bindings::ib_unregister_client(self.0.raw.get()) };
        T::instance().release();
    }
}
