// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The end whose memory is read and written. It answers each request with one word.

use crate::{
    control::{kind, option, to_words, Control},
    memory::{Memory, PAGE},
    socket::{RdsSocket, MAX_MESSAGE_SIZE},
};
use anyhow::{bail, Result};
use std::{io, net::SocketAddr};

/// The longest registration, with pages around it that nothing may touch.
pub const ARENA: usize = MAX_MESSAGE_SIZE + 4 * PAGE;

/// What is registered before there is a connection.
pub const EARLY: std::ops::Range<usize> = PAGE..2 * PAGE;

/// The first word of a request. An errno is answered as itself, and success as 0.
pub mod request {
    /// With a seed.
    pub const FILL: u64 = 1;
    /// Answers the digest of the arena.
    pub const DIGEST: u64 = 2;
    /// With start, length, flags, and the socket option to use or 0 for a control message.
    pub const OFFER: u64 = 3;
    /// Answers with the cookie that was made before there was a connection.
    pub const OFFER_EARLY: u64 = 4;
    /// With cookie and flags.
    pub const FREE: u64 = 5;
    /// With any bytes. The answer is the whole request.
    pub const ECHO: u64 = 6;
    /// With the number of messages to read from the second port.
    pub const DRAIN: u64 = 7;
    pub const QUIT: u64 = 8;
}

fn errno<T>(result: &io::Result<T>) -> u64 {
    result
        .as_ref()
        .err()
        .and_then(io::Error::raw_os_error)
        .unwrap_or(0) as u64
}

struct Target {
    socket: RdsSocket,
    remote: SocketAddr,
}

impl Target {
    fn answer(&self, word: u64) -> Result<()> {
        self.socket.send(&word.to_ne_bytes(), self.remote)
    }

    fn answer_with(&self, control: io::Result<Control>) -> Result<()> {
        let sent = control.and_then(|control| {
            self.socket
                .send_with(&[0; 8], Some(&control), self.remote, 0)
        });
        if sent.is_err() {
            self.answer(errno(&sent))?;
        }
        Ok(())
    }
}

fn destination(cookie: u64) -> Control {
    Control {
        kind: kind::RDMA_DEST,
        words: vec![cookie],
    }
}

pub fn serve(local: SocketAddr, remote: SocketAddr) -> Result<()> {
    let target = Target {
        socket: RdsSocket::bind(local, 0)?,
        remote,
    };
    let socket = &target.socket;
    socket.reserve(2 * MAX_MESSAGE_SIZE, 4 * MAX_MESSAGE_SIZE)?;
    let mut unread_port = local;
    unread_port.set_port(local.port() + 1);
    let unread = RdsSocket::bind(unread_port, 0)?;
    unread.raw().set_recv_buffer_size(PAGE)?;
    let mut arena = Memory::new(ARENA);
    let mut early = Some(socket.register(option::GET_MR, arena.vector(EARLY), 0));
    println!("ready");

    loop {
        let message = socket
            .receive_with(MAX_MESSAGE_SIZE)?
            .message
            .unwrap_or_default();
        match to_words(&message[..message.len().min(64)])[..] {
            [] | [request::ECHO, ..] => socket.send_with(&message, None, remote, 0)?,
            [request::FILL, seed] => {
                arena.fill(seed);
                target.answer(0)?;
            }
            [request::DIGEST] => target.answer(arena.digest())?,
            [request::OFFER, start, length, flags, option] => {
                let vector = arena.vector(start as usize..(start + length) as usize);
                target.answer_with(match option {
                    0 => Ok(Control::map(vector, flags)),
                    _ => socket
                        .register(option as i32, vector, flags)
                        .map(destination),
                })?;
            }
            [request::OFFER_EARLY] => {
                let taken = || Err(io::Error::from_raw_os_error(libc::EALREADY));
                target.answer_with(early.take().unwrap_or_else(taken).map(destination))?;
            }
            [request::FREE, cookie, flags] => target.answer(errno(&socket.free(cookie, flags)))?,
            [request::DRAIN, count] => {
                (0..count).try_for_each(|_| unread.receive_with(MAX_MESSAGE_SIZE).map(drop))?;
                target.answer(0)?;
            }
            [request::QUIT] => return Ok(()),
            _ => bail!("an unknown request: {:?}", to_words(&message)),
        }
    }
}
