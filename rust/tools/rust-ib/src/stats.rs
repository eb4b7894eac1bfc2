// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust-ib stats`: the counters of the RDS core and its transports.

use crate::{endpoint, host, table};
use anyhow::{ensure, Result};
use rds_traffic::info;
use serde_json::{json, Map, Value};
use std::{
    collections::HashMap,
    io::{self, IsTerminal, Write},
    thread,
    time::{Duration, Instant},
};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Show the RDS counters, once or as rates
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rust-ib stats
  rust-ib stats --watch=5
  rust-ib stats --json | jq .conn_reset")]
pub struct Arguments {
    /// Keep showing those that change, with their rates
    #[arg(long, value_name = "SECONDS", num_args = 0..=1)]
    #[arg(default_missing_value = "1", value_parser = endpoint::seconds)]
    watch: Option<Duration>,
    /// Stop watching after so many intervals
    #[arg(short, long, requires = "watch")]
    count: Option<u64>,
    /// Show those that are zero or unchanged too
    #[arg(long)]
    all: bool,
    /// Print JSON: an object of all counters, or with --watch a line for each interval
    #[arg(long)]
    json: bool,
}

fn watch(arguments: &Arguments, interval: Duration) -> Result<()> {
    let mut before: HashMap<_, _> = info::counters()?.into_iter().collect();
    let mut since = Instant::now();
    for _ in 0..arguments.count.unwrap_or(u64::MAX) {
        thread::sleep(interval);
        let (now, seconds) = (info::counters()?, since.elapsed().as_secs_f64());
        since = Instant::now();
        let mut rows = Vec::new();
        for (name, value) in &now {
            // Reloading a transport takes its counters back to zero.
            let change = value
                .checked_sub(before.get(name).copied().unwrap_or(0))
                .unwrap_or(*value);
            if change != 0 || arguments.all {
                let rate = (change as f64 / seconds * 10.0).round() / 10.0;
                rows.push(json!({"counter": name, "value": value, "per_second": rate}));
            }
        }
        before = now.into_iter().collect();

        let mut out = io::stdout().lock();
        if arguments.json {
            writeln!(out, "{}", Value::from(rows))?;
        } else {
            let start = if out.is_terminal() {
                CLEAR_SCREEN
            } else {
                "\n"
            };
            writeln!(out, "{start}In the last {seconds:.1} s:")?;
            table::write(out, &rows)?;
        }
    }
    Ok(())
}

pub fn run(arguments: &Arguments) -> Result<()> {
    ensure!(
        host::is_loaded("rds"),
        "RDS is not loaded; try `rust-ib doctor`"
    );
    if let Some(interval) = arguments.watch {
        return watch(arguments, interval);
    }
    let counters = info::counters()?.into_iter();
    if arguments.json {
        let all: Map<_, _> = counters.map(|(name, value)| (name, value.into())).collect();
        return Ok(table::print_json(&all)?);
    }
    let shown = counters.filter(|&(_, value)| value != 0 || arguments.all);
    let rows: Vec<_> = shown
        .map(|(name, value)| json!({"counter": name, "value": value}))
        .collect();
    Ok(table::print(&rows, false)?)
}
