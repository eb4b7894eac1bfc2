// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The tables that `rds-info` prints.

use crate::{socket, sys};
use anyhow::Result;
use std::{
    ffi::CStr,
    fmt,
    net::{IpAddr, Ipv6Addr},
};
use zerocopy::FromBytes;

/// A kernel's records may be longer or shorter than the header's. Missing fields read as zero.
fn records<R: FromBytes, T>(option: i32, convert: impl Fn(R) -> Result<T>) -> Result<Vec<T>> {
    let read = |mut bytes: Vec<u8>| {
        bytes.resize(size_of::<R>(), 0);
        convert(R::read_from_bytes(&bytes).expect("the size is right"))
    };
    socket::table(option)?.into_iter().map(read).collect()
}

fn name(field: &[u8]) -> Result<String> {
    Ok(CStr::from_bytes_until_nul(field)?.to_string_lossy().into())
}

fn ipv4(address: sys::__be32) -> IpAddr {
    address.to_ne_bytes().into()
}

fn ipv6(address: sys::in6_addr) -> IpAddr {
    // SAFETY: Each member of the union is 16 plain bytes.
    unsafe { address.in6_u.u6_addr8 }.into()
}

/// Those of the RDS core and of every transport.
pub fn counters() -> Result<Vec<(String, u64)>> {
    records(sys::RDS_INFO_COUNTERS, |it: sys::rds_info_counter| {
        Ok((name(&it.name)?, it.value))
    })
}

pub struct Connection {
    pub local: IpAddr,
    pub remote: IpAddr,
    pub transport: String,
    pub state: &'static str,
    /// The RDS core does not tell it for IPv6.
    pub tos: Option<u8>,
}

fn state(flags: u8) -> &'static str {
    match i32::from(flags) {
        flags if flags & sys::RDS_INFO_CONNECTION_FLAG_CONNECTED != 0 => "up",
        flags if flags & sys::RDS_INFO_CONNECTION_FLAG_CONNECTING != 0 => "connecting",
        _ => "down",
    }
}

/// Those of every transport.
pub fn connections() -> Result<Vec<Connection>> {
    let of_v4 = |it: sys::rds_info_connection| {
        Ok(Connection {
            local: ipv4(it.laddr),
            remote: ipv4(it.faddr),
            transport: name(&it.transport)?,
            state: state(it.flags),
            tos: Some(it.tos),
        })
    };
    let of_v6 = |it: sys::rds6_info_connection| {
        Ok(Connection {
            local: ipv6(it.laddr),
            remote: ipv6(it.faddr),
            transport: name(&it.transport)?,
            state: state(it.flags),
            tos: None,
        })
    };
    let mut all = records(sys::RDS_INFO_CONNECTIONS, of_v4)?;
    // A kernel without IPv6 has no such table, and with it the table repeats the first.
    let both = records(sys::RDS6_INFO_CONNECTIONS, of_v6).unwrap_or_default();
    all.extend(
        both.into_iter()
            .filter(|it| it.local.to_canonical().is_ipv6()),
    );
    Ok(all)
}

pub struct IbConnection {
    pub local: IpAddr,
    pub remote: IpAddr,
    pub local_gid: Ipv6Addr,
    pub remote_gid: Ipv6Addr,
    sizes: [(&'static str, u32); 5],
    pub tos: u8,
    pub service_level: u8,
}

/// With `v6` it has the IPv4 connections too, under mapped addresses.
pub fn ib_connections(v6: bool) -> Result<Vec<IbConnection>> {
    // The two structures differ only in the type of their addresses.
    macro_rules! convert {
        ($record:ty, $address:ident) => {
            |it: $record| {
                Ok(IbConnection {
                    local: $address(it.src_addr),
                    remote: $address(it.dst_addr),
                    local_gid: it.src_gid.into(),
                    remote_gid: it.dst_gid.into(),
                    sizes: [
                        ("max_send_wr", it.max_send_wr),
                        ("max_recv_wr", it.max_recv_wr),
                        ("max_send_sge", it.max_send_sge),
                        ("rdma_mr_max", it.rdma_mr_max),
                        ("rdma_mr_size", it.rdma_mr_size),
                    ],
                    tos: it.tos,
                    service_level: it.sl,
                })
            }
        };
    }
    match v6 {
        true => records(
            sys::RDS6_INFO_IB_CONNECTIONS,
            convert!(sys::rds6_info_rdma_connection, ipv6),
        ),
        false => records(
            sys::RDS_INFO_IB_CONNECTIONS,
            convert!(sys::rds_info_rdma_connection, ipv4),
        ),
    }
}

/// Pairs of `name=value`, under the names of the kernel's structure.
impl fmt::Display for IbConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "src_addr={} dst_addr={} ", self.local, self.remote)?;
        write!(f, "src_gid={} dst_gid={} ", self.local_gid, self.remote_gid)?;
        for (name, size) in &self.sizes {
            write!(f, "{name}={size} ")?;
        }
        write!(f, "tos={} sl={}", self.tos, self.service_level)
    }
}
