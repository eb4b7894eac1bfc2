// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The command for inspecting and operating the module.

mod counters;
mod ports;
mod query;
mod run;

use clap::{Parser, Subcommand};
use std::{io, process::ExitCode};

/// Inspects and operates the rust_ib kernel module.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 on success, 1 on failure, 2 for a wrong call."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Counters(counters::Arguments),
    Query(query::Arguments),
    Run(run::Arguments),
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn main() -> ExitCode {
    let result = match Arguments::parse().command {
        Command::Counters(arguments) => counters::run(&arguments),
        Command::Query(arguments) => query::run(&arguments),
        Command::Run(arguments) => run::run(&arguments),
    };
    match result {
        Err(error) if !is_broken_pipe(&error) => {
            eprintln!("rust-ib: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
