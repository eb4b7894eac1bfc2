// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The RDS connections: what `rds.ko` tells of any transport's, and rust_ib of its own.

mod health;

pub use health::Health;

use crate::{
    host,
    netlink::{Attributes, Family},
};
use anyhow::{Context, Result};
use proto::rds::netlink::{Conn, Feature, Path, State};
use rds_traffic::info;
use serde::Serialize;
use std::{
    collections::HashMap,
    fmt,
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

const STATES: [(State, &str); 4] = [
    (State::Down, "down"),
    (State::Connecting, "connecting"),
    (State::Up, "up"),
    (State::Closing, "closing"),
];

const FEATURES: [(Feature, &str); 5] = [
    (Feature::Packed, "packed"),
    (Feature::Paged, "paged"),
    (Feature::Credits, "credits"),
    (Feature::Failover, "failover"),
    (Feature::Mlx4Exp, "mlx4_exp"),
];

/// The way that a connection goes while it is up.
#[derive(Default, Serialize)]
pub struct Route {
    pub device: Option<String>,
    pub port: Option<u32>,
    pub remote_gid: Option<Ipv6Addr>,
    pub pkey: Option<String>,
    pub sl: Option<u8>,
    pub qp: Option<u32>,
    /// With failover, whether it is on its `first` path or on a `spare`.
    pub path: Option<&'static str>,
    /// The path that it would try if that failed.
    pub spare_device: Option<String>,
    pub spare_port: Option<u32>,
    pub spare_gid: Option<Ipv6Addr>,
    /// How long ago the peer answered a probe on that.
    #[serde(skip)]
    pub spare_answer_age: Option<Duration>,
    /// The same-host slot that it has in place of a path.
    pub slot: Option<u16>,
    version: Option<String>,
    features: Vec<&'static str>,
}

impl Route {
    fn parse(from: &Attributes) -> Self {
        let bits: u64 = from.uint(Conn::Features as u16).unwrap_or(0);
        let has = |feature: Feature| bits & feature as u64 != 0;
        let mut this = Self {
            slot: from.uint(Conn::Slot as u16),
            version: from.string(Conn::Version as u16),
            features: Vec::from_iter(FEATURES.iter().filter(|it| has(it.0)).map(|it| it.1)),
            ..Self::default()
        };
        let ports = |path: &Attributes| {
            let device = path.string(Path::Device as u16);
            (
                device,
                path.uint(Path::Port as u16),
                path.gid(Path::RemoteGid as u16),
            )
        };
        if let Some(path) = from.nests(Conn::Path as u16).next() {
            (this.device, this.port, this.remote_gid) = ports(&path);
            this.pkey = (path.uint(Path::Pkey as u16)).map(|it: u16| format!("{it:#06x}"));
            (this.sl, this.qp) = (path.uint(Path::Sl as u16), path.uint(Path::Qpn as u16));
            this.path = has(Feature::Failover).then(|| match path.has(Path::Away as u16) {
                true => "spare",
                false => "first",
            });
        }
        if let Some(spare) = from.nests(Conn::Spare as u16).next() {
            (this.spare_device, this.spare_port, this.spare_gid) = ports(&spare);
            this.spare_answer_age = spare
                .uint(Path::AnswerAge as u16)
                .map(Duration::from_millis);
        }
        this
    }
}

#[derive(Serialize)]
pub struct Connection {
    pub local: IpAddr,
    pub remote: IpAddr,
    /// The index of the interface of a link-local address.
    pub scope: Option<u32>,
    pub tos: Option<u8>,
    pub transport: String,
    pub state: &'static str,
    #[serde(flatten)]
    pub route: Route,
    /// The cause of its last reset, or if it has had none, that of its last failed attempt.
    pub last_drop: Option<String>,
    #[serde(flatten)]
    pub health: Option<Health>,
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.local, self.remote)?;
        (self.tos.filter(|&it| it != 0)).map_or(Ok(()), |tos| write!(f, " tos {tos}"))
    }
}

impl Connection {
    fn parse(from: &Attributes) -> Option<Self> {
        let (health, state) = (Health::parse(from)?, from.uint::<u8>(Conn::State as u16)?);
        let last = health
            .recent_resets
            .first()
            .or(health.last_failure.as_ref());
        Some(Self {
            local: from.address(Conn::Local as u16)?,
            remote: from.address(Conn::Remote as u16)?,
            scope: from.uint(Conn::Ifindex as u16),
            tos: from.uint(Conn::Tos as u16),
            transport: "infiniband".into(),
            state: STATES.iter().find(|it| it.0 as u8 == state)?.1,
            route: Route::parse(from),
            last_drop: last.map(|it| it.cause.clone()),
            health: Some(health),
        })
    }

    pub fn is_up(&self) -> bool {
        self.state == "up"
    }
}

/// Those of rust_ib, oldest first. Each has its health.
pub fn of_rust_ib(family: &Family) -> Result<Vec<Connection>> {
    let all = family
        .connections()
        .context("asking rust_ib for its connections")?;
    let parsed: Option<_> = all.iter().map(Connection::parse).collect();
    parsed.context("rust_ib has sent a connection that this program cannot read")
}

/// Those that `rds.ko` lists, with what its InfiniBand transport adds to that.
fn of_rds() -> Result<Vec<Connection>> {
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
    let describe = |it: info::Connection| {
        let path = paths.get(&(it.local, it.remote, it.tos.unwrap_or(0)));
        Connection {
            local: it.local,
            remote: it.remote,
            scope: None,
            tos: it.tos,
            transport: it.transport,
            state: it.state,
            route: Route {
                remote_gid: path.map(|it| it.remote_gid),
                sl: path.map(|it| it.service_level),
                ..Route::default()
            },
            last_drop: None,
            health: None,
        }
    };
    Ok(info::connections()?.into_iter().map(describe).collect())
}

/// Returns those of every transport, and whether rust_ib has told of its own.
pub fn all() -> Result<(Vec<Connection>, bool)> {
    // Opening a socket could load the module.
    if !host::is_loaded("rds") {
        return Ok((Vec::new(), false));
    }
    let mut all = of_rds()?;
    let family = match host::transport() {
        Some("rust_ib") => Family::open()?,
        _ => None,
    };
    if let Some(family) = &family {
        all.retain(|it| it.transport != "infiniband");
        all.extend(of_rust_ib(family)?);
    }
    all.sort_by_key(|it| (it.local, it.remote, it.tos));
    Ok((all, family.is_some()))
}

/// Why rust_ib does not tell of its connections.
pub fn why_no_family() -> &'static str {
    match host::transport() {
        _ if !host::is_in_initial_network_namespace() => {
            "this is not the initial network namespace"
        }
        Some("rust_ib") => "the loaded rust_ib is older than this program",
        _ => "rust_ib is not the RDS transport",
    }
}
