// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The tables that `rds-info` prints.

use crate::socket;
use anyhow::Result;
use std::{
    ffi::CStr,
    fmt,
    io::Read,
    net::{IpAddr, Ipv6Addr},
};

const COUNTERS: i32 = 10000;
const CONNECTIONS: i32 = 10001;
const IB_CONNECTIONS: i32 = 10008;
const CONNECTIONS_V6: i32 = 10011;
const IB_CONNECTIONS_V6: i32 = 10017;

const CONNECTING: u8 = 2;
const CONNECTED: u8 = 4;

/// What is left of a record.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut field = [0; N];
        self.0.read_exact(&mut field)?;
        Ok(field)
    }

    fn name<const N: usize>(&mut self) -> Result<String> {
        let field = self.take::<N>()?;
        Ok(CStr::from_bytes_until_nul(&field)?.to_string_lossy().into())
    }

    fn address(&mut self, v6: bool) -> Result<IpAddr> {
        Ok(match v6 {
            true => self.take::<16>()?.into(),
            false => self.take::<4>()?.into(),
        })
    }
}

fn records<T>(option: i32, parse: impl Fn(&mut Fields) -> Result<T>) -> Result<Vec<T>> {
    let table = socket::table(option)?;
    table.iter().map(|it| parse(&mut Fields(it))).collect()
}

/// Those of the core and of every transport.
pub fn counters() -> Result<Vec<(String, u64)>> {
    records(COUNTERS, |it| {
        Ok((it.name::<32>()?, u64::from_ne_bytes(it.take()?)))
    })
}

pub struct Connection {
    pub local: IpAddr,
    pub remote: IpAddr,
    pub transport: String,
    pub state: &'static str,
    /// The core does not tell it for IPv6.
    pub tos: Option<u8>,
}

/// Those of every transport.
pub fn connections() -> Result<Vec<Connection>> {
    let parse = |it: &mut Fields, v6| {
        let _sequence_numbers = it.take::<16>()?;
        Ok(Connection {
            local: it.address(v6)?,
            remote: it.address(v6)?,
            transport: it.name::<16>()?,
            state: match it.take()? {
                [flags] if flags & CONNECTED != 0 => "up",
                [flags] if flags & CONNECTING != 0 => "connecting",
                _ => "down",
            },
            tos: it.take().ok().filter(|_| !v6).map(|[tos]| tos),
        })
    };
    let mut all = records(CONNECTIONS, |it| parse(it, false))?;
    // A kernel without IPv6 has no such table, and with it the table repeats the first.
    let both = records(CONNECTIONS_V6, |it| parse(it, true)).unwrap_or_default();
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
    sizes: Vec<(&'static str, u32)>,
    pub tos: u8,
    pub service_level: u8,
}

/// With `v6` it has the IPv4 connections too, under mapped addresses.
pub fn ib_connections(v6: bool) -> Result<Vec<IbConnection>> {
    const SIZES: [&str; 5] = [
        "max_send_wr",
        "max_recv_wr",
        "max_send_sge",
        "rdma_mr_max",
        "rdma_mr_size",
    ];
    records(
        if v6 {
            IB_CONNECTIONS_V6
        } else {
            IB_CONNECTIONS
        },
        |it| {
            Ok(IbConnection {
                local: it.address(v6)?,
                remote: it.address(v6)?,
                local_gid: it.take::<16>()?.into(),
                remote_gid: it.take::<16>()?.into(),
                sizes: (SIZES.into_iter())
                    .map(|name| Ok((name, u32::from_ne_bytes(it.take()?))))
                    .collect::<Result<_>>()?,
                tos: it.take::<1>()?[0],
                service_level: it.take::<1>()?[0],
            })
        },
    )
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
