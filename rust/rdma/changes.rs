// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Hearing of changes to IP addresses, to interfaces and to IPoIB neighbours.
//!
//! C headers: [`include/linux/inetdevice.h`](srctree/include/linux/inetdevice.h),
//! [`include/net/netevent.h`](srctree/include/net/netevent.h)

use crate::gid::IPOIB_GID_OFFSET;
use core::net::IpAddr;
use kernel::prelude::*;
use os::{
    bindings,
    net::{self, Address, Namespace},
    notifier::{ChainCall, NotifierBlock, NotifierCall},
};

/// A change to one address.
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

    /// An interface has another hardware address, as a bond of IPoIB interfaces does when it fails
    /// over. Its IP addresses are then on another port.
    ///
    /// Context: a task, under the RTNL lock.
    fn relinked(&self);
}

/// An observer, and the namespace that it watches.
type Scoped<O> = (&'static Namespace, O);

/// # Safety
///
/// `interface` must be valid.
unsafe fn tell(
    (net, observer): &Scoped<impl Observer>,
    interface: *mut bindings::net_device,
    ip: IpAddr,
    change: Change,
) {
    // SAFETY: The caller vouches for it.
    if let scope @ 1.. = unsafe { bindings::rust_ib_netdev_index(net.as_raw(), interface) } as u32 {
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

struct V4<O>(Scoped<O>);

// SAFETY: Both functions are of the chain that `notify` is written for.
unsafe impl<O: Observer> NotifierCall for V4<O> {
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

struct V6<O>(Scoped<O>);

// SAFETY: Both functions are of the chain that `notify` is written for.
unsafe impl<O: Observer> NotifierCall for V6<O> {
    const CHAIN: [ChainCall; 2] = [
        bindings::register_inet6addr_notifier,
        bindings::unregister_inet6addr_notifier,
    ];

    /// Context: atomic.
    unsafe fn notify(&self, event: c_ulong, data: *mut c_void) -> Result {
        if let Some(change) = change_of(event) {
            // SAFETY: The data is an `inet6_ifaddr`, which holds its interface.
            unsafe {
                let ip = net::from_in6(*bindings::rust_ib_ifa6_address(data.cast()));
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

struct Interfaces<O>(O);

// SAFETY: Both functions are of the chain that `notify` is written for.
unsafe impl<O: Observer> NotifierCall for Interfaces<O> {
    const CHAIN: [ChainCall; 2] = [
        bindings::register_netdevice_notifier,
        bindings::unregister_netdevice_notifier,
    ];

    /// Context: a task, under the RTNL lock.
    unsafe fn notify(&self, event: c_ulong, _: *mut c_void) -> Result {
        if event == bindings::NETDEV_CHANGEADDR as c_ulong {
            self.0.relinked();
        }
        Ok(())
    }
}

/// RoCE needs none: a GID there is the address, so a former owner takes no packet for it.
struct Neighbours<O>(Scoped<O>);

// SAFETY: Both functions are of the chain that `notify` is written for.
unsafe impl<O: Observer> NotifierCall for Neighbours<O> {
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
    _v4: NotifierBlock<V4<O>>,
    _v6: NotifierBlock<V6<O>>,
    _interfaces: NotifierBlock<Interfaces<O>>,
    _neighbours: NotifierBlock<Neighbours<O>>,
}

impl<O: Observer> AddressWatch<O> {
    /// Starts with the next change in `net`.
    pub fn new(net: &'static Namespace, observer: O) -> Result<Self> {
        let observer = (net, observer);
        Ok(Self {
            _v4: NotifierBlock::new(V4(observer.clone()))?,
            _v6: NotifierBlock::new(V6(observer.clone()))?,
            _interfaces: NotifierBlock::new(Interfaces(observer.1.clone()))?,
            _neighbours: NotifierBlock::new(Neighbours(observer))?,
        })
    }
}
