// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The RDS connections: what the core tells anyone, and what rust_ib tells root.

use crate::host;
use anyhow::Result;
use rds_traffic::info;
use serde::Serialize;
use std::{
    collections::HashMap,
    fs,
    net::{IpAddr, Ipv6Addr},
};

pub const DETAILS: &str = "/sys/kernel/debug/rust_ib/connections";

#[derive(Serialize)]
pub struct Connection {
    pub local: IpAddr,
    pub remote: IpAddr,
    tos: Option<u8>,
    transport: String,
    pub state: String,
    device: Option<String>,
    port: Option<u32>,
    remote_gid: Option<Ipv6Addr>,
    sl: Option<u8>,
    /// With failover, whether it is on its `first` path or on a `spare`.
    path: Option<String>,
    /// The path that it would try if that failed.
    spare_device: Option<String>,
    spare_port: Option<u32>,
    spare_gid: Option<Ipv6Addr>,
    /// The same-host slot that it has in place of a path.
    pub slot: Option<u16>,
    version: Option<String>,
    features: Vec<&'static str>,
    pub last_drop: Option<String>,
}

fn parse(line: &str) -> Option<Connection> {
    let words = shlex::split(line)?;
    let fields: HashMap<_, _> = words.iter().filter_map(|it| it.split_once('=')).collect();
    let text = |name| fields.get(name).map(|it| it.to_string());
    let features = [
        ("framing", "packed", "packed"),
        ("paged", "yes", "paged"),
        ("flow_control", "credits", "credits"),
        ("failover", "yes", "failover"),
        ("verbs", "mlx4_exp", "mlx4_exp"),
    ];
    let in_use = features.iter().filter(|it| fields.get(it.0) == Some(&it.1));
    Some(Connection {
        local: fields.get("local")?.parse().ok()?,
        remote: fields.get("remote")?.parse().ok()?,
        tos: fields.get("tos")?.parse().ok(),
        transport: "infiniband".into(),
        state: text("state")?,
        device: text("device"),
        port: fields.get("port").and_then(|it| it.parse().ok()),
        remote_gid: None,
        sl: None,
        path: text("path"),
        spare_device: text("spare_device"),
        spare_port: fields.get("spare_port").and_then(|it| it.parse().ok()),
        spare_gid: fields.get("spare_gid").and_then(|it| it.parse().ok()),
        slot: fields.get("slot").and_then(|it| it.parse().ok()),
        version: text("version"),
        features: in_use.map(|it| it.2).collect(),
        last_drop: text("last_reset"),
    })
}

/// Returns them, and whether they have rust_ib's details.
pub fn all() -> Result<(Vec<Connection>, bool)> {
    // Opening a socket could load the module.
    if !host::is_loaded("rds") {
        return Ok((Vec::new(), false));
    }
    let details = fs::read_to_string(DETAILS).ok();
    let mut all: Vec<_> = details
        .iter()
        .flat_map(|it| it.lines())
        .filter_map(parse)
        .collect();
    for it in info::connections()? {
        if details.is_none() || it.transport != "infiniband" {
            all.push(Connection {
                local: it.local,
                remote: it.remote,
                tos: it.tos,
                transport: it.transport,
                state: it.state.into(),
                device: None,
                port: None,
                remote_gid: None,
                sl: None,
                path: None,
                spare_device: None,
                spare_port: None,
                spare_gid: None,
                slot: None,
                version: None,
                features: Vec::new(),
                last_drop: None,
            });
        }
    }

    // These tables exist only while an InfiniBand transport is loaded.
    let paths = info::ib_connections(true).or_else(|_| info::ib_connections(false));
    let paths: HashMap<_, _> = (paths.unwrap_or_default().into_iter())
        .filter(|it| !it.remote_gid.is_unspecified())
        .map(|it| {
            (
                (it.local.to_canonical(), it.remote.to_canonical(), it.tos),
                it,
            )
        })
        .collect();
    for it in all.iter_mut().filter(|it| it.slot.is_none()) {
        if let Some(path) = paths.get(&(it.local, it.remote, it.tos.unwrap_or(0))) {
            (it.remote_gid, it.sl) = (Some(path.remote_gid), Some(path.service_level));
        }
    }
    all.sort_by_key(|it| (it.local, it.remote, it.tos));
    Ok((all, details.is_some()))
}
