// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust-ib doctor`: why RDS is not working here.

mod arp;
mod check;
mod interface;
mod limits;
mod link;
mod manager;
mod module;
mod path_query;
mod peer;
mod ports;
mod route;
mod spare;
mod survey;

use crate::{endpoint, host, table};
use anyhow::{ensure, Result};
use check::{fault, Check};
use cli::Finding;
use std::{
    io::{self, Write},
    time::Duration,
};

/// Say why RDS is not working here, and how to fix it
///
/// It changes nothing and loads no module. The exit status is 3 if RDS cannot work. A faulty port
/// or interface gives only a warning while another address works. Without root it cannot check the
/// width and speed of links, or probe the spare paths of failover.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rust-ib doctor
  rust-ib doctor 192.0.2.2")]
pub struct Arguments {
    /// Also check the way to this host
    peer: Option<String>,
    /// Time to wait for each answer, from that host or from a subnet
    #[arg(short = 'W', long, value_name = "SECONDS", default_value = "10")]
    #[arg(value_parser = endpoint::seconds)]
    timeout: Duration,
    /// Print JSON: a list of checks
    #[arg(long)]
    json: bool,
}

fn examine(arguments: &Arguments) -> Result<Vec<Check>> {
    if !host::is_in_initial_network_namespace() {
        return Ok(vec![fault(
            "this is not the initial network namespace, the only one in which RDS uses RDMA",
            "run the program in the host's: nsenter --target 1 --net, \
             or a container with --network=host",
        )]);
    }
    let mut checks = vec![module::check()];
    let surveys = survey::all(arguments.timeout);
    checks.extend(ports::checks(&surveys, survey::has_failover()));
    checks.extend(arp::checks(&surveys));
    if let Some(transport) = host::transport() {
        checks.extend(limits::checks(transport)?);
    }
    if let Some(peer) = &arguments.peer {
        if !checks.iter().any(Check::is_fault) {
            checks.push(peer::check(peer, arguments.timeout)?);
        }
    }
    if host::transport() == Some("rust_ib") && !checks.iter().any(Check::is_fault) {
        let peer = arguments
            .peer
            .as_deref()
            .map(endpoint::resolve)
            .transpose()?;
        checks.extend(spare::checks(peer.map(|it| it.ip()), arguments.timeout)?);
    }
    Ok(checks)
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let checks = examine(arguments)?;
    if arguments.json {
        table::print_json(&checks)?;
    } else {
        let mut out = io::stdout().lock();
        checks.iter().try_for_each(|it| write!(out, "{it}"))?;
    }
    ensure!(
        !checks.iter().any(Check::is_fault),
        Finding("RDS cannot work until that is fixed".into())
    );
    Ok(())
}
