// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The MAD device.

use super::samples::{of_port, with, Samples};
use crate::{
    counters::{self, Report},
    ports,
};
use anyhow::{ensure, Result};

pub fn collect(to: &mut Samples) -> Result<()> {
    let files = counters::open_files();
    for port in ports::all().unwrap_or_default() {
        let report = Report::new(&port, &files)?;
        let labels = of_port(&report.device, report.port);
        for (name, value) in &report.counters {
            let (value, metric) = (value.as_u64().unwrap_or(0), format!("mad_{name}"));
            let help = format!("The MAD counter {name}.");
            match name.starts_with("peak_") {
                true => to.gauge(&metric, &help, &labels, value as f64)?,
                false => to.counter(&metric, &help, &labels, value)?,
            }
        }
        for file in &report.files {
            let labels = with(&labels, [("command", file.command.clone())]);
            for (name, value) in &file.counters {
                let value = value.as_f64().unwrap_or(0.0);
                match name.strip_prefix("queued_") {
                    Some("bytes") => to.gauge(
                        "mad_queued_bytes",
                        "Bytes in a program's queues.",
                        &labels,
                        value,
                    )?,
                    Some(queue) => {
                        let labels = with(&labels, [("queue", queue.into())]);
                        to.gauge("mad_queued_messages", "MADs in a queue.", &labels, value)?
                    }
                    None => {}
                }
            }
        }
    }
    ensure!(
        counters::sees_all_queues(),
        "the queues of other users' processes need root"
    );
    Ok(())
}
