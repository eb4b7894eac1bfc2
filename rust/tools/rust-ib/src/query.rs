// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust-ib query`: the extended attributes of mlx4 adapters.

use crate::host::device_names;
use anyhow::{anyhow, bail, Result};
use proto::exp::abi::Visitor;
use serde_json::{Map, Value};
use std::io::{self, Write};

/// Fields whose names end so are sets of bits or identifiers, and read better in hexadecimal.
const HEXADECIMAL: [&str; 9] = [
    "_mask",
    "_flags",
    "_flags2",
    "_guid",
    "_ver",
    "_sizes",
    "size_cap",
    "vendor_id",
    "mr_size",
];

type Fields = Map<String, Value>;

/// Print the ordinary and extended attributes of mlx4 adapters
///
/// The names are those of struct mlx4_exp_device_attr. With --json, a DEVICE gives one object,
/// and no DEVICE gives a list of them.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rust-ib query
  rust-ib query mlx4_0 --json | jq .inline_recv_sz")]
pub struct Arguments {
    /// An adapter, such as mlx4_0 [default: every mlx4 adapter]
    device: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Collector(Fields);

impl Visitor for Collector {
    fn number(&mut self, name: &'static str, value: u64) {
        self.0.insert(name.into(), value.into());
    }

    fn group(&mut self, name: &'static str, fields: &dyn Fn(&mut Self)) {
        let mut group = Self(Fields::new());
        fields(&mut group);
        self.0.insert(name.into(), group.0.into());
    }
}

/// Returns `None` for a device that is not an mlx4 adapter.
fn query(device: &str) -> Result<Option<Fields>> {
    match exp_node::query(device.as_bytes()) {
        Ok(attributes) => {
            let mut fields = Collector(Fields::from_iter([("device".into(), device.into())]));
            attributes.visit(&mut fields);
            Ok(Some(fields.0))
        }
        Err(error) => match error.raw_os_error() {
            Some(libc::ENODEV) => Ok(None),
            Some(libc::ENXIO) => bail!("no extension provider: load rust_ib, without exp=0"),
            _ => bail!("cannot query {device}: {error}"),
        },
    }
}

fn query_one(device: &str) -> Result<Fields> {
    let names = device_names();
    if !names.iter().any(|name| name == device) {
        bail!(
            "no RDMA device is called {device}; this host has {}",
            listed(&names)
        );
    }
    query(device)?.ok_or_else(|| anyhow!("{device} is not an mlx4 adapter"))
}

pub fn query_all() -> Result<Vec<Fields>> {
    let names = device_names();
    let answers = names.iter().filter_map(|name| query(name).transpose());
    let found = answers.collect::<Result<Vec<_>>>()?;
    if found.is_empty() {
        bail!(
            "no mlx4 adapter; of other RDMA devices this host has {}",
            listed(&names)
        );
    }
    Ok(found)
}

fn listed(names: &[String]) -> String {
    match names {
        [] => "none".into(),
        _ => names.join(", "),
    }
}

fn print_fields(out: &mut impl Write, fields: &Fields, indent: usize) -> io::Result<()> {
    for (name, value) in fields {
        let label = format!("{:indent$}{name}:", "");
        let is_hexadecimal = HEXADECIMAL.iter().any(|end| name.ends_with(end));
        match (value, value.as_u64()) {
            (Value::Object(group), _) => {
                writeln!(out, "{label}")?;
                print_fields(out, group, indent + 2)?;
            }
            (Value::String(text), _) => writeln!(out, "{label:31} {}", text.escape_debug())?,
            (_, Some(number)) if is_hexadecimal => writeln!(out, "{label:31} {number:#x}")?,
            _ => writeln!(out, "{label:31} {value}")?,
        }
    }
    Ok(())
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let adapters = match &arguments.device {
        Some(device) => vec![query_one(device)?],
        None => query_all()?,
    };
    let mut out = io::stdout().lock();
    if arguments.json {
        let all = Value::from(adapters);
        let shown = if arguments.device.is_some() {
            &all[0]
        } else {
            &all
        };
        return Ok(writeln!(out, "{shown:#}")?);
    }
    for (at, adapter) in adapters.iter().enumerate() {
        if at != 0 {
            writeln!(out)?;
        }
        print_fields(&mut out, adapter, 0)?;
    }
    Ok(())
}
