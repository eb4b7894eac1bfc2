// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! RDMA devices, and clients that follow them as they come and go.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use core::ptr;
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    task::might_sleep,
    types::Opaque,
};
use os::{
    bindings,
    instance::Instance,
    loan::{Loan, Loans},
};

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
    pub max_qp_wr: usize,
    /// The length of a completion queue.
    pub max_cqe: usize,
    /// The SGEs of a send.
    pub max_send_sge: usize,
    /// The RDMA reads and atomics that a QP answers at once.
    pub responder_resources: u8,
    /// The RDMA reads and atomics that a QP issues at once.
    pub initiator_depth: u8,
    /// The MRs.
    pub max_mr: usize,
    /// The pages of a fast registration, or 0 if it has none.
    pub max_fast_reg_pages: usize,
    /// Whether its driver posts atomics for the kernel.
    pub atomics: bool,
    /// The same for masked ones.
    pub masked_atomics: bool,
}

/// A device's attributes, as C has them. They are plain numbers.
pub type DeviceAttr = bindings::ib_device_attr;

/// The size of a device's name, with its terminating zero.
const NAME_SIZE: usize = 64;

/// Its type differs between series.
fn read_depth(depth: impl Into<i64>) -> u8 {
    u8::try_from(depth.into()).unwrap_or(u8::MAX)
}

fn max_fast_reg_pages(capabilities: u64, pages: u32) -> usize {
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
        // INVARIANT: The caller vouches for it.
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

    /// Whether the CPU does its work, as for Soft-RoCE. Any context.
    pub fn is_software(&self) -> bool {
        // SAFETY: The device is valid.
        unsafe { bindings::rust_ib_uses_virt_dma(self.as_raw()) }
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

    /// Its attributes. Any context.
    pub fn attributes(&self) -> &DeviceAttr {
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
            max_qp_wr: attributes.max_qp_wr as usize,
            max_cqe: attributes.max_cqe as usize,
            max_send_sge: attributes.max_send_sge as usize,
            responder_resources: read_depth(attributes.max_qp_rd_atom),
            initiator_depth: read_depth(attributes.max_qp_init_rd_atom),
            max_mr: attributes.max_mr as usize,
            max_fast_reg_pages: max_fast_reg_pages(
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

    /// The SGEs of an RDMA read.
    pub(crate) fn max_sge_rd(&self) -> usize {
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
pub trait Client: Send + Sync + 'static {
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
struct ClientEntry {
    raw: Opaque<bindings::ib_client>,
    client: KBox<dyn Client>,
}

// SAFETY: The core does its own locking of `raw`.
unsafe impl Sync for ClientEntry {}
// SAFETY: Any task may unregister a client.
unsafe impl Send for ClientEntry {}

/// What the core keeps for a client and a device.
struct ClientData {
    entry: *const ClientEntry,
    loans: Loans,
}

/// The most clients of one module at a time.
const MAX_CLIENTS: usize = 8;

/// The core does not tell `add` which client it is for, so each slot has a function of its own.
static SLOTS: [Instance<ClientEntry>; MAX_CLIENTS] = [const { Instance::new() }; MAX_CLIENTS];
const ADDS: [unsafe extern "C" fn(*mut bindings::ib_device) -> c_int; MAX_CLIENTS] = [
    add::<0>, add::<1>, add::<2>, add::<3>, add::<4>, add::<5>, add::<6>, add::<7>,
];

/// A [`Client`] that is told of devices until this is dropped.
///
/// # Invariants
///
/// `entry` is registered, with the `add` of `slot`, which points to it.
pub struct Registration {
    entry: Pin<KBox<ClientEntry>>,
    slot: &'static Instance<ClientEntry>,
}

impl Registration {
    /// Registers `client` as `name`, and offers it the devices that exist. Fails with `EBUSY` if
    /// the module has eight clients.
    pub fn new(name: &'static CStr, client: impl Client) -> Result<Self> {
        might_sleep();
        let raw = Opaque::new(bindings::ib_client {
            name: name.as_char_ptr(),
            remove: Some(remove),
            ..Default::default()
        });
        let client = KBox::new(client, GFP_KERNEL)?;
        let entry = KBox::pin(ClientEntry { raw, client }, GFP_KERNEL)?;
        let mut slots = SLOTS.iter().zip(ADDS);
        let (slot, add) = slots
            .find(|(slot, _)| slot.claim(&*entry).is_ok())
            .ok_or(EBUSY)?;
        // SAFETY: The struct is pinned and not yet shared, and `drop` unregisters it.
        to_result(unsafe {
            (*entry.raw.get()).add = Some(add);
            bindings::ib_register_client(entry.raw.get())
        })
        .inspect_err(|_| slot.release())?;
        // INVARIANT: The slot was claimed for the entry, which was just registered.
        Ok(Self { entry, slot })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: It is registered by the type invariant. This calls `remove` for each device.
        unsafe { bindings::ib_unregister_client(self.entry.raw.get()) };
        self.slot.release();
    }
}

/// Context: a task that may sleep.
///
/// # Safety
///
/// Only the RDMA core may call it, for the client in `SLOT`.
unsafe extern "C" fn add<const SLOT: usize>(raw: *mut bindings::ib_device) -> c_int {
    from_result(|| {
        let entry = SLOTS.get(SLOT).and_then(Instance::get).ok_or(ENODEV)?;
        // SAFETY: The slot is released only after the last callback has returned.
        let entry = unsafe { entry.as_ref() };
        let loans = Loans::new();
        let data = KBox::into_raw(KBox::new(ClientData { entry, loans }, GFP_KERNEL)?);
        // SAFETY: The device stays until `remove` returns or this fails, and both wait for the
        // loans first.
        let device = unsafe { (*data).loans.lend(Device::from_raw(raw)) };
        let added = entry.client.add(device);
        // SAFETY: The box is still ours.
        added.inspect_err(|_| unsafe { recall(data) })?;
        // SAFETY: `entry` is the client that this call is made for.
        unsafe { bindings::ib_set_client_data(raw, entry.raw.get(), data.cast()) };
        Ok(0)
    })
}

/// Context: a task that may sleep.
///
/// # Safety
///
/// Only the RDMA core may call it, with the data that `add` set.
unsafe extern "C" fn remove(raw: *mut bindings::ib_device, data: *mut c_void) {
    let data = data.cast::<ClientData>();
    // SAFETY: The entry and the device stay until this returns. The core hands the box back once.
    unsafe {
        (*(*data).entry).client.remove(Device::from_raw(raw));
        recall(data);
    }
}

/// Waits for the loans of a device, and frees their count.
///
/// # Safety
///
/// `data` must come from a box that the caller owns.
unsafe fn recall(data: *mut ClientData) {
    // SAFETY: The box is valid, and is taken back only when no loan points to it.
    unsafe {
        (*data).loans.wait();
        drop(KBox::from_raw(data));
    }
}
