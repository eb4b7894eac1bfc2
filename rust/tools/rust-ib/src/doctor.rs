// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust-ib doctor`: why RDS is not working here.

use crate::{connections, endpoint, host, ping, table};
use anyhow::{ensure, Result};
use cli::Finding;
use rds_traffic::{info, socket::RdsSocket};
use serde::Serialize;
use std::{
    io::{self, Write},
    net::SocketAddr,
    time::Duration,
};

/// Say why RDS is not working here, and how to fix it
///
/// It changes nothing and loads no module. The exit status is 3 if RDS cannot work. A port that is
/// not in use while another is gives only a warning.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rust-ib doctor
  rust-ib doctor 192.0.2.2")]
pub struct Arguments {
    /// Also check the way to this host
    peer: Option<String>,
    /// Time to wait for its answer
    #[arg(short = 'W', long, value_name = "SECONDS", default_value = "10")]
    #[arg(value_parser = endpoint::seconds)]
    timeout: Duration,
    /// Print JSON: a list of checks
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    Fault,
}

#[derive(Serialize)]
struct Check {
    level: Level,
    finding: String,
    fix: Option<String>,
}

fn ok(finding: impl Into<String>) -> Check {
    Check {
        level: Level::Ok,
        finding: finding.into(),
        fix: None,
    }
}

fn fault(finding: impl Into<String>, fix: impl Into<String>) -> Check {
    Check {
        level: Level::Fault,
        finding: finding.into(),
        fix: Some(fix.into()),
    }
}

fn warning(finding: impl Into<String>, fix: impl Into<String>) -> Check {
    Check {
        level: Level::Warning,
        ..fault(finding, fix)
    }
}

fn how_to_load(first: &str) -> String {
    let release = host::read("/proc/sys/kernel/osrelease");
    let modules = host::read(format!("/lib/modules/{release}/modules.dep"));
    let must_sign = host::read("/sys/module/module/parameters/sig_enforce") == "Y"
        || host::read("/sys/kernel/security/lockdown").starts_with("none ");
    let load = format!("{first}modprobe rust_ib");
    match (modules.contains("/rust_ib.ko"), must_sign) {
        (false, _) => format!("install it for {release} (see `dkms status`), then: {load}"),
        (true, true) => format!("{load}; this kernel wants it signed with an enrolled key"),
        (true, false) => load,
    }
}

fn module() -> Check {
    match (host::transport(), host::is_loaded("rust_ib")) {
        (Some("rust_ib"), _) => ok("rust_ib is the RDS transport"),
        (Some(_), true) => ok("rds_rdma is the RDS transport, and rust_ib is loaded with rds=0"),
        (Some(_), false) => warning(
            "rds_rdma holds the slot of the RDS transport, so rust_ib cannot take it",
            how_to_load("close the RDS sockets; rmmod rds_rdma; "),
        ),
        (None, true) => fault(
            "rust_ib is loaded with rds=0, and there is no other transport",
            "remove rds=0 from /etc/modprobe.d, then: rmmod rust_ib; modprobe rust_ib",
        ),
        (None, false) => fault("rust_ib is not loaded", how_to_load("")),
    }
}

fn port(port: &host::Port) -> Check {
    let name = format!("{} port {}", port.device, port.port);
    let is_up =
        |interface: &&String| host::read(format!("/sys/class/net/{interface}/operstate")) != "down";
    let interface = port
        .interfaces
        .iter()
        .find(is_up)
        .or(port.interfaces.first());
    let raise = |interface| format!("ip link set {interface} up");
    match (port.state.as_str(), interface) {
        ("DOWN", Some(interface)) if port.link_layer == "Ethernet" => {
            return fault(
                format!("{name} is down"),
                format!("{}, and check the cable", raise(interface)),
            )
        }
        ("DOWN", _) => {
            let finding = format!("{name} is down: its link is {}", port.physical);
            return fault(
                finding,
                "check the cable, and that the switch's port is enabled",
            );
        }
        ("INIT" | "ARMED", _) => {
            let finding = format!("{name} has a link, but no subnet manager has brought it up");
            return fault(
                finding,
                "systemctl start rust-ibsm, or opensm, on one host of the subnet",
            );
        }
        _ => {}
    }
    let Some(interface) = interface else {
        return fault(
            format!("{name} has no network interface"),
            "modprobe ib_ipoib",
        );
    };
    let Some(&address) = port.addresses.first() else {
        let fix = format!(
            "ip address add ADDRESS/PREFIX dev {interface}; {}",
            raise(interface)
        );
        return fault(format!("{name} has no address on {interface}"), fix);
    };
    if !is_up(&interface) {
        return fault(format!("{name}: {interface} is down"), raise(interface));
    }
    if host::transport().is_none() {
        return ok(format!("{name} is active, with {address} on {interface}"));
    }
    let fix = "see `dmesg | grep -e rust_ib -e RDS` for why the transport does not use the adapter";
    match RdsSocket::bind(SocketAddr::new(address, 0), 0).and_then(|it| Ok(it.uses_rdma()?)) {
        Ok(true) => ok(format!(
            "{name} is active, and RDS binds to {address} on {interface}"
        )),
        Ok(false) => fault(format!("{name}: RDS would use TCP for {address}"), fix),
        Err(error) => fault(format!("{name}: {error:#}"), fix),
    }
}

fn ports() -> Vec<Check> {
    let mut checks: Vec<_> = host::ports().iter().map(port).collect();
    if checks.is_empty() {
        let fix = "load the adapter's driver, such as mlx4_ib, or for Soft-RoCE: \
                   rdma link add rxe0 type rxe netdev INTERFACE";
        checks.push(fault("there is no InfiniBand or RoCE adapter", fix));
    }
    if checks.iter().any(|it| it.level == Level::Ok) {
        for check in checks.iter_mut().filter(|it| it.level == Level::Fault) {
            check.level = Level::Warning;
        }
    }
    checks
}

fn limits() -> Result<Vec<Check>> {
    let limit_of = |counter: &str| match counter {
        "ib_connect_limit" => Some("the parameter max_connections"),
        "ib_rx_alloc_limit" => Some("net.rds.ib.max_recv_allocation"),
        "ib_rdma_mr_8k_pool_depleted" => Some("the parameter rds_ib_mr_8k_pool_size"),
        "ib_rdma_mr_1m_pool_depleted" => Some("the parameter rds_ib_mr_1m_pool_size"),
        "ib_rdma_mr_adapter_full" => Some("the host's memory, or register less at once"),
        _ => None,
    };
    let met = info::counters()?
        .into_iter()
        .filter(|&(_, times)| times != 0);
    let check = |(name, times): (String, u64)| {
        let fix = format!("raise {}", limit_of(&name)?);
        Some(warning(format!("a limit was met: {name} is {times}"), fix))
    };
    Ok(met.filter_map(check).collect())
}

fn way_to(name: &str, timeout: Duration) -> Result<Check> {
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
        .find(|it| (it.local, it.remote) == (near, far));
    let reason = ours.and_then(|it| {
        Some(format!(
            "; the connection is {}, last for: {}",
            it.state, it.last_drop?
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

fn examine(arguments: &Arguments) -> Result<Vec<Check>> {
    if !host::is_in_initial_network_namespace() {
        return Ok(vec![fault(
            "this is not the initial network namespace, the only one in which RDS uses RDMA",
            "run the program in the host's: nsenter --target 1 --net, \
             or a container with --network=host",
        )]);
    }
    let mut checks = vec![module()];
    checks.extend(ports());
    if host::transport().is_some() {
        checks.extend(limits()?);
    }
    if let Some(peer) = &arguments.peer {
        if checks.iter().all(|it| it.level != Level::Fault) {
            checks.push(way_to(peer, arguments.timeout)?);
        }
    }
    Ok(checks)
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let checks = examine(arguments)?;
    if arguments.json {
        table::print_json(&checks)?;
    } else {
        let mut out = io::stdout().lock();
        for Check {
            level,
            finding,
            fix,
        } in &checks
        {
            let label = match level {
                Level::Ok => "ok",
                Level::Warning => "warning",
                Level::Fault => "FAULT",
            };
            writeln!(out, "{label:9}{}", table::harmless(finding))?;
            if let Some(fix) = fix {
                writeln!(out, "{:9}fix: {}", "", table::harmless(fix))?;
            }
        }
    }
    let is_well = checks.iter().all(|it| it.level != Level::Fault);
    ensure!(
        is_well,
        Finding("RDS cannot work until that is fixed".into())
    );
    Ok(())
}
