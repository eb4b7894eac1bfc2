// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Numbered plain messages, each of which must arrive once and in order.

use super::{insist, Line, Progress, GLANCE};
use crate::pattern::Pattern;
use anyhow::{ensure, Result};
use std::{
    sync::atomic::Ordering::Relaxed,
    thread::{self, Thread},
};

/// How far an end sends ahead of what it has received. So many congest a port that is not read.
pub(super) const WINDOW: u64 = 1024;

const LARGEST: usize = 100_000;

/// No numbered message has this size. It holds their number.
const LAST_SIZE: usize = LARGEST + 1;

/// Nor this one. It only tries whether the port is congested, and the receiver drops it.
const PROBE_SIZE: usize = 200;

/// Most are small, some take several frames of `rds_rdma`'s, and a few take several of ours.
fn size_of_message(number: u64) -> usize {
    let mut rng = fastrand::Rng::with_seed(number);
    match number {
        _ if number % 2048 == 2 => rng.usize(40_000..=LARGEST),
        _ if number % 64 == 1 => rng.usize(PROBE_SIZE + 1..9000),
        _ => rng.usize(..PROBE_SIZE),
    }
}

fn pattern() -> Pattern {
    Pattern::new(0, LARGEST)
}

pub(super) fn send(line: &Line, progress: &Progress, window: u64) -> Result<()> {
    let send = |message: &[u8]| insist(|| line.socket.send_with(message, None, line.remote, 0));
    let (pattern, mut number) = (pattern(), 0);
    while !progress.ending.load(Relaxed) {
        if number >= progress.received.load(Relaxed) + window {
            thread::park_timeout(GLANCE);
            continue;
        }
        send(pattern.message(number as usize, size_of_message(number)))?;
        number += 1;
    }
    let mut last = number.to_ne_bytes().to_vec();
    last.resize(LAST_SIZE, 0);
    send(&last)?;
    line.await_arrival()
}

/// The sending thread cannot tell, since it may have used its window before the map arrives.
pub(super) fn await_congestion(line: &Line) -> Result<()> {
    let (socket, probe) = (&line.socket, [0; PROBE_SIZE]);
    loop {
        match insist(|| socket.send_with(&probe, None, line.remote, libc::MSG_DONTWAIT)) {
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => return Ok(()),
            result => result?,
        };
        thread::sleep(GLANCE);
    }
}

pub(super) fn receive(
    line: &Line,
    progress: &Progress,
    sender: &Thread,
    window: u64,
) -> Result<()> {
    let (pattern, mut buffer) = (pattern(), vec![0; LAST_SIZE + 1]);
    let mut number = 0;
    loop {
        while progress.paused.load(Relaxed) {
            thread::sleep(GLANCE);
        }
        let message = line.socket.receive(&mut buffer, line.remote)?;
        if message.len() == PROBE_SIZE {
            continue;
        }
        if let Some(sent) = message.first_chunk().filter(|_| message.len() == LAST_SIZE) {
            let sent = u64::from_ne_bytes(*sent);
            ensure!(
                sent == number,
                "{sent} messages were sent, but {number} came"
            );
            return Ok(());
        }
        pattern.check(number as usize, size_of_message(number), message)?;
        progress.received.store(number + 1, Relaxed);
        if number % (window / 2) == 0 {
            sender.unpark();
        }
        number += 1;
    }
}
