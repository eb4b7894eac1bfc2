// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Property tests of the RDS formats and state machines.

mod congestion;
mod connect;
mod credit;
mod frames;
mod sending;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run. `PROPTEST_RNG_SEED` chooses others.
fn seeded() -> Config {
    let mut config = Config::default();
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(18634);
    }
    config.failure_persistence = None;
    config
}
