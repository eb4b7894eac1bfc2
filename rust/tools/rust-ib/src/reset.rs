// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust-ib reset`.

use crate::{
    connections::{self, Connection, Health},
    endpoint,
    netlink::Family,
    table,
};
use anyhow::{bail, ensure, Context, Result};
use cli::Finding;
use serde_json::json;
use std::{
    collections::BTreeMap,
    io::{self, ErrorKind, Write},
    net::{IpAddr, SocketAddr},
    thread,
    time::{Duration, Instant},
};

/// Reset the connections to a peer, and wait until they are up again
///
/// It needs root. A reset waits a few seconds for the RDMA operations that are under way, so that
/// no message is lost. The exit status is 3 if that cannot be ensured, or a connection does not come
/// back.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rust-ib reset 192.0.2.2
  rust-ib reset node2-ib --tos 3")]
pub struct Arguments {
    /// A name or an address
    peer: String,
    /// Only those from this address of this host
    #[arg(short = 'I', long, value_name = "ADDRESS")]
    local: Option<String>,
    /// Only those with this type of service
    #[arg(long)]
    tos: Option<u8>,
    /// Reset at once. RDMA operations and atomics that are under way fail, with their messages
    #[arg(long)]
    force: bool,
    /// Time to wait for the connections to come back
    #[arg(short = 'W', long, value_name = "SECONDS", default_value = "10")]
    #[arg(value_parser = endpoint::seconds)]
    timeout: Duration,
    /// Print JSON: a list of connections
    #[arg(long)]
    json: bool,
}

const LOOK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Reconnected,
    StillDown,
    Busy,
    Refused,
    WasDown,
}

impl Outcome {
    fn of(before: &Connection, now: &Connection) -> Self {
        match (before.is_up(), health(now).resets > health(before).resets) {
            (_, true) if now.is_up() => Self::Reconnected,
            (_, true) => Self::StillDown,
            (true, false) => Self::Busy,
            (false, false) => Self::WasDown,
        }
    }

    fn text(self, now: &Connection) -> String {
        let last = health(now).recent_resets.first();
        match self {
            Self::Reconnected => {
                let outage = last.and_then(|it| it.outage_seconds).unwrap_or_default();
                format!("reset, and up again after {outage} s")
            }
            Self::StillDown => {
                let failure = health(now).last_failure.as_ref();
                match failure.filter(|it| Some(it.time) >= last.map(|it| it.time)) {
                    Some(failure) => format!("reset, and not up again: {}", failure.cause),
                    None => "reset, and not up again".into(),
                }
            }
            Self::Busy => {
                "not reset, since RDMA operations are under way; --force fails them".into()
            }
            Self::Refused => "not reset, since the peer uses RDMA and cannot be asked to pause; \
                              --force may fail its operations, and rds_rdma then stays down until \
                              its programs free their registrations"
                .into(),
            Self::WasDown => "was not up".into(),
        }
    }
}

fn health(connection: &Connection) -> &Health {
    connection.health.as_ref().expect("it is rust_ib's")
}

fn is_among(addresses: &[SocketAddr], ip: IpAddr, scope: Option<u32>) -> bool {
    addresses.iter().any(|it| match it {
        SocketAddr::V6(it) if it.scope_id() != 0 && Some(it.scope_id()) != scope => false,
        _ => it.ip().to_canonical() == ip,
    })
}

fn choose(arguments: &Arguments, family: &Family) -> Result<BTreeMap<u64, Connection>> {
    let remotes = endpoint::resolve_all(&arguments.peer)?;
    let locals = arguments
        .local
        .as_deref()
        .map(endpoint::resolve_all)
        .transpose()?;
    let is_chosen = |it: &Connection| {
        is_among(&remotes, it.remote, it.scope)
            && (locals.as_ref()).is_none_or(|locals| is_among(locals, it.local, it.scope))
            && (arguments.tos).is_none_or(|tos| it.tos == Some(tos))
    };
    let chosen = connections::of_rust_ib(family)?
        .into_iter()
        .filter(is_chosen);
    Ok(chosen.map(|it| (health(&it).id, it)).collect())
}

/// Waits until each request has been met or has lapsed, and then up to `timeout` for reconnects.
fn await_outcomes(
    family: &Family,
    chosen: &BTreeMap<u64, Connection>,
    timeout: Duration,
) -> Result<Vec<(Connection, Outcome)>> {
    let mut settled = None;
    loop {
        let all = connections::of_rust_ib(family)?.into_iter();
        let outcomes = Vec::from_iter(all.filter_map(|now| {
            let outcome = Outcome::of(chosen.get(&health(&now).id)?, &now);
            Some((now, outcome))
        }));
        if !outcomes.iter().any(|it| health(&it.0).is_reset_pending) {
            let is_late = settled.get_or_insert_with(Instant::now).elapsed() >= timeout;
            if is_late || outcomes.iter().all(|it| it.1 != Outcome::StillDown) {
                return Ok(outcomes);
            }
        }
        thread::sleep(LOOK_INTERVAL);
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let family = Family::open()?.with_context(connections::why_no_family)?;
    let chosen = choose(arguments, &family)?;
    ensure!(
        !chosen.is_empty(),
        "there is no such connection to {}; see `rust-ib status`",
        arguments.peer
    );
    let mut refused = Vec::new();
    for (&id, connection) in &chosen {
        match family.reset(id, arguments.force) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("only root may reset a connection")
            }
            Err(error) if error.kind() == ErrorKind::ResourceBusy => refused.push(id),
            result => result.with_context(|| format!("resetting {connection}"))?,
        }
    }

    let mut outcomes = await_outcomes(&family, &chosen, arguments.timeout)?;
    for (connection, outcome) in &mut outcomes {
        if refused.contains(&health(connection).id) {
            *outcome = Outcome::Refused;
        }
    }
    if arguments.json {
        let row = |(it, outcome): &(Connection, Outcome)| {
            let Connection {
                local, remote, tos, ..
            } = it;
            json!({"local": local, "remote": remote, "tos": tos, "outcome": outcome})
        };
        table::print_json(&Vec::from_iter(outcomes.iter().map(row)))?;
    } else {
        for (connection, outcome) in &outcomes {
            writeln!(io::stdout(), "{connection}: {}", outcome.text(connection))?;
        }
    }
    let is_bad = |it: &&(_, Outcome)| !matches!(it.1, Outcome::Reconnected | Outcome::WasDown);
    let bad = outcomes.iter().filter(is_bad).count();
    ensure!(
        bad == 0,
        Finding(format!(
            "{bad} of {} could not be reset safely, or did not come back",
            outcomes.len()
        ))
    );
    Ok(())
}
