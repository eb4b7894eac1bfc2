// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! DMA behind an IOMMU, whose mappings come and go and may allow only one direction.

use std::sync::Arc;

use cx3::pci::dma::{Dma, DmaError};
use cx3::pci::mappings::{MapError, Mapping, Rights};
use vm_memory::{Bytes, MmapRegion, VolatileMemory};

use crate::driver::*;
use crate::verbs::{opcode::*, status::*, *};

const PAGE: u32 = 4096;
const READ_ONLY: Rights = Rights {
    read: true,
    write: false,
};
const WRITE_ONLY: Rights = Rights {
    read: false,
    write: true,
};

/// A bus with nothing mapped, and 256 bytes of memory that each hold their own offset.
fn bus() -> (Dma, impl Fn(u64, u64, Rights) -> Mapping) {
    let memory = Arc::new(MmapRegion::new(256).unwrap());
    let offsets = Vec::from_iter(0..=255);
    memory.as_volatile_slice().write_slice(&offsets, 0).unwrap();
    let mut dma = Dma::new("test");
    dma.is_master = true;
    (dma, move |offset, length, rights| Mapping {
        memory: Arc::clone(&memory),
        offset,
        length,
        rights,
    })
}

#[test]
fn any_maps_and_unmaps_agree_with_a_table_of_single_bytes() {
    const SPACE: usize = 96;
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut dma, mapping) = bus();
        let mut table = [None::<(u8, Rights)>; SPACE];
        for _ in 0..200 {
            let (start, is_map) = (random.usize(..SPACE - 32), random.u8(..4) > 0);
            let length = random.usize(if is_map { 1..12 } else { 0..32 });
            let bytes = &mut table[start..][..length];
            if is_map {
                let (offset, rights) = (random.u8(..200), [Rights::ALL, READ_ONLY, WRITE_ONLY]);
                let rights = random.choice(rights).unwrap();
                let outcome = dma.map(start as u64, mapping(offset.into(), length as u64, rights));
                if bytes.iter().any(Option::is_some) {
                    assert_eq!(outcome, Err(MapError::Overlap));
                } else {
                    assert_eq!(outcome, Ok(()));
                    for (byte, offset) in bytes.iter_mut().zip(offset..) {
                        *byte = Some((offset, rights));
                    }
                }
            } else {
                dma.unmap(start as u64, length as u64);
                bytes.fill(None);
            }
            for (address, byte) in (0..).zip(table) {
                let expected = match byte {
                    None => Err(DmaError::NotMapped(address)),
                    Some((_, WRITE_ONLY)) => Err(DmaError::NotReadable(address)),
                    Some((offset, _)) => Ok(offset),
                };
                assert_eq!(dma.get(address), expected, "seed {seed}");
                let (offset, rights) = byte.unwrap_or((0, READ_ONLY));
                assert_eq!(dma.write(address, &[offset]).is_ok(), rights.write);
            }
        }
    }
}

#[test]
fn an_access_follows_each_mapping_that_it_crosses() {
    let (mut dma, mapping) = bus();
    dma.map(10, mapping(200, 2, Rights::ALL)).unwrap();
    dma.map(12, mapping(100, 2, Rights::ALL)).unwrap();
    dma.map(14, mapping(50, 2, READ_ONLY)).unwrap();
    assert_eq!(dma.get(11), Ok([201_u8, 100, 101, 50]));
    assert_eq!(dma.write(11, &[1, 2, 3, 4]), Err(DmaError::NotWritable(14)));
    assert_eq!(dma.get(10), Ok([200_u8, 1, 2, 3, 50, 51]));
    assert_eq!(dma.get::<[u8; 2]>(15), Err(DmaError::NotMapped(16)));
}

#[test]
fn the_words_that_announce_entries_obey_mappings_too() {
    let (mut dma, mapping) = bus();
    dma.map(0, mapping(0, 8, READ_ONLY)).unwrap();
    dma.map(8, mapping(8, 8, WRITE_ONLY)).unwrap();
    assert_eq!(dma.release(0, 9.into()), Err(DmaError::NotWritable(0)));
    assert_eq!(dma.acquire(0), Ok(0x0001_0203));
    assert_eq!(dma.acquire(1), Err(DmaError::NotAligned(1)));
    assert_eq!(dma.release(8, 9.into()), Ok(()));
    assert_eq!(dma.acquire(8), Err(DmaError::NotReadable(8)));
}

#[test]
fn ranges_at_the_ends_of_memory_and_of_the_bus_are_handled() {
    let (mut dma, mapping) = bus();
    for (address, offset, length) in [(0, 0, 0), (0, 250, 7), (0, u64::MAX, 2), (u64::MAX, 0, 2)] {
        let outcome = dma.map(address, mapping(offset, length, Rights::ALL));
        assert_eq!(outcome, Err(MapError::OutOfRange));
    }
    let high = u64::MAX - 6;
    dma.map(high, mapping(250, 6, Rights::ALL)).unwrap();
    assert_eq!(dma.get::<[u8; 9]>(high), Err(DmaError::NotMapped(u64::MAX)));
    dma.unmap(high + 1, u64::MAX);
    assert_eq!(dma.get::<[u8; 2]>(high), Err(DmaError::NotMapped(high + 1)));
    dma.unmap_all();
    assert_eq!(dma.get::<u8>(high), Err(DmaError::NotMapped(high)));
}

/// A pair with ones in the first page of data on `A`, and twos on `B`.
fn filled() -> Pair {
    let mut pair = Pair::connected(STRICT);
    pair.poke(A, DATA, &[1; 8]);
    pair.poke(B, DATA, &[2; 8]);
    pair.post_receive(B, local(0, 8));
    pair
}

fn post(pair: &mut Pair, opcode: u32) {
    let segments: &[_] = match opcode {
        SEND => &[local(0, 8)],
        FETCH_ADD => &[remote(0, KEY), [0, 1, 0, 0], local(0, 8)],
        _ => &[remote(0, KEY), local(0, 8)],
    };
    pair.post(A, opcode, 0, segments);
}

#[test]
fn a_transfer_needs_only_the_right_that_it_uses() {
    for (opcode, source, sink) in [(SEND, A, B), (WRITE, A, B), (READ, B, A)] {
        let mut pair = filled();
        pair.remap(source, DATA, PAGE, Some(READ_ONLY));
        pair.remap(sink, DATA, PAGE, Some(WRITE_ONLY));
        post(&mut pair, opcode);
        assert_eq!(pair.statuses(A), [OK]);
        assert_eq!(pair.peek(sink, DATA, 8), [source as u8 + 1; 8]);
        assert_eq!([A, B].map(|host| pair.counter(host, "dma_faults")), [0, 0]);
    }
}

#[test]
fn a_transfer_that_breaks_a_mapping_fails_and_is_counted() {
    for (opcode, host, wrong, status) in [
        (SEND, A, WRITE_ONLY, LOCAL_PROTECTION),
        (SEND, B, READ_ONLY, REMOTE_OPERATION),
        (WRITE, A, WRITE_ONLY, LOCAL_PROTECTION),
        (WRITE, B, READ_ONLY, REMOTE_ACCESS),
        (READ, A, READ_ONLY, LOCAL_PROTECTION),
        (READ, B, WRITE_ONLY, REMOTE_ACCESS),
        (FETCH_ADD, B, READ_ONLY, REMOTE_ACCESS),
        (FETCH_ADD, B, WRITE_ONLY, REMOTE_ACCESS),
    ] {
        for rights in [Some(wrong), None] {
            let mut pair = filled();
            pair.remap(host, DATA, PAGE, rights);
            post(&mut pair, opcode);
            assert_eq!(pair.statuses(A), [status], "{opcode:#x} with {rights:?}");
            let data = [A, B].map(|host| pair.peek(host, DATA, 8));
            assert_eq!(data, [[1; 8], [2; 8]]);
            let faults = [host, 1 - host].map(|host| pair.counter(host, "dma_faults"));
            assert_eq!(faults, [1, 0]);
        }
    }
}

#[test]
fn a_buffer_that_is_unmapped_after_its_doorbell_is_not_sent() {
    let mut pair = filled();
    post(&mut pair, SEND);
    pair.remap(A, DATA, PAGE, None);
    assert_eq!(pair.statuses(A), [LOCAL_PROTECTION]);
}

#[test]
fn pages_are_counted_until_the_counters_are_cleared() {
    let mut pair = filled();
    pair.remap(A, DATA, PAGE, None);
    pair.model.control("counters a --clear");
    pair.remap(A, DATA, 3 * PAGE, Some(READ_ONLY));
    pair.remap(A, DATA + PAGE, PAGE, Some(Rights::ALL));
    let names = ["pages_mapped", "pages_mapped_read_only", "pages_unmapped"];
    assert_eq!(names.map(|name| pair.counter(A, name)), [4, 3, 3]);
}
