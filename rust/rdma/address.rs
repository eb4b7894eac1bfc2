// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! IP addresses: their C forms, and the RDMA port that one belongs to.

use crate::{bindings, device::Device};
use core::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ptr,
};
use kernel::{error::from_err_ptr, sync::rcu};

/// An IPoIB hardware address is a QP number and then the port's GID.
pub(crate) const IPOIB_GID_OFFSET: usize = 4;
/// Its broadcast address holds its P_Key.
const IPOIB_PKEY_OFFSET: usize = 8;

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

pub(crate) fn to_in6(ip: IpAddr) -> bindings::in6_addr {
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

/// Undoes the mapping in which the RDS core keeps IPv4 addresses.
pub(crate) fn from_in6(raw: bindings::in6_addr) -> IpAddr {
    to_ipv6(raw).to_canonical()
}

/// A `sockaddr` of either family, with every byte initialised.
#[repr(C)]
pub(crate) union SocketAddress {
    v4: bindings::sockaddr_in,
    v6: bindings::sockaddr_in6,
}

impl SocketAddress {
    pub(crate) fn new(address: Address, port: u16) -> Self {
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

    pub(crate) fn as_ptr(&mut self) -> *mut bindings::sockaddr {
        ptr::from_mut(self).cast()
    }

    /// The IP address in `storage`, if it holds one.
    pub(crate) fn ip_of(storage: &bindings::__kernel_sockaddr_storage) -> Option<IpAddr> {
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

pub(crate) fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

/// The GID under which an adapter would know one of this host's IP addresses.
///
/// Binding a CM id would tell the same, but destroying one inside the RDS core's address check
/// inverts a lock order.
#[derive(Clone)]
pub struct LocalGid {
    gid: bindings::ib_gid,
    types: &'static [bindings::ib_gid_type],
    /// The partition of an IPoIB interface.
    pkey: Option<u16>,
    /// The hardware address of an Ethernet interface.
    pub(crate) mac: [u8; 6],
}

/// Where a GID is on an adapter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub(crate) port: u32,
    pub(crate) index: u8,
    /// The index of its P_Key.
    pub(crate) partition: u16,
}

impl LocalGid {
    /// Returns `None` unless `address` is configured in the initial network namespace. It does
    /// not sleep.
    pub fn of(address: Address) -> Option<Self> {
        let mut link = bindings::rdma_dev_addr {
            net: &raw mut bindings::init_net,
            ..Default::default()
        };
        if is_link_local(address.ip) {
            link.bound_dev_if = address.scope.try_into().ok()?;
            if !interface_has(link.bound_dev_if, address.ip) {
                return None;
            }
        }
        let mut socket = SocketAddress::new(address, 0);
        // SAFETY: Both arguments are initialised, and are not kept.
        if unsafe { bindings::rdma_translate_ip(socket.as_ptr(), &mut link) } != 0 {
            return None;
        }

        let mut gid = bindings::ib_gid::default();
        let mut pkey = None;
        let types: &[_] = if u32::from(link.dev_type) == bindings::ARPHRD_INFINIBAND {
            pkey = Some(u16::from_be_bytes(
                *link.broadcast[IPOIB_PKEY_OFFSET..].first_chunk()?,
            ));
            gid.raw = *link.src_dev_addr[IPOIB_GID_OFFSET..].first_chunk()?;
            &[bindings::IB_GID_TYPE_IB]
        } else {
            gid.raw = to_ipv6(to_in6(address.ip)).octets();
            &[
                bindings::IB_GID_TYPE_ROCE_UDP_ENCAP,
                bindings::IB_GID_TYPE_ROCE,
            ]
        };
        let mac = *link.src_dev_addr.first_chunk()?;
        Some(Self {
            gid,
            types,
            pkey,
            mac,
        })
    }

    /// The GID that a path starts from, and the address of its interface.
    pub(crate) fn of_path(octets: [u8; 16], mac: [u8; 6]) -> Self {
        Self {
            gid: bindings::ib_gid { raw: octets },
            types: &[
                bindings::IB_GID_TYPE_IB,
                bindings::IB_GID_TYPE_ROCE_UDP_ENCAP,
                bindings::IB_GID_TYPE_ROCE,
            ],
            pkey: None,
            mac,
        }
    }

    pub(crate) fn as_raw(&self) -> bindings::ib_gid {
        self.gid
    }

    /// The GID itself.
    pub fn octets(&self) -> [u8; 16] {
        // SAFETY: Every member of the union is the same 16 plain bytes.
        unsafe { self.gid.raw }
    }

    /// Whether a port of `device` has this GID.
    pub fn is_on(&self, device: &Device) -> bool {
        self.place_on(device).is_some()
    }

    /// Where `device` has it.
    pub fn place_on(&self, device: &Device) -> Option<Place> {
        let device = device.as_raw();
        let entry = self.types.iter().find_map(|&kind| {
            // SAFETY: The device is registered, and a null interface matches any.
            let found =
                unsafe { bindings::rdma_find_gid(device, &self.gid, kind, ptr::null_mut()) };
            from_err_ptr(found.cast_mut()).ok()
        })?;
        // SAFETY: The search took a reference on what it found.
        let (port, index) = unsafe {
            let place = ((*entry).port_num, (*entry).index);
            bindings::rdma_put_gid_attr(entry);
            place
        };
        let mut partition = 0;
        if let Some(pkey) = self.pkey {
            // SAFETY: The device has this port. Without such a key the index stays the default's.
            unsafe { bindings::ib_find_cached_pkey(device, port, pkey, &mut partition) };
        }
        Some(Place {
            port,
            index: index.try_into().ok()?,
            partition,
        })
    }
}

fn interface_has(index: i32, ip: IpAddr) -> bool {
    let _rcu = rcu::read_lock();
    // SAFETY: The read lock is held, and keeps the interface alive.
    unsafe {
        let interface = bindings::rust_ib_netdev_by_index_rcu(index);
        !interface.is_null() && bindings::rust_ib_netdev_has_ipv6(interface, &to_in6(ip))
    }
}
