// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The ports of a device, and the GIDs from which they can connect.
//!
//! C header: [`include/rdma/ib_cache.h`](srctree/include/rdma/ib_cache.h)

use crate::device::Device;
use core::{
    net::{IpAddr, Ipv6Addr},
    ptr,
};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::rcu,
    task::might_sleep,
};
use os::{
    bindings,
    net::{is_link_local, Namespace},
};

/// The Ethernet interface of a RoCE GID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interface {
    index: c_int,
    /// Its VLAN, or `0xffff` if it is untagged.
    pub vlan: u16,
}

/// A port under one of its GIDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The number of the port.
    pub port: u32,
    /// The GID.
    pub gid: [u8; 16],
    /// Whether the port's state is Active.
    pub is_active: bool,
    /// The base LID of an active InfiniBand port, and otherwise 0.
    pub lid: u16,
    /// The same for its active MTU, in InfiniBand's encoding.
    pub mtu: u8,
    /// Present on RoCE.
    pub interface: Option<Interface>,
}

impl Endpoint {
    /// Whether it is a RoCE GID whose IP subnet has `ip`. An IPv6 subnet is taken to be a /64.
    pub fn is_in_subnet_of(&self, net: &Namespace, ip: IpAddr) -> bool {
        let Some(interface) = self.interface else {
            return false;
        };
        match (Ipv6Addr::from(self.gid).to_canonical(), ip) {
            (IpAddr::V4(own), IpAddr::V4(ip)) => {
                let [own, ip] = [own, ip].map(|it| u32::from_ne_bytes(it.octets()));
                let _rcu = rcu::read_lock();
                // SAFETY: The read lock is held, and keeps the interface alive.
                unsafe {
                    let netdev =
                        bindings::rust_ib_netdev_by_index_rcu(net.as_raw(), interface.index);
                    !netdev.is_null() && bindings::rust_ib_netdev_has_subnet(netdev, own, ip)
                }
            }
            (IpAddr::V6(own), IpAddr::V6(ip)) => {
                !is_link_local(own.into()) && own.to_bits() >> 64 == ip.to_bits() >> 64
            }
            _ => false,
        }
    }
}

impl Device {
    /// The index at which such a port has the partition of `pkey`. Any context.
    pub fn pkey_index(&self, port: u32, pkey: u16) -> Option<u16> {
        let mut index = 0;
        // SAFETY: The device is valid, and the core checks the number.
        let status =
            unsafe { bindings::ib_find_cached_pkey(self.as_raw(), port, pkey, &mut index) };
        (status == 0).then_some(index)
    }

    /// Each InfiniBand port under its first GID, and each RoCE port under each of its addresses in
    /// `net`. Omni-Path ports are left out.
    ///
    /// It asks the driver. The core's cache keeps an old state if its updates for two events, such
    /// as Init and Active, finish in the wrong order.
    pub fn endpoints(&self, net: &Namespace) -> Result<KVec<Endpoint>> {
        might_sleep();
        let (raw, mut all) = (self.as_raw(), KVec::new());
        // SAFETY: The device is valid.
        for port in unsafe { bindings::rust_ib_start_port(raw)..=bindings::rust_ib_end_port(raw) } {
            // SAFETY: The device has this port.
            let gids = unsafe {
                match bindings::rust_ib_ah_type(raw, port) {
                    bindings::RDMA_AH_ATTR_TYPE_ROCE => {
                        bindings::rust_ib_gid_table_length(raw, port)
                    }
                    bindings::RDMA_AH_ATTR_TYPE_IB => 1,
                    _ => continue,
                }
            };
            let mut attributes = bindings::ib_port_attr::default();
            // SAFETY: The device has this port, and the attributes are valid for writes.
            to_result(unsafe { bindings::ib_query_port(raw, port, &mut attributes) })?;
            let is_active = attributes.state == bindings::IB_PORT_ACTIVE;
            for (gid, interface) in (0..gids).filter_map(|index| self.gid_at(net, port, index)) {
                let has_lid = is_active && interface.is_none();
                let endpoint = Endpoint {
                    port,
                    gid,
                    is_active,
                    lid: if has_lid { attributes.lid as u16 } else { 0 },
                    mtu: if has_lid {
                        attributes.active_mtu as u8
                    } else {
                        0
                    },
                    interface,
                };
                // An address has an entry for each version of RoCE.
                if !all.contains(&endpoint) {
                    all.push(endpoint, GFP_KERNEL)?;
                }
            }
        }
        Ok(all)
    }

    fn gid_at(
        &self,
        net: &Namespace,
        port: u32,
        index: c_int,
    ) -> Option<([u8; 16], Option<Interface>)> {
        // SAFETY: The device is valid, and the core checks the port and the index.
        let entry = unsafe { bindings::rdma_get_gid_attr(self.as_raw(), port, index) };
        let entry = from_err_ptr(entry.cast_mut()).ok()?;
        let (_rcu, mut vlan) = (rcu::read_lock(), 0);
        // SAFETY: The entry is held until it is put, and its interface by the read lock.
        let (gid, index) = unsafe {
            let netdev = from_err_ptr(bindings::rdma_read_gid_attr_ndev_rcu(entry)).ok();
            let index = netdev.map(|it| bindings::rust_ib_netdev_index(net.as_raw(), it));
            bindings::rdma_read_gid_l2_fields(entry, &mut vlan, ptr::null_mut());
            let gid = (*entry).gid.raw;
            bindings::rdma_put_gid_attr(entry);
            (gid, index)
        };
        (index != Some(0)).then_some((gid, index.map(|index| Interface { index, vlan })))
    }
}
