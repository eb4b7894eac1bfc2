// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Hearing of changes to IP addresses, to IPoIB neighbours and to GID tables.

use crate::{
    address::{self, Address, IPOIB_GID_OFFSET},
    bindings,
    device::Device,
    os::{
        loan::Loan,
        notifier::{ChainCall, Listener, Notifier},
    },
};
use core::net::IpAddr;
use kernel::{container_of, prelude::*, types::Opaque};

/// A change to one address in the initial network namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// An interface has got it. Its GID on RoCE comes later.
    Added,
    /// An interface has lost it.
    Removed,
    /// ARP or neighbour discovery places it at this GID, perhaps as before.
    Resolved([u8; 16]),
}

/// What an [`AddressWatch`] tells.
pub trait Observer: Clone + Send + Sync + 'static {
    /// The address's scope is always its interface.
    ///
    /// Context: a softirq or a task, and must not sleep. For this host's addresses it is the call
    /// that makes the change.
    fn changed(&self, address: Address, change: Change);
}

/// # Safety
///
/// `interface` must be valid.
unsafe fn tell(
    observer: &impl Observer,
    interface: *mut bindings::net_device,
    ip: IpAddr,
    change: Change,
) {
    // SAFETY: The caller vouches for it.
    if let scope @ 1.. = unsafe { bindings::rust_ib_netdev_index(interface) } as u32 {
        observer.changed(Address { ip, scope }, change);
    }
}

fn change_of(event: c_ulong) -> Option<Change> {
    match event as bindings::netdev_cmd {
        bindings::NETDEV_UP => Some(Change::Added),
        bindings::NETDEV_DOWN => Some(Change::Removed),
        _ => None,
    }
}

struct V4<O>(O);

impl<O: Observer> Listener for V4<O> {
    const CHAIN: [ChainCall; 2] = [
        bindings::register_inetaddr_notifier,
        bindings::unregister_inetaddr_notifier,
    ];

    /// Context: a task, under the RTNL lock.
    unsafe fn notify(&self, event: c_ulong, data: *mut c_void) -> Result {
        if let Some(change) = change_of(event) {
            // SAFETY: The data is an `in_ifaddr`, which holds its interface.
            unsafe {
                let ip = bindings::rust_ib_ifa_address(data.cast())
                    .to_ne_bytes()
                    .into();
                tell(
                    &self.0,
                    bindings::rust_ib_ifa_netdev(data.cast()),
                    ip,
                    change,
                );
            }
        }
        Ok(())
    }
}

struct V6<O>(O);

impl<O: Observer> Listener for V6<O> {
    const CHAIN: [ChainCall; 2] = [
        bindings::register_inet6addr_notifier,
        bindings::unregister_inet6addr_notifier,
    ];

    /// Context: atomic.
    unsafe fn notify(&self, event: c_ulong, data: *mut c_void) -> Result {
        if let Some(change) = change_of(event) {
            // SAFETY: The data is an `inet6_ifaddr`, which holds its interface.
            unsafe {
                let ip = address::from_in6(*bindings::rust_ib_ifa6_address(data.cast()));
                tell(
                    &self.0,
                    bindings::rust_ib_ifa6_netdev(data.cast()),
                    ip,
                    change,
                );
            }
        }
        Ok(())
    }
}

/// RoCE needs none: a GID there is the address, so a former owner takes no packet for it.
struct Neighbours<O>(O);

impl<O: Observer> Listener for Neighbours<O> {
    const CHAIN: [ChainCall; 2] = [
        bindings::register_netevent_notifier,
        bindings::unregister_netevent_notifier,
    ];

    /// Context: atomic.
    unsafe fn notify(&self, event: c_ulong, data: *mut c_void) -> Result {
        if event != bindings::NETEVENT_NEIGH_UPDATE as c_ulong {
            return Ok(());
        }
        let (neighbour, mut hardware) = (data.cast(), [0; bindings::MAX_ADDR_LEN as usize]);
        // SAFETY: The data is a `neighbour`, which holds its interface. Its key is an address of
        // its table's family, and no hardware address is longer than the buffer.
        unsafe {
            let interface = bindings::rust_ib_neigh_netdev(neighbour);
            if !bindings::rust_ib_netdev_is_ipoib(interface)
                || !bindings::rust_ib_neigh_is_valid(neighbour)
            {
                return Ok(());
            }
            let key = bindings::rust_ib_neigh_key(neighbour);
            let ip = match bindings::rust_ib_neigh_family(neighbour) as u32 {
                bindings::AF_INET => key.cast::<[u8; 4]>().read().into(),
                bindings::AF_INET6 => key.cast::<[u8; 16]>().read().into(),
                _ => return Ok(()),
            };
            bindings::rust_ib_neigh_hardware_address(hardware.as_mut_ptr(), neighbour);
            if let Some(&gid) = hardware[IPOIB_GID_OFFSET..].first_chunk() {
                tell(&self.0, interface, ip, Change::Resolved(gid));
            }
        }
        Ok(())
    }
}

/// Tells an [`Observer`] of each [`Change`], until this is dropped.
pub struct AddressWatch<O: Observer> {
    _v4: Notifier<V4<O>>,
    _v6: Notifier<V6<O>>,
    _neighbours: Notifier<Neighbours<O>>,
}

impl<O: Observer> AddressWatch<O> {
    /// Starts with the next change.
    pub fn new(observer: O) -> Result<Self> {
        Ok(Self {
            _v4: Notifier::new(V4(observer.clone()))?,
            _v6: Notifier::new(V6(observer.clone()))?,
            _neighbours: Notifier::new(Neighbours(observer))?,
        })
    }
}

struct GidEntry {
    raw: Opaque<bindings::ib_event_handler>,
    changed: KBox<dyn Fn() + Send + Sync>,
    _device: Loan<Device>,
}

/// Hears of changes to the GID tables of one device, until this is dropped.
///
/// # Invariants
///
/// The entry is registered.
pub struct GidWatch(Pin<KBox<GidEntry>>);

// SAFETY: Any task may unregister a handler, and the closure is `Send`.
unsafe impl Send for GidWatch {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for GidWatch {}

impl GidWatch {
    /// `changed` is called in a task, perhaps under the lock of the table.
    pub fn new(device: &Loan<Device>, changed: impl Fn() + Send + Sync + 'static) -> Result<Self> {
        let entry = GidEntry {
            raw: Opaque::new(bindings::ib_event_handler {
                device: device.as_raw(),
                handler: Some(Self::event),
                ..Default::default()
            }),
            changed: KBox::new(changed, GFP_KERNEL)?,
            _device: device.clone(),
        };
        let entry = KBox::pin(entry, GFP_KERNEL)?;
        // SAFETY: The handler is pinned and holds its device, and `drop` unregisters it.
        unsafe { bindings::ib_register_event_handler(entry.raw.get()) };
        // INVARIANT: It was just registered.
        Ok(Self(entry))
    }

    /// Context: a task, under the device's lock of its handlers.
    ///
    /// # Safety
    ///
    /// Only the RDMA core may call it, with the `raw` of an entry.
    unsafe extern "C" fn event(
        raw: *mut bindings::ib_event_handler,
        event: *mut bindings::ib_event,
    ) {
        // SAFETY: Unregistering waits for this call, and the event is valid during it.
        unsafe {
            if (*event).event == bindings::IB_EVENT_GID_CHANGE {
                ((*container_of!(Opaque::cast_from(raw), GidEntry, raw)).changed)();
            }
        }
    }
}

impl Drop for GidWatch {
    fn drop(&mut self) {
        // SAFETY: It is registered by the type invariant.
        unsafe { bindings::ib_unregister_event_handler(self.0.raw.get()) }
    }
}
