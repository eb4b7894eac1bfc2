// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust-ib ping`.

use crate::{endpoint, table};
use anyhow::{ensure, Result};
use cli::Finding;
use rds_traffic::socket::is_timeout;
use serde_json::json;
use std::{
    io::{self, Write},
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

/// Have a peer's kernel answer RDS pings
///
/// The peer needs only a loaded transport. The first ping includes the time to connect. The exit
/// status is 3 if any ping goes unanswered.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rust-ib ping 192.0.2.2
  rust-ib ping fe80::2%ib0 --count 100 --interval 0.01 --json")]
pub struct Arguments {
    /// A name or an address
    peer: String,
    /// This host's address [default: the one on the route to the peer]
    #[arg(short = 'I', long, value_name = "ADDRESS")]
    local: Option<String>,
    /// Pings to send
    #[arg(short, long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// Time from one to the next
    #[arg(short, long, value_name = "SECONDS", default_value = "1")]
    #[arg(value_parser = endpoint::seconds)]
    interval: Duration,
    /// Time to wait for each answer
    #[arg(short = 'W', long, value_name = "SECONDS", default_value = "5")]
    #[arg(value_parser = endpoint::seconds)]
    timeout: Duration,
    /// Type of service
    #[arg(long, default_value_t = 0)]
    tos: u8,
    /// Print JSON at the end
    #[arg(long)]
    json: bool,
}

/// Each has a socket of its own, so that a late answer is not taken for the next.
pub fn once(
    local: SocketAddr,
    peer: SocketAddr,
    tos: u8,
    timeout: Duration,
) -> Result<Option<Duration>> {
    let socket = endpoint::bind(local, tos, timeout)?;
    let start = Instant::now();
    match socket.ping(peer) {
        Ok(()) => Ok(Some(start.elapsed())),
        Err(error) if is_timeout(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let peer = endpoint::resolve(&arguments.peer)?;
    let local = endpoint::local(arguments.local.as_deref(), Some(peer))?;
    let (mut out, mut times, name) = (io::stdout(), Vec::new(), peer.ip());
    for number in 1..=arguments.count {
        if number > 1 {
            thread::sleep(arguments.interval);
        }
        let time = once(local, peer, arguments.tos, arguments.timeout)?.map(|it| it.as_micros());
        match time {
            _ if arguments.json => {}
            Some(time) => writeln!(out, "{number}: {name} answered in {time} us")?,
            None => writeln!(out, "{number}: no answer from {name}")?,
        }
        times.push(time);
    }

    let mut answered: Vec<_> = times.iter().flatten().collect();
    answered.sort();
    if arguments.json {
        table::print_json(&json!({
            "local": local.ip(),
            "peer": name,
            "sent": times.len(),
            "answered": answered.len(),
            "microseconds": times,
        }))?;
    } else if let (Some(least), Some(most)) = (answered.first(), answered.last()) {
        let median = answered[answered.len() / 2];
        writeln!(out, "least {least} us, median {median} us, most {most} us")?;
    }
    let lost = times.len() - answered.len();
    let advice = format!("try `rust-ib doctor {}`", arguments.peer);
    ensure!(
        lost == 0,
        Finding(format!(
            "{lost} of {} pings got no answer; {advice}",
            times.len()
        ))
    );
    Ok(())
}
