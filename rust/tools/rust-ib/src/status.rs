// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust-ib status`.

use crate::{connections, counters, host, table};
use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use std::{
    collections::BTreeMap,
    io::{self, Write},
};

/// As many as the module has.
const SLOTS: usize = 256;

/// Show adapters, ports, parameters, connections, same-host slots and MAD queues
///
/// A connection's port, spare path, negotiated features, slot and last drop come from debugfs, and
/// so need root and rust_ib. The rest is shown for rds_rdma too.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rust-ib status
  rust-ib status --json | jq '.connections[] | select(.state != \"up\")'")]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Slots {
    used: usize,
    total: usize,
}

#[derive(Serialize)]
struct Status {
    transport: Option<&'static str>,
    adapters: Vec<host::Adapter>,
    ports: Vec<host::Port>,
    parameters: BTreeMap<String, String>,
    connections: Vec<connections::Connection>,
    same_host_slots: Option<Slots>,
    mad_queues: Vec<Value>,
}

fn section(out: &mut impl Write, title: &str, rows: &[impl Serialize]) -> io::Result<()> {
    writeln!(
        out,
        "\n{title}:{}",
        if rows.is_empty() { " none" } else { "" }
    )?;
    table::write(out, rows)
}

impl Status {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(
            out,
            "RDS transport: {}",
            self.transport.unwrap_or("none; try `rust-ib doctor`")
        )?;
        section(out, "Adapters", &self.adapters)?;
        section(out, "Ports", &self.ports)?;
        writeln!(out, "\nParameters:")?;
        for (name, value) in &self.parameters {
            writeln!(out, "{name:36} {value}")?;
        }
        section(out, "Connections", &self.connections)?;
        if let Some(Slots { used, total }) = self.same_host_slots {
            writeln!(out, "\nSame-host slots: {used} of {total}")?;
        } else if self.transport == Some("rust_ib") {
            writeln!(
                out,
                "Details need root, and debugfs for {}",
                connections::DETAILS
            )?;
        }
        section(out, "MAD queues", &self.mad_queues)
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (connections, has_details) = connections::all()?;
    let mut slots: Vec<_> = connections.iter().filter_map(|it| it.slot).collect();
    slots.sort_unstable();
    slots.dedup();
    let status = Status {
        transport: host::transport(),
        adapters: host::adapters(),
        ports: host::ports(),
        parameters: host::settings(),
        connections,
        same_host_slots: has_details.then_some(Slots {
            used: slots.len(),
            total: SLOTS,
        }),
        mad_queues: counters::queues()?,
    };
    Ok(match arguments.json {
        true => table::print_json(&status),
        false => status.write(&mut io::stdout().lock()),
    }?)
}
