// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust-ib chassis`: what a director switch's definition says.

mod check;
mod choice;

use crate::table;
use anyhow::{ensure, Context, Result};
use chassis::{
    export::{Graph, Host, Topology},
    ChipId, End, Kind, Library, System, Wire,
};
use choice::{panel_port, Choice};
use serde_json::{json, Value};
use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

/// Show a chassis's chips, ports and routes from its IBNL definition, or check a live one
///
/// The definitions are those of the package libibdm1, and those in the folders of IBDM_IBNL_PATH.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rust-ib chassis types
  rust-ib chassis routes MTS3610 leaf1/U1 L2/P7
  rust-ib chassis draw IS5100 --cfg leaf6=R | dot -Tsvg > chassis.svg
  rust-ib chassis topology IS5100 --host node1=L1/P1,L2/P1 --fill > chassis.net
  rust-ib chassis check IS5100")]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print JSON in place of a table
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the types that have a definition
    Types,
    /// List the chips
    Nodes(Choice),
    /// List where each port of each chip leads
    Ports(Choice),
    /// Print all shortest directed routes between two chips
    Routes {
        #[command(flatten)]
        choice: Choice,
        /// A chip, or a panel port of it
        from: String,
        /// Another
        to: String,
        /// Print at most so many
        #[arg(long, default_value_t = 10_000)]
        most: usize,
    },
    /// Print a Graphviz graph
    Draw(Choice),
    /// Print a topology file for ibsim and the adapter model
    Topology {
        #[command(flatten)]
        choice: Choice,
        /// Plug in a host with these ports; may repeat
        #[arg(long, value_name = "NAME=PANEL_PORT,...")]
        host: Vec<String>,
        /// Plug a host into every other panel port
        #[arg(long)]
        fill: bool,
    },
    Check(check::Arguments),
}

fn chip(system: &System, name: &str) -> Result<ChipId> {
    (system.chip_named(name))
        .or_else(|| system.chip_named(&format!("SYS/{name}")))
        .or_else(|| Some(system.behind_panel_port(name)?.chip))
        .with_context(|| {
            format!(
                "{} has no chip or panel port {name}; see `rust-ib chassis ports`",
                system.name()
            )
        })
}

fn types() -> Vec<Value> {
    let library = Library::installed();
    for error in library.unreadable() {
        eprintln!("rust-ib: left out: {error}");
    }
    let mut files: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (name, file) in library.types() {
        files.entry(file).or_default().push(name);
    }
    let row = |(file, names): (&std::path::Path, _)| {
        let file = file.to_string_lossy();
        json!({"file": file, "names": names})
    };
    files.into_iter().map(row).collect()
}

fn nodes(system: &System) -> Vec<Value> {
    let row = |chip: &chassis::Chip| {
        let attributes = chip.attributes.iter().map(|(name, value)| match value {
            Some(value) => format!("{name}={value}"),
            None => name.clone(),
        });
        json!({
            "node": chip.name,
            "kind": if chip.kind == Kind::Switch { "switch" } else { "adapter" },
            "device": chip.device,
            "ports": chip.port_count(),
            "panel_ports": chip.panel_ports().count(),
            "links": chip.links().count(),
            "attributes": Vec::from_iter(attributes),
        })
    };
    system.chips().iter().map(row).collect()
}

fn ports(system: &System) -> Vec<Value> {
    let mut rows = Vec::new();
    for chip in system.chips() {
        for (port, wire) in chip.wires() {
            let (panel, far, rate) = match wire {
                Wire::Unused => continue,
                Wire::Panel(name, rate) => (Some(name), None, rate),
                Wire::Internal(far, rate) => (None, Some(far), rate),
            };
            rows.push(json!({
                "node": chip.name,
                "port": port,
                "panel_port": panel,
                "remote_node": far.map(|it| &system.chips()[it.chip].name),
                "remote_port": far.map(|it| it.port),
                "rate": rate.to_string(),
            }));
        }
    }
    rows
}

fn print_routes(system: &System, from: &str, to: &str, most: usize, json: bool) -> Result<()> {
    let mut routes = system
        .routes(chip(system, from)?, chip(system, to)?)
        .peekable();
    ensure!(
        routes.peek().is_some(),
        "there is no route from {from} to {to}"
    );
    let shown: Vec<_> = routes
        .by_ref()
        .take(most)
        .map(|exits| [vec![0], exits].concat())
        .collect();
    if routes.next().is_some() {
        eprintln!("rust-ib: there are more than {most} routes; see --most");
    }
    if json {
        return Ok(table::print_json(&shown)?);
    }
    let mut out = io::stdout().lock();
    for route in shown {
        writeln!(
            out,
            "{}",
            Vec::from_iter(route.iter().map(u8::to_string)).join(",")
        )?;
    }
    Ok(())
}

fn hosts(system: &System, named: &[String], fill: bool) -> Result<Vec<Host>> {
    let (mut hosts, mut taken) = (Vec::<Host>::new(), BTreeSet::new());
    for text in named {
        let is_plain = |name: &str| {
            !name.is_empty()
                && name
                    .chars()
                    .all(|it| it.is_ascii_graphic() && !"\"#@".contains(it))
        };
        let parts = text.split_once('=').filter(|it| is_plain(it.0));
        let (name, ports) =
            parts.with_context(|| format!("--host {text} is not NAME=PANEL_PORT,..."))?;
        let ends = ports
            .split(',')
            .map(|it| panel_port(system, it))
            .collect::<Result<Vec<_>>>()?;
        ensure!(
            ends.iter().all(|&it| taken.insert(it)),
            "--host {text}: a panel port is used twice"
        );
        ensure!(
            hosts.iter().all(|it| it.name != name),
            "two hosts are called {name}"
        );
        hosts.push(Host {
            name: name.into(),
            ends,
        });
    }
    for (chip, it) in system.chips().iter().enumerate().filter(|_| fill) {
        let free = it
            .panel_ports()
            .map(|(port, name, _)| (End { chip, port }, name));
        let host = |(end, name)| Host {
            name: format!("host-{name}"),
            ends: vec![end],
        };
        hosts.extend(free.filter(|it| !taken.contains(&it.0)).map(host));
    }
    Ok(hosts)
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let json = arguments.json;
    match &arguments.command {
        Command::Types => table::print(&types(), json)?,
        Command::Nodes(choice) => table::print(&nodes(&choice.build()?), json)?,
        Command::Ports(choice) => table::print(&ports(&choice.build()?), json)?,
        Command::Routes {
            choice,
            from,
            to,
            most,
        } => print_routes(&choice.build()?, from, to, *most, json)?,
        Command::Draw(choice) => write!(io::stdout().lock(), "{}", Graph(&choice.build()?))?,
        Command::Topology { choice, host, fill } => {
            let system = &choice.build()?;
            let hosts = &hosts(system, host, *fill)?;
            write!(io::stdout().lock(), "{}", Topology { system, hosts })?;
        }
        Command::Check(arguments) => check::run(arguments, json)?,
    }
    Ok(())
}
