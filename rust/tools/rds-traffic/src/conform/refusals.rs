// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Cases in which an operation fails. It gives one notification, touches nothing, and its
//! message is not delivered, while later ones are.
#![expect(clippy::single_range_in_vec_init, reason = "a list of one piece")]

use super::{initiator::RemoteMr, one_sided::write_and_check, target::request, Initiator};
use crate::{
    control::{INVALIDATE, NOTIFY, WRITE},
    memory::PAGE,
    sys::{
        RDS_CMSG_ATOMIC_FADD, RDS_CMSG_MASKED_ATOMIC_FADD, RDS_GET_MR, RDS_RDMA_OTHER_ERROR,
        RDS_RDMA_REMOTE_ERROR, RDS_RECVERR,
    },
};
use anyhow::{ensure, Result};
use std::io;

const BAD_MR: RemoteMr = RemoteMr {
    cookie: 0x00ab_cd00,
    start: 0,
};

fn expect_failure(it: &mut Initiator, token: u64, status: i32) -> Result<()> {
    // Sent at once, so that it is in flight or queued when the connection goes.
    it.send(&[request::DIGEST], None)?;
    it.expect_notification(token, status)?;
    it.expect_model()?;
    it.settle()
}

fn expect_refusal(
    it: &mut Initiator,
    mr: RemoteMr,
    offset: i64,
    length: usize,
    flags: u64,
) -> Result<()> {
    let before = it.local.digest();
    let token = it.start(mr, offset, &[0..length], flags, &[request::ECHO, 0])?;
    expect_failure(it, token, RDS_RDMA_REMOTE_ERROR)?;
    ensure!(
        it.local.digest() == before,
        "a refused read changed the local memory"
    );
    Ok(())
}

pub fn bad_key(it: &mut Initiator) -> Result<()> {
    it.refill()?;
    expect_refusal(it, BAD_MR, 0, 100, WRITE | NOTIFY)?;
    expect_refusal(it, BAD_MR, 0, 100, NOTIFY)
}

/// Each refusal costs the connection, so this also shows that an MR outlasts one.
pub fn bad_range(it: &mut Initiator) -> Result<()> {
    let mr = it.offer(PAGE..2 * PAGE)?;
    expect_refusal(it, mr, PAGE as i64, 1, WRITE | NOTIFY)?;
    expect_refusal(it, mr, PAGE as i64 - 10, 11, WRITE | NOTIFY)?;
    expect_refusal(it, mr, i64::MAX, 100, NOTIFY)?;
    write_and_check(it, mr, 0, &[0..PAGE])?;
    it.free(mr)
}

/// The rest of the first and the last page are not part of an MR.
pub fn exact_range(it: &mut Initiator) -> Result<()> {
    let mr = it.offer(PAGE + 100..PAGE + 200)?;
    expect_refusal(it, mr, -1, 1, WRITE | NOTIFY)?;
    expect_refusal(it, mr, 0, 101, NOTIFY)?;
    write_and_check(it, mr, 0, &[0..100])?;
    it.free(mr)
}

pub fn invalidate(it: &mut Initiator) -> Result<()> {
    let mr = it.offer(PAGE..2 * PAGE)?;
    it.free(mr)?;
    expect_refusal(it, mr, 0, 100, WRITE | NOTIFY)?;

    // The same MR, now used again, does not answer to its old key.
    let again = it.offer(PAGE..2 * PAGE)?;
    expect_refusal(it, mr, 0, 100, NOTIFY)?;
    it.ask(&[request::FREE, again.cookie, 0])?;
    it.ask(&[request::FREE, 0, INVALIDATE])?;
    expect_refusal(it, again, 0, 100, NOTIFY)
}

/// A socket with `RDS_RECVERR` hears of failures, and only of those.
pub fn recverr(it: &mut Initiator) -> Result<()> {
    it.peer.socket.set_flag(RDS_RECVERR, true)?;
    let mr = it.offer(PAGE..2 * PAGE)?;
    it.start(mr, 0, &[0..100], WRITE, &[request::DIGEST])?;
    it.written(mr, 0, &[0..100]);
    it.expect_model()?;
    it.free(mr)?;
    // Until the write's message is acknowledged, the reset below would report it as dropped. The
    // first few answers may leave before their sender has got round to that.
    (0..2).try_for_each(|_| it.settle())?;
    expect_refusal(it, BAD_MR, 0, 100, WRITE)?;
    Ok(it.peer.socket.set_flag(RDS_RECVERR, false)?)
}

fn expect_atomic_failure(it: &mut Initiator, offset: u64, kind: i32, status: i32) -> Result<()> {
    let mr = it.offer(PAGE..2 * PAGE)?;
    let token = it.start_atomic(mr, offset, kind, [1, 0x80, 0, 0], &[request::ECHO, 0])?;
    expect_failure(it, token, status)?;
    it.free(mr)
}

pub fn bad_atomics(it: &mut Initiator) -> Result<()> {
    expect_atomic_failure(it, PAGE as u64, RDS_CMSG_ATOMIC_FADD, RDS_RDMA_REMOTE_ERROR)?;
    expect_atomic_failure(it, 4, RDS_CMSG_ATOMIC_FADD, RDS_RDMA_OTHER_ERROR)
}

/// For an adapter without them.
pub fn no_masked_atomics(it: &mut Initiator) -> Result<()> {
    expect_atomic_failure(it, 0, RDS_CMSG_MASKED_ATOMIC_FADD, RDS_RDMA_OTHER_ERROR)
}

/// For an adapter without any.
pub fn no_atomics(it: &mut Initiator) -> Result<()> {
    expect_atomic_failure(it, 0, RDS_CMSG_ATOMIC_FADD, RDS_RDMA_OTHER_ERROR)
}

/// For a target whose MRs allow none.
pub fn refused_atomics(it: &mut Initiator) -> Result<()> {
    expect_atomic_failure(it, 0, RDS_CMSG_ATOMIC_FADD, RDS_RDMA_REMOTE_ERROR)
}

/// For a target that may have three large MRs.
pub fn pool_of_three(it: &mut Initiator) -> Result<()> {
    it.refill()?;
    let offer = |it: &mut Initiator| it.offer_with(0..10 * PAGE, 0, RDS_GET_MR);
    let mut mrs = vec![offer(it)?, offer(it)?, offer(it)?];
    let refusal = offer(it)
        .err()
        .and_then(|error| error.downcast::<io::Error>().ok());
    ensure!(
        refusal.and_then(|error| error.raw_os_error()) == Some(libc::EAGAIN),
        "no refusal"
    );
    // More often than an MR has keys, and without waiting for the lazy invalidation.
    for _ in 0..270 {
        let freed = mrs.pop().map_or(0, |mr| mr.cookie);
        it.ask(&[request::FREE, freed, 0])?;
        mrs.push(offer(it)?);
    }
    write_and_check(it, mrs[2], 0, &[0..PAGE])?;
    mrs.into_iter().try_for_each(|mr| it.free(mr))
}
