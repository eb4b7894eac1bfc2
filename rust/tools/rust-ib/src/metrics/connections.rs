// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Each connection over RDMA.

use super::samples::{with, Labels, Samples};
use crate::{
    connections::{self, Connection, Health},
    host,
};
use anyhow::{ensure, Result};
use std::collections::BTreeMap;

fn labels(connection: &Connection) -> Labels {
    // Two links can have the same link-local addresses.
    let zone = connection
        .scope
        .map_or(String::new(), |it| format!("%{it}"));
    vec![
        ("local", format!("{}{zone}", connection.local)),
        ("remote", format!("{}{zone}", connection.remote)),
        ("tos", text(&connection.tos)),
    ]
}

fn text(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or(String::new(), ToString::to_string)
}

fn counts(to: &mut Samples, labels: &Labels, it: &Health) -> Result<()> {
    for (name, help, value) in [
        (
            "sent_messages",
            "Messages sent, without resends.",
            it.tx_messages,
        ),
        ("sent_bytes", "Payload sent, without resends.", it.tx_bytes),
        (
            "received_messages",
            "Messages received, without duplicates.",
            it.rx_messages,
        ),
        (
            "received_bytes",
            "Payload received, without duplicates.",
            it.rx_bytes,
        ),
        (
            "rdma_written_bytes",
            "Bytes of this host's RDMA WRITEs.",
            it.rdma_write_bytes,
        ),
        (
            "rdma_read_bytes",
            "Bytes of this host's RDMA READs.",
            it.rdma_read_bytes,
        ),
        ("resends", "Messages sent again after a reset.", it.resends),
        ("resets", "Resets while it was up.", it.resets),
        (
            "failed_attempts",
            "Attempts to connect that failed.",
            it.failed_attempts,
        ),
    ] {
        to.counter(&format!("connection_{name}"), help, labels, value)?;
    }
    Ok(())
}

fn state(to: &mut Samples, labels: &Labels, connection: &Connection) -> Result<()> {
    let mut gauge = |name: &str, help, labels: &Labels, value: Option<f64>| {
        value.map_or(Ok(()), |it| {
            to.gauge(&format!("connection_{name}"), help, labels, it)
        })
    };
    gauge(
        "up",
        "Whether it is up.",
        labels,
        Some(connection.is_up().into()),
    )?;
    let (route, Some(health)) = (&connection.route, &connection.health) else {
        return Ok(());
    };
    let last_reset = health.recent_resets.first();
    for (name, help, value) in [
        (
            "parked",
            "Whether it is down with nothing to send.",
            Some(health.parked.into()),
        ),
        (
            "age_seconds",
            "How long it has been up.",
            health.age_seconds,
        ),
        (
            "last_reset_timestamp_seconds",
            "When it was last reset.",
            last_reset.map(|it| it.time.as_secs_f64()),
        ),
        (
            "on_spare_path",
            "Whether it has failed over.",
            route.path.map(|it| (it == "spare").into()),
        ),
        (
            "has_spare_path",
            "Whether another pair of ports is active.",
            route.path.map(|_| route.spare_port.is_some().into()),
        ),
    ] {
        gauge(name, help, labels, value)?;
    }
    let path = [
        ("device", text(&route.device)),
        ("port", text(&route.port)),
        ("pkey", text(&route.pkey)),
        ("sl", text(&route.sl)),
    ];
    gauge(
        "path_info",
        "The path that it is on.",
        &with(labels, path),
        route.port.map(|_| 1.0),
    )
}

pub fn collect(to: &mut Samples) -> Result<()> {
    let (all, has_details) = connections::all()?;
    // From an address to itself through the adapter there are two, and the first is the sender.
    let mut first = BTreeMap::new();
    for connection in all.iter().filter(|it| it.transport == "infiniband") {
        let labels = labels(connection);
        if let Some(health) = &connection.health {
            counts(to, &labels, health)?;
        }
        first.entry(labels).or_insert(connection);
    }
    for (labels, connection) in &first {
        state(to, labels, connection)?;
    }
    let is_whole = match host::transport() {
        Some("rust_ib") => has_details,
        transport => transport.is_none() || host::is_in_initial_network_namespace(),
    };
    ensure!(is_whole, connections::why_no_family());
    Ok(())
}
