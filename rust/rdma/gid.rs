// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The GID and the RDMA port that one of this host's IP addresses belongs to.
//!
//! C headers: [`include/rdma/ib_addr.h`](srctree/include/rdma/ib_addr.h),
//! [`include/rdma/ib_cache.h`](srctree/include/rdma/ib_cache.h)

use crate::device::Device;
use core::{net::IpAddr, ptr};
use kernel::{error::from_err_ptr, sync::rcu};
use os::{
    bindings,
    net::{is_link_local, to_in6, Address, Namespace, SocketAddress},
};

/// An IPoIB hardware address is a QP number and then the port's GID.
pub(crate) const IPOIB_GID_OFFSET: usize = 4;
/// Its broadcast address holds its P_Key.
const IPOIB_PKEY_OFFSET: usize = 8;

/// The GID under which an adapter would know one of this host's IP addresses.
///
/// Binding a CM id would tell the same, but destroying one takes locks that a caller may
/// already be inside.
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
    pub(crate) pkey_index: u16,
}

impl Place {
    /// The number of the port.
    pub fn port(self) -> u32 {
        self.port
    }

    /// Its index in that port's table.
    pub fn gid_index(self) -> u8 {
        self.index
    }
}

impl LocalGid {
    /// Returns `None` unless `address` is configured in `net`. It does not sleep.
    pub fn of(net: &Namespace, address: Address) -> Option<Self> {
        let mut link = bindings::rdma_dev_addr {
            net: net.as_raw(),
            ..Default::default()
        };
        if is_link_local(address.ip) {
            link.bound_dev_if = address.scope.try_into().ok()?;
            if !interface_has(net, link.bound_dev_if, address.ip) {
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
            gid.raw = match address.ip {
                IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
                IpAddr::V6(ip) => ip.octets(),
            };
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
    pub fn of_path(octets: [u8; 16], mac: [u8; 6]) -> Self {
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

    /// The P_Key of an IPoIB interface.
    pub fn pkey(&self) -> Option<u16> {
        self.pkey
    }

    /// Whether a port of `device` has this GID.
    pub fn is_on(&self, device: &Device) -> bool {
        self.find_on(device).is_some()
    }

    /// The port, and the index in its table.
    fn find_on(&self, device: &Device) -> Option<(u32, u8)> {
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
        Some((port, index.try_into().ok()?))
    }

    /// Where `device` has it.
    pub fn place_on(&self, device: &Device) -> Option<Place> {
        let (port, index) = self.find_on(device)?;
        let pkey_index = self.pkey.and_then(|pkey| device.pkey_index(port, pkey));
        Some(Place {
            port,
            index,
            pkey_index: pkey_index.unwrap_or(0),
        })
    }
}

fn interface_has(net: &Namespace, index: i32, ip: IpAddr) -> bool {
    let _rcu = rcu::read_lock();
    // SAFETY: The read lock is held, and keeps the interface alive.
    unsafe {
        let interface = bindings::rust_ib_netdev_by_index_rcu(net.as_raw(), index);
        !interface.is_null() && bindings::rust_ib_netdev_has_ipv6(interface, &to_in6(ip))
    }
}
