// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run. `PROPTEST_RNG_SEED` chooses others.
pub fn seeded() -> Config {
    let mut config = Config::default();
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(18634);
    }
    config.failure_persistence = None;
    config
}
