// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use proptest::prelude::*;
use proto::rds::holding::Holding;
use std::ops::Range;

const PAGE: usize = 4096;

fn pages(address: usize, length: usize) -> Range<usize> {
    address / PAGE..(address + length).div_ceil(PAGE)
}

#[test]
fn only_a_message_of_a_page_or_more_keeps_its_buffers() {
    let fresh = Holding::<PAGE>::default();
    assert!(!fresh.may_keep(PAGE - 1, PAGE - 1, &pages(PAGE, PAGE - 1)));
    assert!(fresh.may_keep(PAGE, PAGE, &pages(PAGE + 48, PAGE)));
}

#[test]
fn a_page_that_two_fragments_share_is_held_once() {
    let mut holding = Holding::<PAGE>::default();
    for fragment in 0..7 {
        let pages = pages(8 * PAGE + fragment * 4160 + 48, PAGE);
        assert!(holding.may_keep(7 * PAGE, PAGE, &pages));
        holding.note_kept(PAGE, &pages);
    }
    assert_eq!((holding.filled(), holding.held()), (7 * PAGE, 8 * PAGE));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_peer_makes_a_message_hold_more_than_twice_its_bytes_and_two_pages(
        fragments in prop::collection::vec((0..PAGE, prop_oneof![1..3usize, 1..9000usize]), 1..50),
    ) {
        let (mut holding, mut held, mut filled) = (Holding::<PAGE>::default(), 0, 0);
        for (buffer, (offset, length)) in (1..).zip(fragments) {
            let pages = pages(buffer * 8 * PAGE + offset, length);
            filled += length;
            if holding.may_keep(1 << 20, length, &pages) {
                holding.note_kept(length, &pages);
                held += pages.len() * PAGE;
            } else {
                holding.note_copied(length, length);
                held += length;
            }
            prop_assert_eq!(holding.held(), held);
            prop_assert!(held <= 2 * filled + 2 * PAGE);
        }
    }
}
