// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use proto::rds::service_level::{assigned, choose};

#[test]
fn the_paths_level_comes_before_the_type_of_service() {
    let cases = [(0, 0), (0, 3), (0, 0x1c), (5, 0), (5, 3)];
    assert_eq!(cases.map(|(sl, tos)| choose(sl, tos)), [0, 3, 12, 5, 5]);
}

#[test]
fn only_an_assigned_level_carries_over_to_another_type_of_service() {
    assert_eq!(choose(assigned(choose(5, 3), 3), 2), 5);
    assert_eq!(choose(assigned(choose(0, 0x13), 0x13), 2), 2);
}
