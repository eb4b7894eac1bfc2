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

use crate::peer::Peer;
use anyhow::{Context, Result};
use initiator::Initiator;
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

pub fn names() -> impl Iterator<Item = &'static str> {
    CASES.into_iter().map(|(name, _)| name)
}

/// Runs the named cases against a target, and then dismisses it.
pub fn initiate(
    peer: Peer,
    cases: &[impl AsRef<str>],
    fence_reads: bool,
    mut passed: impl FnMut(&str),
) -> Result<()> {
    let mut initiator = Initiator::new(peer)?;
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
