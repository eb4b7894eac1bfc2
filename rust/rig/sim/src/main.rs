// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Runs the RDS transport's state machines on modelled hosts, in virtual time.
//!
//! A seed decides everything in a run, so a failure can be repeated with its trace.

mod availability;
mod clock;
mod cluster;
mod faults;
mod guarantees;
mod model;
mod requests;
mod run;
mod socket;
mod transport;

use clap::Parser;
use clock::Tally;
use std::panic::catch_unwind;
use std::process::ExitCode;
use transport::rust_ib::Bug;

/// What runs must get into, besides each fault and each failing call, to be worth much.
const SITUATIONS: [&str; 25] = [
    "a congestion map in pieces",
    "a failback",
    "a failover",
    "a flapping link",
    "a forged call",
    "a pause",
    "a plea that resets",
    "a silent path",
    "an operation that a reset spares",
    "a congested port",
    "a duplicate",
    "a full send buffer",
    "a full send queue",
    "a parked connection",
    "a ping of the transport's",
    "a refusal",
    "a silent peer",
    "a stale connection",
    "an RNR NAK",
    "an attempt that yields",
    "an unfinished attempt",
    "crossed connects",
    "no credits",
    "pages that are not copied",
    "two CPUs want to transmit",
];

/// Check the RDS transport's guarantees under seeded faults, and print how often each occurred
#[derive(Parser)]
struct Options {
    /// The seed of the first run
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many runs to make, with consecutive seeds
    #[arg(long, default_value_t = 1)]
    runs: u64,
    /// Print the trace of a run that passes, too
    #[arg(long)]
    trace: bool,
    /// Plant a bug, which a run should then find
    #[arg(long)]
    plant: Option<Bug>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let faults = faults::ALL.map(faults::Fault::name);
    let names = model::calls::all().chain(faults).chain(SITUATIONS);
    let mut tally: Tally = names.map(|name| (name, 0)).collect();
    for seed in (0..options.runs).map(|run| options.seed.wrapping_add(run)) {
        let run = |is_tracing| catch_unwind(|| run::run(seed, options.plant, is_tracing));
        let violation = match run(options.trace) {
            Ok(Ok(reached)) => {
                for (name, count) in reached {
                    *tally.entry(name).or_default() += count;
                }
                continue;
            }
            Ok(Err(violation)) => violation,
            Err(_) => "it panicked".into(),
        };
        if !options.trace {
            // The same run again, which ends the same way.
            drop(run(true));
        }
        println!("Seed {seed} fails: {violation}.");
        return ExitCode::FAILURE;
    }
    for (name, count) in tally {
        println!("{count:12} {name}");
    }
    println!("{} runs passed.", options.runs);
    ExitCode::SUCCESS
}
