// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Whether the spare paths of failover work. Two active ports need not reach each other.

use super::check::{ok, skipped, warning, Check};
use crate::{
    connections::{self, Connection},
    netlink::Family,
};
use anyhow::Result;
use std::{
    collections::BTreeMap,
    io::ErrorKind,
    net::{IpAddr, Ipv6Addr},
    thread,
    time::{Duration, Instant},
};

const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// A probe may be lost, like any MAD.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Many connections can have the same.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Spare {
    /// As in `mlx4_0 port 2`.
    port: String,
    gid: Ipv6Addr,
    pkey: Option<String>,
}

/// One connection for each spare path. With a `peer`, only those to it count.
fn spares(family: &Family, peer: Option<IpAddr>) -> Result<BTreeMap<Spare, Connection>> {
    let with_spare = |connection: Connection| {
        let route = &connection.route;
        let spare = Spare {
            port: format!(
                "{} port {}",
                route.spare_device.as_ref()?,
                route.spare_port?
            ),
            gid: route.spare_gid?,
            pkey: route.pkey.clone(),
        };
        Some((spare, connection))
    };
    let all = connections::of_rust_ib(family)?.into_iter();
    let chosen = all.filter(|it| peer.is_none_or(|peer| it.remote == peer));
    Ok(chosen.filter_map(with_spare).collect())
}

fn judge(port: &str, count: usize, silent: &[(&Spare, &Connection)]) -> Check {
    let Some((spare, first)) = silent.first() else {
        return ok(match count {
            1 => format!("{port}: the spare path from it answers"),
            _ => format!("{port}: the {count} spare paths from it answer"),
        });
    };
    let more = match silent.len() - 1 {
        0 => String::new(),
        others => format!(", nor do {others} more of the {count} from it"),
    };
    let far = first.remote;
    warning(
        format!("{port}: the spare path to {far} does not answer{more}"),
        format!(
            "see that {port} and the peer's port {} are cabled to one fabric, with a route \
             between them, and run `rust-ib doctor` on {far}",
            spare.gid
        ),
    )
}

pub fn checks(peer: Option<IpAddr>, timeout: Duration) -> Result<Vec<Check>> {
    let Some(family) = Family::open()? else {
        return Ok(Vec::new());
    };
    let (start, mut next_probe) = (Instant::now(), Duration::ZERO);
    loop {
        let all = spares(&family, peer)?;
        // An answer that is older is not to a probe of this run.
        let elapsed = start.elapsed();
        let is_silent = |it: &Connection| it.route.spare_answer_age.is_none_or(|it| it >= elapsed);
        let silent = Vec::from_iter(all.iter().filter(|it| is_silent(it.1)));
        if silent.is_empty() || elapsed >= timeout {
            let mut counts = BTreeMap::new();
            all.keys()
                .for_each(|it| *counts.entry(&it.port).or_insert(0) += 1);
            let check = |(port, count): (&String, usize)| {
                let own = silent.iter().copied().filter(|it| it.0.port == *port);
                judge(port, count, &Vec::from_iter(own))
            };
            return Ok(counts.into_iter().map(check).collect());
        }
        if elapsed >= next_probe {
            next_probe = elapsed + PROBE_INTERVAL;
            for health in silent.iter().filter_map(|it| it.1.health.as_ref()) {
                match family.probe_spare(health.id) {
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                        return Ok(vec![skipped("probing the spare paths needs root")])
                    }
                    result => result?,
                }
            }
        }
        thread::sleep(LOOK_INTERVAL);
    }
}
