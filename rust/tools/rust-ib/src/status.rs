// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust-ib status`.

use crate::{connections, counters, host, table};
use anyhow::Result;
use serde::Serialize;
use serde_json::{json, Value};
use std::{
    collections::BTreeMap,
    io::{self, Write},
};

/// As many as the module has.
const SLOTS: usize = 256;

/// Show adapters, ports, parameters, connections, same-host slots and MAD queues
///
/// A connection's port, QP, traffic and resets need rust_ib as the transport, and the MAD queues of
/// other users' processes need root. It names what it could not see.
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
    /// Why each part that may be incomplete is so.
    not_shown: BTreeMap<&'static str, String>,
}

/// The fields that identify a connection, and those of each of its tables.
const KEY: &str = "local remote scope tos";
const PATH: &str =
    "transport state device port remote_gid pkey sl qp path spare_device spare_port \
                    spare_gid slot version features last_drop";
const TRAFFIC: &str = "age_seconds tx_messages tx_bytes rx_messages rx_bytes rdma_write_bytes \
                       rdma_read_bytes resends resets failed_attempts";
const EVENT: &str = "time outage_seconds cause";

/// The key of `connection`, and then the `fields` of `source`.
fn row(connection: &Value, source: &Value, fields: &str) -> Value {
    let key = KEY.split(' ').map(|name| (name, connection[name].clone()));
    let rest = fields.split(' ').map(|name| (name, source[name].clone()));
    Value::from_iter(key.chain(rest))
}

fn write_history(out: &mut impl Write, connections: &[Value]) -> io::Result<()> {
    let ours = connections.iter().filter(|it| !it["resets"].is_null());
    let traffic = ours.clone().map(|it| row(it, it, TRAFFIC));
    let resets = ours.clone().flat_map(|it| {
        let recent = it["recent_resets"].as_array().into_iter().flatten();
        recent.map(move |event| row(it, event, EVENT))
    });
    let failing = ours.filter(|it| it["state"] != "up" && !it["last_failure"].is_null());
    let failures = failing.map(|it| row(it, &it["last_failure"], EVENT));
    for (title, rows) in [
        ("Traffic", Vec::from_iter(traffic)),
        ("Recent resets", Vec::from_iter(resets)),
        ("Last failed attempts", Vec::from_iter(failures)),
    ] {
        if !rows.is_empty() {
            section(out, title, &rows)?;
        }
    }
    Ok(())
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
        let connections = Vec::from_iter(self.connections.iter().map(|it| json!(it)));
        let paths = Vec::from_iter(connections.iter().map(|it| row(it, it, PATH)));
        self.partial_section(out, "Connections", "connections", &paths)?;
        write_history(out, &connections)?;
        if let Some(Slots { used, total }) = self.same_host_slots {
            writeln!(out, "\nSame-host slots: {used} of {total}")?;
        }
        self.partial_section(out, "MAD queues", "mad_queues", &self.mad_queues)
    }

    fn partial_section(
        &self,
        out: &mut impl Write,
        title: &str,
        field: &str,
        rows: &[Value],
    ) -> io::Result<()> {
        let Some(why) = self.not_shown.get(field) else {
            return section(out, title, rows);
        };
        writeln!(out, "\n{title}:")?;
        table::write(&mut *out, rows)?;
        writeln!(out, "Not shown: {why}")
    }
}

fn not_shown(has_details: bool) -> BTreeMap<&'static str, String> {
    let mut all = BTreeMap::new();
    let why = connections::why_no_family();
    if host::transport().is_some() && !host::is_in_initial_network_namespace() {
        all.insert("connections", format!("those over RDMA, since {why}"));
    } else if host::transport() == Some("rust_ib") && !has_details {
        all.insert(
            "connections",
            format!("their ports, traffic and resets, since {why}"),
        );
    }
    if !counters::sees_all_queues() {
        all.insert(
            "mad_queues",
            "those of other users' processes, which need root".into(),
        );
    }
    all
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (connections, has_details) = connections::all()?;
    let mut slots: Vec<_> = connections.iter().filter_map(|it| it.route.slot).collect();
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
        not_shown: not_shown(has_details),
    };
    Ok(match arguments.json {
        true => table::print_json(&status),
        false => status.write(&mut io::stdout().lock()),
    }?)
}
