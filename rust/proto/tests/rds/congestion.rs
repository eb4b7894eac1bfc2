// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use proto::rds::congestion::Watch;

fn update(watch: &mut Watch, ports: &[usize]) -> u64 {
    let mut words = [0u64; 1024];
    for port in ports {
        words[port / 64] |= 1 << (port % 64);
    }
    watch.update(words.into_iter())
}

#[test]
fn a_class_is_reported_only_when_one_of_its_ports_may_have_eased() {
    let mut watch = Watch::default();
    assert_eq!(update(&mut watch, &[3]), !(1 << 3));
    assert_eq!(update(&mut watch, &[3, 65535]), !((1 << 3) | (1 << 63)));
    assert_eq!(update(&mut watch, &[3, 67, 65535]), !((1 << 3) | (1 << 63)));
    assert_eq!(update(&mut watch, &[67, 65535]), !(1 << 63));
    assert_eq!(update(&mut watch, &[67, 65535]), u64::MAX);
    assert_eq!(update(&mut watch, &[]), u64::MAX);
}
