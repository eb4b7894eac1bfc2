// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The conformance suite: what RDS promises a program, whichever way its messages go.
//!
//! One end is the target, which registers memory and says what that holds. The other runs the
//! cases, and keeps a model of what it should hold.

mod initiator;
mod one_sided;
mod plain;
mod refusals;
mod target;

use crate::socket::RdsSocket;
use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use initiator::Initiator;
use std::net::SocketAddr;
pub use target::Target;

type Case = fn(&mut Initiator) -> Result<()>;

const CASES: [(&str, Case); 24] = [
    ("messages", plain::messages),
    ("latency-stamps", plain::latency_stamps),
    ("congestion", plain::congestion),
    ("early-registration", one_sided::early_registration),
    ("write", one_sided::write),
    ("read", one_sided::read),
    ("pipeline", one_sided::pipeline),
    ("fence", one_sided::fence),
    ("silent", one_sided::silent),
    ("use-once", one_sided::use_once),
    ("get-mr", one_sided::get_mr),
    ("atomics", one_sided::atomics),
    ("atomics-with-messages", one_sided::atomics_with_messages),
    ("masked-atomics", one_sided::masked_atomics),
    ("bad-key", refusals::bad_key),
    ("bad-range", refusals::bad_range),
    ("exact-range", refusals::exact_range),
    ("invalidate", refusals::invalidate),
    ("recverr", refusals::recverr),
    ("bad-atomics", refusals::bad_atomics),
    ("no-masked-atomics", refusals::no_masked_atomics),
    ("no-atomics", refusals::no_atomics),
    ("refused-atomics", refusals::refused_atomics),
    ("pool-of-three", refusals::pool_of_three),
];

#[derive(clap::Args)]
pub struct Options {
    local: SocketAddr,
    remote: SocketAddr,
    /// Fence every read. rds_rdma may otherwise report one before its data has come
    #[arg(long)]
    fence_reads: bool,
    /// The cases to run. Without any, print "ready" and be the target.
    #[arg(value_parser = PossibleValuesParser::new(CASES.map(|(name, _)| name)))]
    cases: Vec<String>,
}

/// Runs the named cases against the target at `remote`, and then dismisses it.
pub fn initiate(
    socket: RdsSocket,
    remote: SocketAddr,
    cases: &[impl AsRef<str>],
    fence_reads: bool,
    mut passed: impl FnMut(&str),
) -> Result<()> {
    let mut initiator = Initiator::new(socket, remote)?;
    initiator.fences_reads = fence_reads;
    for (name, case) in CASES {
        if cases.iter().any(|wanted| wanted.as_ref() == name) {
            case(&mut initiator)
                .and_then(|()| initiator.settle())
                .context(name)?;
            passed(name);
        }
    }
    initiator.finish()
}

pub fn run(options: &Options) -> Result<()> {
    let socket = RdsSocket::bind(options.local, 0)?;
    if options.cases.is_empty() {
        let target = Target::new(socket, options.remote)?;
        println!("ready");
        return target.serve();
    }
    let passed = |name: &str| println!("{name}: ok");
    initiate(
        socket,
        options.remote,
        &options.cases,
        options.fence_reads,
        passed,
    )
}
