// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

use proptest::prelude::*;
use proto::rds::{
    header::{Header, FLAG_CONGESTION_MAP, HEADER_SIZE},
    reassembly::{Reassembler, Unread, Violation},
    Framing, CONGESTION_MAP_SIZE, FRAGMENT_SIZE, MAX_RECEIVE_SIZE,
};

fn header(sequence: u64, length: usize) -> Header {
    let mut header = Header::ack_only();
    header.sequence = sequence.into();
    header.length = u32::try_from(length).unwrap().into();
    header.source_port = 4001.into();
    header.destination_port = 4002.into();
    header
}

fn map_header(length: usize) -> Header {
    let mut header = Header::ack_only();
    header.length = u32::try_from(length).unwrap().into();
    header.flags = FLAG_CONGESTION_MAP;
    header
}

fn frame(header: Header, payload: &[u8]) -> Vec<u8> {
    [&header.sealed(), payload].concat()
}

fn frames(header: Header, message: &[u8]) -> Vec<Vec<u8>> {
    match message {
        [] => vec![frame(header, &[])],
        _ => message
            .chunks(FRAGMENT_SIZE)
            .map(|piece| frame(header, piece))
            .collect(),
    }
}

/// Packs messages into frames that end at each of `sizes` in turn.
fn packed(messages: &[Vec<u8>], sizes: &[usize]) -> Vec<Vec<u8>> {
    let (mut sizes, mut wire) = (sizes.iter().cycle(), vec![Vec::new()]);
    let mut room = *sizes.next().unwrap();
    for (sequence, message) in (1..).zip(messages) {
        let mut rest = Some(&message[..]);
        while let Some(bytes) = rest {
            if room <= HEADER_SIZE {
                wire.push(Vec::new());
                room = *sizes.next().unwrap();
            }
            let (piece, after) = bytes.split_at(bytes.len().min(room - HEADER_SIZE));
            wire.last_mut()
                .unwrap()
                .extend(frame(header(sequence, message.len()), piece));
            room -= HEADER_SIZE + piece.len();
            rest = Some(after).filter(|after| !after.is_empty());
        }
    }
    wire
}

fn receive(frames: &[Vec<u8>]) -> Result<Vec<Vec<u8>>, Violation> {
    receive_as(Framing::Single, frames)
}

/// The messages and maps that `frames` add up to.
fn receive_as(framing: Framing, frames: &[Vec<u8>]) -> Result<Vec<Vec<u8>>, Violation> {
    let frames: Vec<_> = frames.iter().map(|bytes| (bytes.clone(), 0)).collect();
    receive_with_immediate(framing, &frames)
}

fn unpaged(records: &[u8]) -> Unread<'_> {
    Unread {
        pages: &[],
        records,
    }
}

fn receive_with_immediate(
    framing: Framing,
    frames: &[(Vec<u8>, u32)],
) -> Result<Vec<Vec<u8>>, Violation> {
    let mut reassembler = Reassembler::new(framing);
    let (mut messages, mut unfinished) = (Vec::new(), Vec::new());
    for (frame, immediate) in frames {
        let mut rest = Some(reassembler.split(frame, *immediate)?);
        while let Some(unread) = rest {
            let record = reassembler.inspect(unread, 10)?;
            assert_eq!(
                reassembler.inspect(unread, 10),
                Ok(record),
                "looking must change nothing"
            );
            reassembler.advance(&record);
            assert!(record.rest.records.len() < unread.records.len());
            rest = Some(record.rest).filter(|rest| !rest.records.is_empty());
            if let Some(piece) = record.fragment {
                assert_eq!(piece.offset, unfinished.len());
                unfinished.extend(piece.payload);
                assert_eq!(piece.last, unfinished.len() == piece.total);
                if piece.last {
                    messages.push(std::mem::take(&mut unfinished));
                }
            }
        }
    }
    Ok(messages)
}

#[test]
fn a_greeting_counts_only_in_packed_framing_and_before_any_message() {
    let greeting = Header::greeting(7).sealed();
    let heard = |reassembler: &Reassembler, bytes: &[u8]| {
        reassembler.greeting(&reassembler.inspect(unpaged(bytes), 0).unwrap())
    };
    assert_eq!(heard(&Reassembler::new(Framing::Single), &greeting), None);

    let mut reassembler = Reassembler::new(Framing::Packed);
    let message = frame(header(1, 0), &[]);
    assert_eq!(heard(&reassembler, &greeting), Some(7));
    assert_eq!(heard(&reassembler, &Header::ack_only().sealed()), None);
    assert_eq!(heard(&reassembler, &message), None);
    reassembler.advance(&reassembler.inspect(unpaged(&message), 0).unwrap());
    assert_eq!(heard(&reassembler, &greeting), None);
}

/// RFC 1071, the slow way.
fn internet_checksum(bytes: &[u8]) -> u16 {
    let words = bytes
        .chunks(2)
        .map(|pair| u16::from_be_bytes([pair[0], pair[1]]));
    !words.fold(0u16, |sum, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}

fn any_header() -> impl Strategy<Value = [u8; HEADER_SIZE]> {
    prop::array::uniform(prop_oneof![Just(0), Just(0xff), any::<u8>()])
}

fn any_message() -> impl Strategy<Value = Vec<u8>> {
    let near_an_edge =
        (0..4usize, 0..3usize).prop_map(|(n, by)| (n * FRAGMENT_SIZE + by).saturating_sub(1));
    (prop_oneof![near_an_edge, 0..20_000usize], any::<u8>())
        .prop_map(|(size, seed)| (0..size).map(|at| (at % 251) as u8 ^ seed).collect())
}

#[test]
fn fields_are_where_rds_rdma_has_them() {
    let mut header = header(0x0102_0304_0506_0708, 0x0009_0a0b);
    header.ack = 0x1112_1314_1516_1718.into();
    header.flags = 0x06;
    header.credit = 0x21;
    header.set_rdma_destination(0x4142_4344_3132_3334);
    let bytes = header.to_bytes();
    assert_eq!(bytes[..8], [1, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!(
        bytes[8..16],
        [0x11, 0x12, 0x13, 0x14, 0x15, 0x16, 0x17, 0x18]
    );
    assert_eq!(
        bytes[16..26],
        [0, 9, 10, 11, 0x0f, 0xa1, 0x0f, 0xa2, 0x06, 0x21]
    );
    assert_eq!(
        bytes[32..42],
        [3, 0x31, 0x32, 0x33, 0x34, 0x41, 0x42, 0x43, 0x44, 0]
    );
}

#[test]
fn an_rdma_operation_is_told_as_rds_rdma_tells_it() {
    let mut header = header(1, 0);
    header.set_rdma_operation(0x0102_0304, 0x0005_0607, false);
    assert_eq!(
        header.extensions,
        [2, 1, 2, 3, 4, 4, 0, 5, 6, 7, 2, 0, 0, 0, 0, 0]
    );
    assert_eq!(header.flags, 0x20);
}

#[test]
fn a_packed_frame_holds_records_without_gaps() {
    let ack = frame(Header::ack_only(), &[]);
    let first = [
        frame(header(1, 1), b"a"),
        ack.clone(),
        frame(header(2, 0), b""),
        frame(header(3, 3), b"bc"),
    ];
    let second = [ack, frame(header(3, 3), b"d"), frame(header(4, 1), b"e")];
    let received = receive_as(Framing::Packed, &[first.concat(), second.concat()]);
    assert_eq!(received.unwrap(), [&b"a"[..], b"", b"bcd", b"e"]);

    let refusal = |bytes| receive_as(Framing::Packed, &[bytes]).unwrap_err();
    assert_eq!(refusal(frame(header(1, 1), b"")), Violation::FragmentLength);
    assert_eq!(refusal(frame(header(1, 1), b"ab")), Violation::NoHeader);
    assert_eq!(receive(&[first.concat()]), Err(Violation::FragmentLength));
}

/// The record of a message of `length` bytes that claims so many `pages`.
fn claim(sequence: u64, length: usize, pages: u8) -> Vec<u8> {
    let mut header = header(sequence, length);
    header.pages = pages;
    frame(header, &[])
}

#[test]
fn the_records_of_a_paged_frame_claim_its_pages_in_order() {
    let [a, b, c, d] = [b'a', b'b', b'c', b'd'].map(|fill| vec![fill; FRAGMENT_SIZE]);
    assert_eq!(claim(1, 4096, 0x12)[26..30], [0x12, 0, 0, 0]);
    let records = [
        claim(1, 4098, 1),
        frame(header(1, 4098), b"xy"),
        frame(Header::ack_only(), &[]),
        frame(header(2, 1), b"z"),
        claim(3, 12288, 2),
    ];
    let frames = [
        ([&a[..], &b, &c, &records.concat()].concat(), 3),
        ([&d[..], &claim(3, 12288, 1)].concat(), 1),
        (frame(header(4, 1), b"w"), 0),
    ];
    let expected = [
        [&a[..], b"xy"].concat(),
        b"z".into(),
        [b, c, d].concat(),
        b"w".into(),
    ];
    assert_eq!(
        receive_with_immediate(Framing::Paged, &frames).unwrap(),
        expected
    );
}

#[test]
fn pages_must_be_those_that_are_claimed() {
    let outcome = |framing, pages: usize, immediate, records: Vec<u8>| {
        let bytes = [vec![0; pages * FRAGMENT_SIZE], records].concat();
        receive_with_immediate(framing, &[(bytes, immediate)])
    };
    let mut ack = Header::ack_only();
    ack.pages = 1;
    let cases = [
        (1, 2, claim(1, 8192, 2), Violation::Pages),
        (1, u32::MAX, claim(1, 4096, 1), Violation::Pages),
        (1, 1, claim(1, 8192, 2), Violation::Pages),
        (0, 0, claim(1, 4096, 1), Violation::Pages),
        (2, 2, claim(1, 4096, 1), Violation::Pages),
        (2, 2, claim(1, 8191, 2), Violation::Pages),
        (1, 1, frame(header(1, 1), b"a"), Violation::Pages),
        (1, 1, frame(ack, &[]), Violation::NoPorts),
        (1, 1, Vec::new(), Violation::NoHeader),
    ];
    for (at, (pages, immediate, records, violation)) in cases.into_iter().enumerate() {
        let outcome = outcome(Framing::Paged, pages, immediate, records);
        assert_eq!(outcome, Err(violation), "case {at}");
    }
    // To the other framings the field is padding, and immediate data means nothing.
    for framing in [Framing::Single, Framing::Packed] {
        assert_eq!(outcome(framing, 0, 9, claim(1, 0, 9)), Ok(vec![vec![]]));
    }
}

#[test]
fn no_length_is_a_violation() {
    let message = vec![7; MAX_RECEIVE_SIZE + 1];
    assert_eq!(
        receive(&frames(header(1, message.len()), &message)),
        Ok(vec![message])
    );
    let longest = frame(header(1, u32::MAX as usize), &[0; FRAGMENT_SIZE]);
    assert_eq!(receive(&[longest]), Ok(vec![]));
}

#[test]
fn each_inconsistency_is_named() {
    let page = [0; FRAGMENT_SIZE];
    let changed = |mut header: Header, change: fn(&mut Header)| {
        change(&mut header);
        header
    };
    let start = frame(header(1, 8192), &page);
    let cases = [
        (vec![vec![0; HEADER_SIZE - 1]], Violation::NoHeader),
        (
            vec![frame(changed(header(1, 0), |h| h.ack = 11.into()), &[])],
            Violation::AckOfUnsent,
        ),
        (
            vec![frame(header(1, 10), &page[..9])],
            Violation::FragmentLength,
        ),
        (
            vec![frame(header(1, 10), &page[..11])],
            Violation::FragmentLength,
        ),
        (
            vec![frame(header(1, 8192), &page[..4095])],
            Violation::FragmentLength,
        ),
        (vec![frame(header(0, 0), &[])], Violation::Sequence),
        (
            vec![frame(header(2, 0), &[]), frame(header(2, 0), &[])],
            Violation::Sequence,
        ),
        (vec![frame(Header::ack_only(), &[1])], Violation::NoPorts),
        (
            vec![frame(map_header(4096), &page)],
            Violation::CongestionMap,
        ),
        (vec![frame(map_header(0), &[])], Violation::CongestionMap),
        (
            vec![frame(
                changed(map_header(8192), |h| h.source_port = 1.into()),
                &page,
            )],
            Violation::CongestionMap,
        ),
        (
            vec![start.clone(), frame(header(2, 8192), &page)],
            Violation::Interleaved,
        ),
        (
            vec![start.clone(), frame(header(1, 8191), &page)],
            Violation::Interleaved,
        ),
        (
            vec![start, frame(map_header(8192), &page)],
            Violation::Interleaved,
        ),
    ];
    for (at, (frames, violation)) in cases.into_iter().enumerate() {
        assert_eq!(receive(&frames), Err(violation), "case {at}");
    }
}

#[test]
fn only_a_whole_message_is_acknowledged() {
    let mut reassembler = Reassembler::default();
    let map = frames(map_header(CONGESTION_MAP_SIZE), &[0; CONGESTION_MAP_SIZE]);
    let acks = [frames(header(5, 4097), &[0; 4097]), map]
        .concat()
        .into_iter()
        .map(|bytes| {
            reassembler.advance(&reassembler.inspect(unpaged(&bytes), 0).unwrap());
            reassembler.last_sequence()
        });
    assert_eq!(acks.collect::<Vec<_>>(), [0, 5, 5, 5]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_checksum_is_the_internet_one(mut bytes in any_header()) {
        let sealed = Header::from_bytes(bytes).sealed();
        bytes[30..32].fill(0);
        prop_assert_eq!(&sealed[30..32], internet_checksum(&bytes).to_be_bytes());
        prop_assert!(Header::from_bytes(sealed).checksum_holds());
        prop_assert!(Header::from_bytes(bytes).checksum_holds(), "0 means unchecked");
    }

    #[test]
    fn a_flipped_bit_is_caught(bytes in any_header(), bit in 0..HEADER_SIZE * 8) {
        let mut sealed = Header::from_bytes(bytes).sealed();
        sealed[bit / 8] ^= 1 << (bit % 8);
        prop_assume!(sealed[30..32] != [0, 0]);
        prop_assert_eq!(receive(&[sealed.to_vec()]), Err(Violation::Checksum));
    }

    #[test]
    fn messages_survive_gaps_and_acks_between_fragments(
        sent in prop::collection::vec((1..1000u64, any_message()), 0..8),
        acks in prop::collection::vec(any::<prop::sample::Index>(), 0..6),
    ) {
        let (mut wire, mut sequence) = (Vec::new(), 0);
        for (gap, message) in &sent {
            sequence += gap;
            wire.extend(frames(header(sequence, message.len()), message));
        }
        for place in acks {
            wire.insert(place.index(wire.len() + 1), frame(Header::ack_only(), &[]));
        }
        let messages: Vec<_> = sent.into_iter().map(|(_, message)| message).collect();
        prop_assert_eq!(receive(&wire), Ok(messages));
    }

    #[test]
    fn packed_messages_survive_any_frame_sizes(
        messages in prop::collection::vec(prop_oneof![any_message(), Just(vec![1; 64])], 1..8),
        sizes in prop::collection::vec(prop_oneof![49..300usize, 49..=32768usize], 1..5),
    ) {
        prop_assert_eq!(receive_as(Framing::Packed, &packed(&messages, &sizes)), Ok(messages));
    }

    #[test]
    fn a_lost_or_cut_fragment_never_completes_its_message(
        message in any_message(),
        place in any::<prop::sample::Index>(),
        cut in prop::option::of(1..100usize),
    ) {
        let mut wire = frames(header(1, message.len()), &message);
        let at = place.index(wire.len());
        match cut {
            Some(cut) => {
                let length = wire[at].len().saturating_sub(cut);
                wire[at].truncate(length);
            }
            None => drop(wire.remove(at)),
        }
        prop_assert_eq!(receive(&wire).unwrap_or_default(), Vec::<Vec<u8>>::new());
    }

    #[test]
    fn arbitrary_frames_yield_only_bounded_messages(
        wire in prop::collection::vec(
            (any_header(), 0..3u32, prop_oneof![0..3usize, Just(4096)]),
            0..10,
        ),
    ) {
        let wire: Vec<_> = wire.into_iter().map(|(bytes, small, size)| {
            let mut header = Header::from_bytes(bytes);
            header.ack = 0.into();
            if small != 0 {
                header.length = (header.length.get() % 3 + (small - 1) * 4096).into();
            }
            frame(header, &vec![1; size])
        }).collect();
        let each = |end| [Framing::Single, Framing::Packed, Framing::Paged].map(|it| (end, it));
        for (end, framing) in (0..=wire.len()).flat_map(each) {
            let messages = receive_as(framing, &wire[..end]).unwrap_or_default();
            let sent: usize = wire[..end].iter().map(Vec::len).sum();
            prop_assert!(messages.iter().map(Vec::len).sum::<usize>() <= sent);
        }
    }
}
