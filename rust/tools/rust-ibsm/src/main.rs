// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! An InfiniBand subnet manager.
//!
//! [`manager::Manager`] does no I/O: MADs and the time go in, and MADs come out. [`daemon`]
//! connects it to a port, the clock, signals and files.

#![forbid(unsafe_code)]

mod adopted;
mod aliases;
mod assignments;
mod attributes;
mod census;
mod daemon;
mod discovery;
mod dump;
mod election;
mod faults;
mod files;
mod group_spec;
mod lids;
mod log_limit;
mod logging;
mod manager;
mod multicast;
mod offline;
mod parameters;
mod partitions;
mod pkey_table;
mod plan;
mod port_tables;
mod ports;
mod qos;
mod routing;
mod sa;
mod settings;
mod smp_queue;
mod subnet;
mod sweep;
mod tables;
#[cfg(test)]
mod topologies;
mod traps;
mod violations;

use settings::Settings;
use std::process::ExitCode;

fn main() -> ExitCode {
    cli::main::<Settings>(|| {
        let settings = Settings::read()?;
        match &settings.grade.grade {
            Some(file) => offline::run(file, &settings),
            None => daemon::run(settings),
        }
    })
}
