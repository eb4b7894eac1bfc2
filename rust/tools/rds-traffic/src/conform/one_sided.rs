// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Cases in which RDMA operations and atomics succeed.
#![expect(clippy::single_range_in_vec_init, reason = "a list of one piece")]

use super::{
    initiator::RemoteMr,
    target::{request, EARLY},
    Initiator,
};
use crate::{
    control::{FENCE, NOTIFY, SILENT, USE_ONCE, WRITE},
    memory::{Memory, PAGE},
    socket::MAX_MESSAGE_SIZE,
    sys::{
        RDS_CMSG_ATOMIC_CSWP, RDS_CMSG_ATOMIC_FADD, RDS_CMSG_MASKED_ATOMIC_CSWP,
        RDS_CMSG_MASKED_ATOMIC_FADD, RDS_GET_MR, RDS_GET_MR_FOR_DEST, RDS_RDMA_SUCCESS,
    },
};
use anyhow::{ensure, Result};
use std::ops::Range;

/// Where in the arena, at which offset in the MR, and from which local pieces.
fn shapes() -> [(Range<usize>, usize, Vec<Range<usize>>); 5] {
    let at = PAGE + 123;
    let scraps = (0..1024).map(|piece| piece * 2000..piece * 2000 + 1 + piece * 37 % 999);
    [
        (at..at + 1, 0, vec![5..6]),
        (PAGE..2 * PAGE, 0, vec![0..PAGE]),
        (
            at..at + 3 * PAGE,
            4000,
            vec![9000..14000, 100..101, 4090..4100],
        ),
        (
            at..at + MAX_MESSAGE_SIZE,
            0,
            vec![77..77 + MAX_MESSAGE_SIZE],
        ),
        (at..at + 600_000, 8, scraps.collect()),
    ]
}

/// Writes, with a message that finds the data there when it arrives.
pub fn write_and_check(
    it: &mut Initiator,
    mr: RemoteMr,
    offset: usize,
    local: &[Range<usize>],
) -> Result<()> {
    let token = it.start(mr, offset as i64, local, WRITE | NOTIFY, &[request::DIGEST])?;
    it.written(mr, offset, local);
    it.expect_notification(token, RDS_RDMA_SUCCESS)?;
    it.expect_model()
}

pub fn write(it: &mut Initiator) -> Result<()> {
    for (range, offset, local) in shapes() {
        let mr = it.offer(range)?;
        write_and_check(it, mr, offset, &local)?;
        it.free(mr)?;
    }
    Ok(())
}

/// Reads, and checks the pieces and all around them as soon as the notification comes.
fn read_and_check(
    it: &mut Initiator,
    mr: RemoteMr,
    offset: usize,
    local: &[Range<usize>],
    flags: u64,
    request: &[u64],
) -> Result<()> {
    let mut expected = it.local.bytes().to_vec();
    let mut at = mr.start + offset;
    for range in local {
        expected[range.clone()].copy_from_slice(&it.model.bytes()[at..][..range.len()]);
        at += range.len();
    }
    let fence = if it.fences_reads { FENCE } else { 0 };
    let token = it.start(mr, offset as i64, local, flags | fence | NOTIFY, request)?;
    it.expect_notification(token, RDS_RDMA_SUCCESS)?;
    ensure!(
        it.local.bytes() == expected,
        "what was read is not what the target had"
    );
    it.answer().map(drop)
}

pub fn read(it: &mut Initiator) -> Result<()> {
    for (range, offset, local) in shapes() {
        let mr = it.offer(range)?;
        read_and_check(it, mr, offset, &local, 0, &[request::ECHO])?;
        it.check_model()?;
        it.free(mr)?;
    }
    Ok(())
}

/// More operations at once than any queue holds, each over part of the one before.
pub fn pipeline(it: &mut Initiator) -> Result<()> {
    let mr = it.offer(PAGE..20 * PAGE)?;
    let mut tokens = Vec::new();
    for number in 0..300 {
        let local = [number * 300..number * 300 + 200];
        tokens.push(it.start(
            mr,
            number as i64 * 150,
            &local,
            WRITE | NOTIFY,
            &[request::ECHO, number as u64],
        )?);
        it.written(mr, number * 150, &local);
    }
    for (number, token) in tokens.into_iter().enumerate() {
        it.expect_notification(token, RDS_RDMA_SUCCESS)?;
        ensure!(
            it.answer()? == number as u64,
            "messages overtook each other"
        );
    }
    it.check_model()?;
    it.free(mr)
}

/// The message has the target overwrite what is being read.
pub fn fence(it: &mut Initiator) -> Result<()> {
    let mr = it.offer(0..MAX_MESSAGE_SIZE)?;
    read_and_check(
        it,
        mr,
        0,
        &[0..MAX_MESSAGE_SIZE],
        FENCE,
        &[request::FILL, 0],
    )?;
    it.free(mr)
}

/// The notification comes without any other traffic, and the target hears nothing.
pub fn silent(it: &mut Initiator) -> Result<()> {
    let mr = it.offer(PAGE..3 * PAGE)?;
    for offset in [0, 3000] {
        let token = it.start(mr, offset as i64, &[1..5001], WRITE | SILENT | NOTIFY, &[])?;
        it.written(mr, offset, &[1..5001]);
        it.expect_notification(token, RDS_RDMA_SUCCESS)?;
    }
    it.settle()?;
    // Where the adapter works on a bounce buffer, only a message brings the data over.
    write_and_check(it, mr, 8100, &[0..1])?;
    it.free(mr)
}

pub fn use_once(it: &mut Initiator) -> Result<()> {
    it.refill()?;
    let mr = it.offer_with(PAGE..2 * PAGE, USE_ONCE, 0)?;
    write_and_check(it, mr, 0, &[0..100])?;
    let errno = it.ask(&[request::FREE, mr.cookie, 0])?;
    ensure!(
        errno == libc::EINVAL as u64,
        "the registration outlived its use"
    );
    Ok(())
}

pub fn get_mr(it: &mut Initiator) -> Result<()> {
    for option in [RDS_GET_MR, RDS_GET_MR_FOR_DEST] {
        it.refill()?;
        let mr = it.offer_with(PAGE + 8..30 * PAGE, 0, option)?;
        write_and_check(it, mr, 10, &[0..20 * PAGE])?;
        read_and_check(it, mr, 0, &[7..25 * PAGE], 0, &[request::ECHO])?;
        it.free(mr)?;
    }
    Ok(())
}

pub fn early_registration(it: &mut Initiator) -> Result<()> {
    it.refill()?;
    let mr = it.ask_for_mr(&[request::OFFER_EARLY], EARLY.start)?;
    write_and_check(it, mr, 1, &[0..PAGE - 2])?;
    it.free(mr)
}

fn first_word(memory: &mut Memory) -> Result<u64> {
    Ok(u64::from_ne_bytes(memory.bytes()[..8].try_into()?))
}

/// Runs atomics on one word that starts as `value`. Each must return what the one before left.
///
/// Most are silent. rds_rdma loses the notification of one whose message is acknowledged first.
fn run_atomics(
    it: &mut Initiator,
    request: &[u64],
    mut value: u64,
    steps: &[(i32, [u64; 4], u64)],
) -> Result<()> {
    let mr = it.offer(PAGE + 8..PAGE + 40)?;
    it.local.bytes()[..8].copy_from_slice(&value.to_ne_bytes());
    write_and_check(it, mr, 16, &[0..8])?;
    for &(kind, operands, leaves) in steps {
        let token = it.start_atomic(mr, 16, kind, operands, request)?;
        it.expect_notification(token, RDS_RDMA_SUCCESS)?;
        let found = first_word(&mut it.local)?;
        ensure!(found == value, "an atomic found {found:#x}, not {value:#x}");
        if !request.is_empty() {
            it.answer()?;
        }
        value = leaves;
    }
    it.model.bytes()[mr.start + 16..][..8].copy_from_slice(&value.to_ne_bytes());
    write_and_check(it, mr, 0, &[0..1])?;
    it.free(mr)
}

pub fn atomics(it: &mut Initiator) -> Result<()> {
    let steps = [
        (RDS_CMSG_ATOMIC_FADD, [2, 0, 0, 0], 0x1_0000_0001),
        (RDS_CMSG_ATOMIC_CSWP, [1, 9, 0, 0], 0x1_0000_0001),
        (RDS_CMSG_ATOMIC_CSWP, [0x1_0000_0001, 9, 0, 0], 9),
        // Masks that make no difference need no adapter that has masks.
        (RDS_CMSG_MASKED_ATOMIC_FADD, [u64::MAX, 0, 0, 0], 8),
        (
            RDS_CMSG_MASKED_ATOMIC_CSWP,
            [8, 0x1234, u64::MAX, u64::MAX],
            0x1234,
        ),
    ];
    run_atomics(it, &[], 0xffff_ffff, &steps)
}

pub fn atomics_with_messages(it: &mut Initiator) -> Result<()> {
    let steps: Vec<_> = (1..=20)
        .map(|sum| (RDS_CMSG_ATOMIC_FADD, [1, 0, 0, 0], sum))
        .collect();
    run_atomics(it, &[request::ECHO], 0, &steps)
}

pub fn masked_atomics(it: &mut Initiator) -> Result<()> {
    let steps = [
        (RDS_CMSG_MASKED_ATOMIC_FADD, [2, 0x80, 0, 0], 0x1201),
        (
            RDS_CMSG_MASKED_ATOMIC_CSWP,
            [0x9902, 0x5678, 0xff, 0xff00],
            0x1201,
        ),
        (
            RDS_CMSG_MASKED_ATOMIC_CSWP,
            [0x9901, 0x5678, 0xff, 0xff00],
            0x5601,
        ),
    ];
    run_atomics(it, &[], 0x12ff, &steps)
}
