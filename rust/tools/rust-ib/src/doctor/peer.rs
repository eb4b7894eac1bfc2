// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The way to another host.

use super::check::{fault, ok, Check};
use crate::{connections, endpoint, ping};
use anyhow::Result;
use rds_traffic::socket::RdsSocket;
use std::time::Duration;

pub fn check(name: &str, timeout: Duration) -> Result<Check> {
    let peer = endpoint::resolve(name)?;
    let local = match endpoint::source_for(peer) {
        Ok(local) => local,
        Err(error) => {
            return Ok(fault(
                error.to_string(),
                "give an RDMA port an address in its subnet",
            ))
        }
    };
    let (near, far) = (local.ip(), peer.ip());
    if !RdsSocket::bind(local, 0).is_ok_and(|it| it.uses_rdma().unwrap_or(false)) {
        let finding =
            format!("the route to {far} leaves from {near}, which is not an RDMA address");
        return Ok(fault(
            finding,
            "use the peer's address on its InfiniBand or RoCE port",
        ));
    }
    if let Some(time) = ping::once(local, peer, 0, timeout)? {
        return Ok(ok(format!(
            "{far} answers an RDS ping in {} us",
            time.as_micros()
        )));
    }
    let ours = connections::all()?
        .0
        .into_iter()
        .find(|it| (it.local, it.remote, it.tos.unwrap_or(0)) == (near, far, 0));
    let reason = ours.and_then(|it| {
        let failure = it
            .health
            .as_ref()?
            .last_failure
            .as_ref()
            .filter(|_| !it.is_up())?;
        Some(format!(
            "; the last attempt to connect ended: {}",
            failure.cause
        ))
    });
    Ok(fault(
        format!(
            "{far} does not answer an RDS ping{}",
            reason.unwrap_or_default()
        ),
        format!("check that `ping {far}` works, and run `rust-ib doctor` there"),
    ))
}
