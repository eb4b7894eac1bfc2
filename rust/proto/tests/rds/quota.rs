// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use proto::rds::quota::Usage;

/// How much each of some parties gets who, one after another, take all that they can.
fn greedy(limit: usize, parties: usize) -> Vec<usize> {
    let (limit, one, mut all) = (Usage([limit]), Usage([1]), Usage::NONE);
    let mut take = || {
        let mut own = Usage::NONE;
        while limit.share(all, own).shortage(own, one).is_none() {
            (all, own) = (all.plus(one), own.plus(one));
        }
        own.0[0]
    };
    (0..parties).map(|_| take()).collect()
}

#[test]
fn each_leaves_a_quarter_to_the_next() {
    assert_eq!(greedy(4096, 4), [3072, 768, 192, 48]);
}

#[test]
fn a_tiny_limit_can_be_used_up_but_not_passed() {
    assert_eq!(greedy(3, 2), [3, 0]);
    assert_eq!(greedy(0, 1), [0]);
}

#[test]
fn only_a_resource_that_is_asked_for_can_be_short() {
    let (limits, held) = (Usage([2, 10]), Usage([5, 4]));
    assert_eq!(limits.shortage(held, Usage([0, 6])), None);
    assert_eq!(limits.shortage(held, Usage([0, 7])), Some(1));
    assert_eq!(limits.shortage(held, Usage([1, 1])), Some(0));
}
