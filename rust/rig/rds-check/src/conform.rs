// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Either end of the conformance suite.

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use rds_traffic::{
    conform::{self, Target},
    peer::Peer,
};
use std::net::SocketAddr;

#[derive(clap::Args)]
pub struct Options {
    local: SocketAddr,
    remote: SocketAddr,
    /// Fence every read. rds_rdma may otherwise report one before its data has come
    #[arg(long)]
    fence_reads: bool,
    /// The cases to run. Without any, print "ready" and be the target.
    #[arg(value_parser = PossibleValuesParser::new(conform::names()))]
    cases: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let peer = Peer::bind(options.local, options.remote, 0)?;
    if options.cases.is_empty() {
        let target = Target::new(peer)?;
        println!("ready");
        return target.serve();
    }
    let passed = |name: &str| println!("{name}: ok");
    conform::initiate(peer, &options.cases, options.fence_reads, passed)
}
