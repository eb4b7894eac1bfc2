// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use proptest::prelude::*;
use proto::rds::keys::{History, QUARANTINE};
use std::collections::BTreeSet;

fn spend(history: &mut History, now: u64) {
    for _ in 0..256 {
        history.take(now, 0).unwrap();
    }
}

#[test]
fn a_spent_prefix_rests_for_a_million_registrations_after_its_last_free() {
    let mut history = History::default();
    spend(&mut history, 0);
    (0..255).for_each(|_| history.release(300));
    assert_eq!(history.take(9 * QUARANTINE, 0), None, "one key is live");
    history.release(9 * QUARANTINE);
    assert_eq!(history.take(9 * QUARANTINE + 1_000_000, 0), None);
    spend(&mut history, 10 * QUARANTINE);
}

#[test]
fn the_random_number_alone_decides_the_first_key() {
    let first = |random| History::default().take(0, random);
    assert!((0..256).map(first).eq((0..=255).map(Some)));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn each_key_is_given_once(randoms in prop::collection::vec(any::<u32>(), 300)) {
        let mut history = History::default();
        let mut keys = Vec::new();
        for (now, random) in (0..).zip(randoms) {
            keys.extend(history.take(now, random));
            history.release(now);
        }
        prop_assert_eq!((keys.len(), BTreeSet::from_iter(keys).len()), (256, 256));
    }
}
