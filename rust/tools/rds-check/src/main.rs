// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Verified RDS traffic, for the tests and benchmarks. It works on any RDS transport.

mod bench;
mod exchange;
mod pattern;
mod socket;

use anyhow::Result;
use clap::{Parser, Subcommand};
use socket::RdsSocket;
use std::net::{IpAddr, SocketAddr};

#[derive(Parser)]
#[command(about)]
struct Options {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Send and receive numbered messages at once, checking their contents and order
    Exchange(exchange::Options),
    /// Time messages between two addresses of this host, and print nanoseconds per message
    Bench(bench::Options),
    /// Have the peer's kernel answer a ping
    Ping {
        local: IpAddr,
        remote: IpAddr,
        /// Type of service
        #[arg(long, default_value_t = 0)]
        tos: u8,
    },
    /// Print the counters of the RDS core and its transports
    Counters,
}

fn main() -> Result<()> {
    match Options::parse().command {
        Command::Exchange(options) => exchange::run(&options),
        Command::Bench(options) => bench::run(&options),
        Command::Ping { local, remote, tos } => {
            RdsSocket::bind(SocketAddr::new(local, 0), tos)?.ping(remote)?;
            println!("{remote} answered");
            Ok(())
        }
        Command::Counters => {
            for (name, value) in socket::counters()? {
                println!("{name} {value}");
            }
            Ok(())
        }
    }
}
