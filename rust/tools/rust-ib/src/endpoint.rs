// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The two ends of a conversation, from what the user typed.

use crate::host;
use anyhow::{Context, Result};
use rds_traffic::socket::RdsSocket;
use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket},
    time::Duration,
};

/// For an option that is a time.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|it| (0.001..=1e8).contains(it));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected a number of seconds, at least 0.001")
}

/// A name or an address, which may have a zone such as `%ib0`. There is at least one, with port 0.
pub fn resolve_all(name: &str) -> Result<Vec<SocketAddr>> {
    let found = (name, 0).to_socket_addrs().map(Vec::from_iter);
    (found.ok().filter(|it| !it.is_empty())).with_context(|| format!("no host is called {name}"))
}

/// The first of those.
pub fn resolve(name: &str) -> Result<SocketAddr> {
    Ok(resolve_all(name)?[0])
}

/// This host's address on the route to `peer`. No packet is sent.
pub fn source_for(mut peer: SocketAddr) -> Result<SocketAddr> {
    let probe = match peer {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
    }?;
    peer.set_port(1);
    probe
        .connect(peer)
        .with_context(|| format!("no route to {}", peer.ip()))?;
    let mut source = probe.local_addr()?;
    source.set_port(0);
    Ok(source)
}

/// The address that the user chose, or the one that leads to `peer`, or the first of an RDMA port.
pub fn local(chosen: Option<&str>, peer: Option<SocketAddr>) -> Result<SocketAddr> {
    match (chosen, peer) {
        (Some(name), _) => resolve(name),
        (_, Some(peer)) => source_for(peer),
        _ => {
            let first = host::ports().into_iter().flat_map(|it| it.addresses).next();
            let first = first.context("no RDMA port has an address; try `rust-ib doctor`")?;
            Ok(SocketAddr::new(first, 0))
        }
    }
}

pub fn bind(local: SocketAddr, tos: u8, timeout: Duration) -> Result<RdsSocket> {
    let socket = RdsSocket::bind(local, tos)
        .with_context(|| format!("RDS cannot use {}; try `rust-ib doctor`", local.ip()))?;
    socket.set_timeout(timeout)?;
    Ok(socket)
}
