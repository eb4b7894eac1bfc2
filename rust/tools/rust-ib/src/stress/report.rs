// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The result of a run, over all its tasks.

use super::{task::Task, work::Work};
use crate::table;
use anyhow::Result;
use hdrhistogram::Histogram;
use serde_json::json;
use std::time::Duration;

pub fn print(tasks: &[Task], work: &Work, elapsed: Duration, json: bool) -> Result<()> {
    let mut nanoseconds = Histogram::<u64>::new(3)?;
    for task in tasks {
        nanoseconds.add(&task.nanoseconds)?;
    }
    let tenths = |value: f64| (value * 10.0).round() / 10.0;
    let rate = nanoseconds.len() as f64 / elapsed.as_secs_f64();
    let percentile = |it| tenths(nanoseconds.value_at_percentile(it) as f64 / 1e3);
    let row = json!({
        "round_trips": nanoseconds.len(),
        "seconds": tenths(elapsed.as_secs_f64()),
        "per_second": tenths(rate),
        "message_mb_s": tenths(rate * 2.0 * work.size as f64 / 1e6),
        "rdma_mb_s": work.rdma.map(|_| tenths(rate * work.rdma_size as f64 / 1e6)),
        "p50_us": percentile(50.0),
        "p90_us": percentile(90.0),
        "p99_us": percentile(99.0),
        "p999_us": percentile(99.9),
        "max_us": percentile(100.0),
        "tasks": tasks.len(),
    });
    Ok(match json {
        true => table::print_json(&row),
        false => table::print(&[row], false),
    }?)
}
