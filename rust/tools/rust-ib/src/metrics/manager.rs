// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Each rust-ibsm on this host, from its status file.

use super::samples::{of_port, with, Samples};
use crate::host;
use anyhow::{Context, Result};
use rustix::{
    io::Errno,
    process::{test_kill_process, Pid},
};
use serde_json::Value;
use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

/// Each with its place in the status. A list stands for its length.
const GAUGES: [(&str, &str, &str); 14] = [
    (
        "subnet_up",
        "/is_up",
        "Whether it has brought the subnet up.",
    ),
    ("priority", "/priority", "Its priority."),
    (
        "other_managers",
        "/other_managers",
        "The other SMs that it knows of.",
    ),
    ("switches", "/switches", "The switches of the subnet."),
    (
        "adapter_ports",
        "/adapter_ports",
        "The adapters' ports of the subnet.",
    ),
    ("links", "/links", "The links of the subnet."),
    (
        "multicast_groups",
        "/multicast_groups",
        "The multicast groups.",
    ),
    ("alias_guids", "/alias_guids", "The alias GUIDs."),
    (
        "subscriptions",
        "/subscriptions",
        "The subscriptions to events.",
    ),
    (
        "unhealthy_ports",
        "/unhealthy_ports",
        "The ports that it has marked as unhealthy.",
    ),
    (
        "problems",
        "/problems",
        "The problems that the last heavy sweep found.",
    ),
    (
        "obstacles",
        "/obstacles",
        "What keeps it from taking the subnet over.",
    ),
    (
        "unreachable_pairs",
        "/routes/unreachable_pairs",
        "The pairs of hosts without a route.",
    ),
    (
        "credit_loop",
        "/routes/credit_loop",
        "Whether the routes have a credit loop.",
    ),
];

const COUNTERS: [(&str, &str); 11] = [
    ("heavy_sweeps", "Heavy sweeps."),
    ("light_sweeps", "Light sweeps."),
    ("smps", "SMPs sent."),
    ("timeouts", "SMPs that got no answer."),
    ("queries", "Queries to the SA."),
    ("refusals", "Queries that the SA refused."),
    ("key_violations", "Requests with a wrong key."),
    ("reports", "Reports sent to subscribers."),
    ("traps", "Traps received."),
    ("suppressed_traps", "Traps that were suppressed."),
    ("bad_mads", "MADs that were malformed."),
];

const STATES: [&str; 4] = ["not active", "discovering", "standby", "master"];

fn usual_files() -> Vec<PathBuf> {
    let folder = env::var_os("OSM_TMP_DIR").map_or("/run".into(), PathBuf::from);
    let is_status = |name: &String| name.starts_with("rust-ibsm.") && name.ends_with(".json");
    let names = host::names_in(&folder).into_iter().filter(is_status);
    // The link without a GUID is made before its file.
    names
        .map(|name| folder.join(name))
        .filter(|it| it.exists())
        .collect()
}

/// One that has been killed leaves its last status behind.
fn is_running(status: &Value) -> bool {
    let pid = status["pid"]
        .as_i64()
        .and_then(|it| Pid::from_raw(it.try_into().ok()?));
    let is_ours = |pid: Pid| {
        // It is empty if the process is hidden from this user.
        let command = host::read(format!("/proc/{}/comm", pid.as_raw_nonzero()));
        test_kill_process(pid) != Err(Errno::SRCH) && ["", "rust-ibsm"].contains(&&*command)
    };
    status["state"] != "stopped" && pid.is_none_or(is_ours)
}

fn manager(to: &mut Samples, (device, port): &(String, u64), status: &Value) -> Result<()> {
    let (labels, is_running) = (of_port(device, port), is_running(status));
    to.gauge(
        "sm_running",
        "Whether the manager of this port is running.",
        &labels,
        is_running,
    )?;
    if !is_running {
        return Ok(());
    }
    for state in STATES {
        let labels = with(&labels, [("state", state.into())]);
        to.gauge(
            "sm_state",
            "Whether it is in this state.",
            &labels,
            status["state"] == state,
        )?;
    }
    for (name, place, help) in GAUGES {
        let value = status.pointer(place).and_then(|it| match it {
            Value::Array(items) => Some(items.len() as f64),
            &Value::Bool(is_so) => Some(is_so.into()),
            _ => it.as_f64(),
        });
        value.map_or(Ok(()), |it| {
            to.gauge(&format!("sm_{name}"), help, &labels, it)
        })?;
    }
    if let Some(time) = status["last_heavy_sweep"]["milliseconds"].as_f64() {
        let help = "How long the last heavy sweep took.";
        to.gauge("sm_last_heavy_sweep_seconds", help, &labels, time / 1e3)?;
    }
    for (name, help) in COUNTERS {
        let value = status[name].as_u64();
        value.map_or(Ok(()), |it| {
            to.counter(&format!("sm_{name}"), help, &labels, it)
        })?;
    }
    Ok(())
}

fn read(file: &Path) -> Result<((String, u64), Value)> {
    let status: Value = serde_json::from_slice(&fs::read(file)?)?;
    let port = status["device"]
        .as_str()
        .map(String::from)
        .zip(status["port"].as_u64());
    Ok((port.context("it names no port")?, status))
}

pub fn collect(to: &mut Samples, chosen: &[PathBuf]) -> Result<()> {
    let files = match chosen {
        [] => usual_files(),
        _ => chosen.into(),
    };
    let (mut by_port, mut outcome) = (BTreeMap::new(), Ok(()));
    for file in files {
        match read(&file).with_context(|| format!("the status in {}", file.display())) {
            // A port can have a link to its file too, or the file of a former manager.
            Ok((port, _)) if by_port.get(&port).is_some_and(is_running) => {}
            Ok((port, status)) => drop(by_port.insert(port, status)),
            Err(error) => outcome = Err(error),
        }
    }
    (by_port.iter()).try_for_each(|(port, status)| manager(to, port, status))?;
    outcome
}
