// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust-ib metrics`.

mod connections;
mod mad;
mod manager;
mod ports;
mod samples;
mod transport;

use crate::table;
use anyhow::{ensure, Context, Result};
use samples::Samples;
use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{self, Path, PathBuf},
};

/// Print the transport, connections, MAD queues, ports and rust-ibsm in Prometheus's text format
///
/// A part that cannot be read in full has rust_ib_collector_complete 0, and the rest is printed all
/// the same. Only the MAD queues of other users' processes need root.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rust-ib metrics | promtool check metrics
  rust-ib metrics --output /var/lib/prometheus/node-exporter/rust_ib.prom")]
pub struct Arguments {
    /// Replace this file in one step, as the node exporter's textfile collector needs
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The status file of a rust-ibsm; may repeat [default: rust-ibsm*.json in $OSM_TMP_DIR, or
    /// else in /run]
    #[arg(long, value_name = "FILE")]
    sm_status: Vec<PathBuf>,
}

fn replace(file: &Path, text: &str) -> Result<()> {
    let file = fs::canonicalize(file).or_else(|_| path::absolute(file))?;
    // The rename would put a plain file in the place of /dev/null.
    ensure!(!file.exists() || file.is_file(), "it is not a regular file");
    // Its name does not end in .prom, so the exporter passes it over.
    let mut fresh = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
    // The exporter has a user of its own.
    let usual = Permissions::from_mode(0o644);
    let permissions = fs::metadata(&file).map_or(usual, |it| it.permissions());
    fresh.as_file().set_permissions(permissions)?;
    fresh.write_all(text.as_bytes())?;
    Ok(fresh.persist(&file).map(drop)?)
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut samples = Samples::default();
    let outcomes = [
        ("transport", transport::collect(&mut samples)),
        ("connections", connections::collect(&mut samples)),
        ("mad", mad::collect(&mut samples)),
        ("ports", ports::collect(&mut samples)),
        ("sm", manager::collect(&mut samples, &arguments.sm_status)),
    ];
    for (name, outcome) in outcomes {
        if let Err(error) = &outcome {
            eprintln!(
                "{name}: incomplete: {}",
                table::harmless(&format!("{error:#}"))
            );
        }
        let (help, labels) = (
            "Whether this part was read in full.",
            vec![("collector", name.into())],
        );
        samples.gauge("collector_complete", help, &labels, outcome.is_ok())?;
    }
    let text = samples.text()?;
    match &arguments.output {
        Some(file) => replace(file, &text).with_context(|| format!("writing {}", file.display())),
        None => Ok(io::stdout().write_all(text.as_bytes())?),
    }
}
