// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The data of a request or a reply. What is accepted must survive being sent back.

#![no_main]

use proto::rds::connect::Ends;

libfuzzer_sys::fuzz_target!(|input: (bool, &[u8])| {
    let (is_v6, data) = input;
    let [local, remote] = match is_v6 {
        true => ["2001:db8::1", "2001:db8::2"],
        false => ["192.0.2.1", "192.0.2.2"],
    }
    .map(|address| address.parse().unwrap());
    let ours = Ends { local, remote };
    let theirs = Ends {
        local: remote,
        remote: local,
    };
    for terms in [ours.negotiate(data), ours.conclude(data)].iter().flatten() {
        assert_eq!(theirs.conclude(ours.encode(terms).as_slice()), Ok(*terms));
        let (_, longest) = terms.framing(terms);
        assert!((4096..=1 << 20).contains(&longest));
    }
});
