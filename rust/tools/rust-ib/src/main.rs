// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The command for inspecting and operating the module.

mod budget;
mod chassis;
mod connections;
mod counters;
mod doctor;
mod endpoint;
mod host;
mod memory_limit;
mod metrics;
mod netlink;
mod ping;
mod ports;
mod query;
mod reset;
mod run;
mod selftest;
mod session;
mod stats;
mod status;
mod stress;
mod table;

use clap::{Parser, Subcommand};
use std::process::ExitCode;

/// Shows, tests and diagnoses RDS over InfiniBand and RoCE, and the rust_ib kernel module
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  rust-ib doctor
  rust-ib status
  rust-ib ping 192.0.2.2

Exit status: 0 if all is well, 1 if the command could not do its work, 2 for a wrong call, and 3 if
it found a fault."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Status(status::Arguments),
    Stats(stats::Arguments),
    Metrics(metrics::Arguments),
    Doctor(doctor::Arguments),
    Reset(reset::Arguments),
    Ping(ping::Arguments),
    Stress(stress::Arguments),
    Selftest(selftest::Arguments),
    Query(query::Arguments),
    Counters(counters::Arguments),
    Run(run::Arguments),
    Chassis(chassis::Arguments),
}

fn main() -> ExitCode {
    cli::main::<Arguments>(|| match Arguments::parse().command {
        Command::Status(arguments) => status::run(&arguments),
        Command::Stats(arguments) => stats::run(&arguments),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::Metrics(arguments) => metrics::run(&arguments),
        Command::Reset(arguments) => reset::run(&arguments),
        Command::Ping(arguments) => ping::run(&arguments),
        Command::Stress(arguments) => stress::run(&arguments),
        Command::Selftest(arguments) => selftest::run(&arguments),
        Command::Query(arguments) => query::run(&arguments),
        Command::Counters(arguments) => counters::run(&arguments),
        Command::Run(arguments) => run::run(&arguments),
        Command::Chassis(arguments) => chassis::run(&arguments),
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn clap_finds_no_fault_in_the_options() {
        super::Arguments::command().debug_assert();
    }
}
