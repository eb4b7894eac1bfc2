// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The adapters, and their ports' states and error counters.

use super::samples::{of_port, with, Samples};
use crate::host::{self, Port};
use anyhow::Result;

/// Those of PortCounters that tell of trouble. Reading each is a query to the adapter.
const ERRORS: [&str; 13] = [
    "symbol_error",
    "link_error_recovery",
    "link_downed",
    "port_rcv_errors",
    "port_rcv_remote_physical_errors",
    "port_rcv_switch_relay_errors",
    "port_xmit_discards",
    "port_xmit_constraint_errors",
    "port_rcv_constraint_errors",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
    "VL15_dropped",
    "port_xmit_wait",
];

fn port(to: &mut Samples, port: &Port) -> Result<()> {
    let labels = of_port(&port.device, port.port);
    to.gauge(
        "port_active",
        "Whether the port is active.",
        &labels,
        port.state == "ACTIVE",
    )?;
    // Such as `56 Gb/sec (4X FDR)`.
    if let Some(Ok(gigabits)) = port.rate.split(' ').next().map(str::parse::<f64>) {
        let help = "The rate of the link.";
        to.gauge(
            "port_rate_bytes_per_second",
            help,
            &labels,
            gigabits * 1e9 / 8.0,
        )?;
    }
    for name in ERRORS {
        if let Some(value) = port.counter(name) {
            let metric = format!("port_{}", name.trim_start_matches("port_").to_lowercase());
            to.counter(
                &metric,
                &format!("The port counter {name}."),
                &labels,
                value,
            )?;
        }
    }
    let folder = port.folder().join("hw_counters");
    // The lifespan is a setting, and no counter.
    for name in host::names_in(&folder)
        .into_iter()
        .filter(|it| it != "lifespan")
    {
        if let Ok(value) = host::read(folder.join(&name)).parse() {
            let labels = with(&labels, [("event", name)]);
            to.counter(
                "port_driver_events",
                "A counter of the driver's own.",
                &labels,
                value,
            )?;
        }
    }
    Ok(())
}

pub fn collect(to: &mut Samples) -> Result<()> {
    for adapter in host::adapters() {
        let labels = vec![
            ("device", adapter.device),
            ("model", adapter.model),
            ("firmware", adapter.firmware.unwrap_or_default()),
            ("node_guid", adapter.node_guid),
            ("description", adapter.description),
        ];
        to.gauge(
            "adapter_info",
            "An adapter, and its node description.",
            &labels,
            1,
        )?;
    }
    host::ports().iter().try_for_each(|it| port(to, it))
}
