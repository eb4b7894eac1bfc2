// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Everything that a process gives the MAD device, each read from the same bytes.

#![no_main]

use proto::mad::{
    abi::{Batch, Header, QueueSizes, RegisterAgent, RegisterAgent2},
    head::Head,
    registration::{Refusal, Registration},
    Qp,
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
    // Where each ioctl has the QP's number and the OUI, read apart from the structs.
    let word = |at: usize| u32::from_le_bytes(read(&bytes[at..]));
    let expected = [
        (u32::from(bytes[20]), word(22).swap_bytes() & 0xff_ffff),
        (word(4), word(32)),
    ];
    for (result, (qpn, oui)) in registrations.into_iter().zip(expected) {
        assert_eq!(result == Err(Refusal::NotManagementQp(qpn)), qpn > 1);
        let Ok(registration) = result else { continue };
        assert_eq!(registration.qp == Qp::Smi, qpn == 0);
        let widened = |[high, middle, low]: [u8; 3]| u32::from_be_bytes([0, high, middle, low]);
        let fitting = Some(oui).filter(|&oui| oui < 1 << 24);
        assert_eq!(registration.oui_bytes().ok().map(widened), fitting);
        // Only a request that is sound in itself is blamed on another agent.
        if registration.explain_invalid() == Refusal::Owned {
            assert_eq!([0x01, 0x81].contains(&registration.class.0), qpn == 0);
            assert!(registration.rmpp_version <= 1);
        }
    }

    let mut head: Head = read(&bytes);
    let before = head;
    head.common.route_reply_to(7);
    let [old, new] = [before, head].map(|it| it.common.transaction.get());
    assert_eq!(new as u32, old as u32);
    assert!(new == old || !before.common.is_response());
    assert!(new >> 32 == 7 || before.common.is_response());
    let is_segmented_class = matches!(bytes[1], 0x03 | 0x06 | 0x10 | 0x12 | 0x30..=0x4f);
    assert_eq!(head.is_rmpp(), is_segmented_class && bytes[26] & 1 != 0);

    let (first, second) = (read::<Header>(&bytes), read::<Header>(&other));
    assert_eq!(first.same_peer(&second), second.same_peer(&first));
    assert!(read::<Batch>(&bytes).count() <= 1024);
    assert!(Batch::next_offset(offset, length) >= offset.saturating_add(length));
    let sizes = read::<QueueSizes>(&bytes).checked();
    assert!(sizes.iter().flatten().all(|&size| size <= 1 << 18));
});
