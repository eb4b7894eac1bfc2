// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Everything that a process gives the MAD device, each read from the same bytes.

#![no_main]

use proto::mad::{
    abi::{Batch, Header, QueueSizes, RegisterAgent, RegisterAgent2},
    head::Head,
    registration::Registration,
};
use zerocopy::FromBytes;

fn read<T: FromBytes>(bytes: &[u8]) -> T {
    T::read_from_prefix(bytes).unwrap().0
}

libfuzzer_sys::fuzz_target!(|input: ([u8; 64], [u8; 64], usize, usize)| {
    let (bytes, other, offset, length) = input;
    let registrations = [
        Registration::try_from(read::<RegisterAgent>(&bytes)),
        Registration::try_from(read::<RegisterAgent2>(&bytes)),
    ];
    for result in registrations {
        if let Ok(registration) = result {
            assert_eq!(registration.oui_bytes().is_ok(), registration.oui < 1 << 24);
        }
        let refusal = result.map_or_else(|refusal| refusal, |it| it.explain_invalid());
        assert!(!refusal.to_string().is_empty());
    }

    let mut head: Head = read(&bytes);
    let before = head;
    head.common.route_reply_to(7);
    let [old, new] = [before, head].map(|it| it.common.transaction.get());
    assert_eq!(new as u32, old as u32);
    assert!(new == old || !before.common.is_response());
    assert!(head.common.class.has_rmpp() || !head.is_rmpp());

    let (first, second) = (read::<Header>(&bytes), read::<Header>(&other));
    assert_eq!(first.same_peer(&second), second.same_peer(&first));
    assert!(read::<Batch>(&bytes).count() <= 1024);
    assert!(Batch::next_offset(offset, length) >= offset.saturating_add(length));
    let sizes = read::<QueueSizes>(&bytes).checked();
    assert!(sizes.iter().flatten().all(|&size| size <= 1 << 18));
});
