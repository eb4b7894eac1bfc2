// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Cases in which an operation fails. It gives one notice, touches nothing, and its message is not
//! delivered, while later ones are.
#![expect(clippy::single_range_in_vec_init, reason = "a list of one piece")]

use super::{initiator::Window, one_sided::write_and_check, target::request, Initiator};
use crate::{
    control::{kind, option, INVALIDATE, NOTIFY, OTHER_ERROR, REMOTE_ERROR, WRITE},
    memory::PAGE,
    socket::SOL_RDS,
};
use anyhow::{ensure, Result};
use std::io;

const NOWHERE: Window = Window {
    cookie: 0x00ab_cd00,
    start: 0,
};

fn expect_failure(it: &mut Initiator, token: u64, status: i32) -> Result<()> {
    // Sent at once, so that it is in flight or queued when the connection goes.
    it.send(&[request::DIGEST], None)?;
    it.expect_notice(token, status)?;
    it.expect_model()?;
    it.settle()
}

fn expect_refusal(
    it: &mut Initiator,
    window: Window,
    offset: i64,
    length: usize,
    flags: u64,
) -> Result<()> {
    let before = it.local.digest();
    let token = it.start(window, offset, &[0..length], flags, &[request::ECHO, 0])?;
    expect_failure(it, token, REMOTE_ERROR)?;
    ensure!(
        it.local.digest() == before,
        "a refused read changed the local memory"
    );
    Ok(())
}

pub fn bad_key(it: &mut Initiator) -> Result<()> {
    it.refill()?;
    expect_refusal(it, NOWHERE, 0, 100, WRITE | NOTIFY)?;
    expect_refusal(it, NOWHERE, 0, 100, NOTIFY)
}

/// Each refusal costs the connection, so this also shows that a registration outlasts one.
pub fn bad_range(it: &mut Initiator) -> Result<()> {
    let window = it.offer(PAGE..2 * PAGE)?;
    expect_refusal(it, window, PAGE as i64, 1, WRITE | NOTIFY)?;
    expect_refusal(it, window, PAGE as i64 - 10, 11, WRITE | NOTIFY)?;
    expect_refusal(it, window, i64::MAX, 100, NOTIFY)?;
    write_and_check(it, window, 0, &[0..PAGE])?;
    it.free(window)
}

/// The rest of the first and the last page are not part of a registration.
pub fn exact_range(it: &mut Initiator) -> Result<()> {
    let window = it.offer(PAGE + 100..PAGE + 200)?;
    expect_refusal(it, window, -1, 1, WRITE | NOTIFY)?;
    expect_refusal(it, window, 0, 101, NOTIFY)?;
    write_and_check(it, window, 0, &[0..100])?;
    it.free(window)
}

pub fn invalidate(it: &mut Initiator) -> Result<()> {
    let window = it.offer(PAGE..2 * PAGE)?;
    it.free(window)?;
    expect_refusal(it, window, 0, 100, WRITE | NOTIFY)?;

    // The same region, now used again, does not answer to its old key.
    let again = it.offer(PAGE..2 * PAGE)?;
    expect_refusal(it, window, 0, 100, NOTIFY)?;
    it.ask(&[request::FREE, again.cookie, 0])?;
    it.ask(&[request::FREE, 0, INVALIDATE])?;
    expect_refusal(it, again, 0, 100, NOTIFY)
}

/// A socket with `RDS_RECVERR` hears of failures, and only of those.
pub fn recverr(it: &mut Initiator) -> Result<()> {
    it.socket
        .set_option(SOL_RDS, option::RECVERR, &1i32.to_ne_bytes())?;
    let window = it.offer(PAGE..2 * PAGE)?;
    it.start(window, 0, &[0..100], WRITE, &[request::DIGEST])?;
    it.written(window, 0, &[0..100]);
    it.expect_model()?;
    it.free(window)?;
    // Until the write's message is acknowledged, the reset below would report it as dropped. The
    // first few answers may leave before their sender has got round to that.
    (0..2).try_for_each(|_| it.settle())?;
    expect_refusal(it, NOWHERE, 0, 100, WRITE)?;
    Ok(it
        .socket
        .set_option(SOL_RDS, option::RECVERR, &0i32.to_ne_bytes())?)
}

fn expect_atomic_failure(it: &mut Initiator, offset: u64, kind: i32, status: i32) -> Result<()> {
    let window = it.offer(PAGE..2 * PAGE)?;
    let token = it.start_atomic(window, offset, kind, [1, 0x80, 0, 0], &[request::ECHO, 0])?;
    expect_failure(it, token, status)?;
    it.free(window)
}

pub fn bad_atomics(it: &mut Initiator) -> Result<()> {
    expect_atomic_failure(it, PAGE as u64, kind::FADD, REMOTE_ERROR)?;
    expect_atomic_failure(it, 4, kind::FADD, OTHER_ERROR)
}

/// For an adapter without them.
pub fn no_masked_atomics(it: &mut Initiator) -> Result<()> {
    expect_atomic_failure(it, 0, kind::MASKED_FADD, OTHER_ERROR)
}

/// For an adapter without any.
pub fn no_atomics(it: &mut Initiator) -> Result<()> {
    expect_atomic_failure(it, 0, kind::FADD, OTHER_ERROR)
}

/// For a target whose registrations allow none.
pub fn refused_atomics(it: &mut Initiator) -> Result<()> {
    expect_atomic_failure(it, 0, kind::FADD, REMOTE_ERROR)
}

/// For a target that may have three large registrations.
pub fn pool_of_three(it: &mut Initiator) -> Result<()> {
    it.refill()?;
    let offer = |it: &mut Initiator| it.offer_with(0..10 * PAGE, 0, option::GET_MR);
    let mut windows = vec![offer(it)?, offer(it)?, offer(it)?];
    let refusal = offer(it)
        .err()
        .and_then(|error| error.downcast::<io::Error>().ok());
    ensure!(
        refusal.and_then(|error| error.raw_os_error()) == Some(libc::EAGAIN),
        "no refusal"
    );
    // More often than a region has keys, and without waiting for the lazy revocation.
    for _ in 0..270 {
        let freed = windows.pop().map_or(0, |window| window.cookie);
        it.ask(&[request::FREE, freed, 0])?;
        windows.push(offer(it)?);
    }
    write_and_check(it, windows[2], 0, &[0..PAGE])?;
    windows.into_iter().try_for_each(|window| it.free(window))
}
