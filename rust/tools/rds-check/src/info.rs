// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The tables that `rds-info` prints.

use crate::socket;
use anyhow::Result;
use std::{
    ffi::CStr,
    net::{IpAddr, Ipv6Addr},
};

const COUNTERS: i32 = 10000;
const IB_CONNECTIONS: i32 = 10008;
const IB_CONNECTIONS_V6: i32 = 10017;
const COUNTER_NAME_SIZE: usize = 32;

/// Prints the name and the value of each counter.
pub fn print_counters() -> Result<()> {
    for counter in socket::table(COUNTERS)? {
        let (name, value) = counter.split_at(COUNTER_NAME_SIZE);
        let name = CStr::from_bytes_until_nul(name)?.to_string_lossy();
        println!("{name} {}", u64::from_ne_bytes(value.try_into()?));
    }
    Ok(())
}

fn take<const N: usize>(record: &mut &[u8]) -> Result<[u8; N]> {
    let mut field = [0; N];
    std::io::Read::read_exact(record, &mut field)?;
    Ok(field)
}

/// Prints a line of `name=value` pairs for each InfiniBand connection.
pub fn print_connections(v6: bool) -> Result<()> {
    for record in socket::table(if v6 {
        IB_CONNECTIONS_V6
    } else {
        IB_CONNECTIONS
    })? {
        let record = &mut &record[..];
        for name in ["src_addr", "dst_addr"] {
            let address = if v6 {
                IpAddr::from(take::<16>(record)?)
            } else {
                take::<4>(record)?.into()
            };
            print!("{name}={address} ");
        }
        for name in ["src_gid", "dst_gid"] {
            print!("{name}={} ", Ipv6Addr::from(take::<16>(record)?));
        }
        for name in [
            "max_send_wr",
            "max_recv_wr",
            "max_send_sge",
            "rdma_mr_max",
            "rdma_mr_size",
        ] {
            print!("{name}={} ", u32::from_ne_bytes(take(record)?));
        }
        let [tos, level] = take(record)?;
        println!("tos={tos} sl={level}");
    }
    Ok(())
}
