// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Network namespaces, and IP addresses with their C forms.
//!
//! C headers: [`include/net/net_namespace.h`](srctree/include/net/net_namespace.h),
//! [`include/linux/socket.h`](srctree/include/linux/socket.h)

use crate::bindings;
use core::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ptr,
};
use kernel::{prelude::*, types::Opaque};

/// A network namespace.
#[repr(transparent)]
pub struct Namespace(Opaque<bindings::net>);

// SAFETY: The network stack does its own locking.
unsafe impl Sync for Namespace {}

impl Namespace {
    /// `init_net`. Any context.
    #[inline]
    pub fn initial() -> &'static Self {
        // SAFETY: `Self` is transparent, and this namespace is never freed.
        unsafe { &*(&raw const bindings::init_net).cast() }
    }

    /// The C struct. Any context.
    #[inline]
    pub fn as_raw(&self) -> *mut bindings::net {
        self.0.get()
    }
}

/// An IP address, and the interface that makes a link-local one unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// Never a mapped IPv4 address.
    pub ip: IpAddr,
    /// An interface index, or 0.
    pub scope: u32,
}

impl Address {
    /// Whether the two name the same end. The scope counts only if they are link-local.
    pub fn is(self, other: Self) -> bool {
        self.ip == other.ip && (self.scope == other.scope || !is_link_local(self.ip))
    }
}

/// Maps an IPv4 address into IPv6.
pub fn to_in6(ip: IpAddr) -> bindings::in6_addr {
    let mut raw = bindings::in6_addr::default();
    raw.in6_u.u6_addr8 = match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    };
    raw
}

fn to_ipv6(raw: bindings::in6_addr) -> Ipv6Addr {
    // SAFETY: Every member of the union is the same 16 plain bytes.
    Ipv6Addr::from(unsafe { raw.in6_u.u6_addr8 })
}

/// Undoes [`to_in6`].
pub fn from_in6(raw: bindings::in6_addr) -> IpAddr {
    to_ipv6(raw).to_canonical()
}

/// A `sockaddr` of either family, with every byte initialised.
#[repr(C)]
pub union SocketAddress {
    v4: bindings::sockaddr_in,
    v6: bindings::sockaddr_in6,
}

impl SocketAddress {
    /// The `sockaddr` for `port` at `address`.
    pub fn new(address: Address, port: u16) -> Self {
        let mut this = Self {
            v6: Default::default(),
        };
        match address.ip {
            IpAddr::V4(ip) => {
                this.v4.sin_family = bindings::AF_INET as u16;
                this.v4.sin_port = port.to_be();
                this.v4.sin_addr.s_addr = u32::from_ne_bytes(ip.octets());
            }
            IpAddr::V6(_) => {
                this.v6.sin6_family = bindings::AF_INET6 as u16;
                this.v6.sin6_port = port.to_be();
                this.v6.sin6_addr = to_in6(address.ip);
                this.v6.sin6_scope_id = address.scope;
            }
        }
        this
    }

    /// For a C function that reads it.
    pub fn as_ptr(&mut self) -> *mut bindings::sockaddr {
        ptr::from_mut(self).cast()
    }

    /// The IP address in `storage`, if it holds one.
    pub fn ip_of(storage: &bindings::__kernel_sockaddr_storage) -> Option<IpAddr> {
        // SAFETY: The storage is large and aligned enough for any `sockaddr`, and both members
        // are plain data that start with the family.
        let (v4, v6) = unsafe {
            let this = &*ptr::from_ref(storage).cast::<Self>();
            (this.v4, this.v6)
        };
        match u32::from(v4.sin_family) {
            bindings::AF_INET => Some(Ipv4Addr::from(v4.sin_addr.s_addr.to_ne_bytes()).into()),
            bindings::AF_INET6 => Some(to_ipv6(v6.sin6_addr).into()),
            _ => None,
        }
    }
}

/// Whether it is unique only on one link.
pub fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

/// An error of making a kernel socket, as a program should hear of it. `ENFILE` is the socket
/// layer's word for having no memory for an inode.
pub fn plain_error(error: Error) -> Error {
    if error == ENFILE {
        ENOMEM
    } else {
        error
    }
}
