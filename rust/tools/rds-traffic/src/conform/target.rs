// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The end whose memory is read and written. It answers each request with one word.

use crate::{
    control::Control,
    memory::{Memory, PAGE},
    peer::{to_words, Peer},
    socket::{RdsSocket, MAX_MESSAGE_SIZE},
    sys::{RDS_GET_MR, RDS_GET_MR_FOR_DEST},
};
use anyhow::{bail, ensure, Result};
use std::io;

/// The longest MR, with pages around it that nothing may touch.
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
    /// Answers the number of a port that is read only on request.
    pub const SECOND_PORT: u64 = 9;
}

fn errno<T>(result: &io::Result<T>) -> u64 {
    result
        .as_ref()
        .err()
        .and_then(io::Error::raw_os_error)
        .unwrap_or(0) as u64
}

pub struct Target {
    peer: Peer,
    unread: RdsSocket,
    /// After the sockets, whose closing invalidates its MRs.
    arena: Memory,
    early: Option<io::Result<u64>>,
}

impl Target {
    pub fn new(peer: Peer) -> Result<Self> {
        let socket = &peer.socket;
        socket.reserve(2 * MAX_MESSAGE_SIZE, 4 * MAX_MESSAGE_SIZE)?;
        let mut any_port = socket.address()?;
        any_port.set_port(0);
        let unread = RdsSocket::bind(any_port, 0)?;
        unread.raw().set_recv_buffer_size(PAGE)?;
        let arena = Memory::new(ARENA);
        let early = Some(socket.get_mr(RDS_GET_MR, arena.iovec(EARLY), 0));
        Ok(Self {
            peer,
            unread,
            arena,
            early,
        })
    }

    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    fn answer(&self, word: u64) -> Result<()> {
        self.peer.send(&word.to_ne_bytes())
    }

    fn answer_with(&self, control: io::Result<Control>) -> Result<()> {
        let sent = control.and_then(|control| self.peer.send_with(&[0; 8], Some(&control)));
        if sent.is_err() {
            self.answer(errno(&sent))?;
        }
        Ok(())
    }

    fn offer(&self, start: u64, length: u64, flags: u64, option: i32) -> Result<()> {
        let range = start as usize..start.saturating_add(length) as usize;
        ensure!(range.end <= ARENA, "asked for memory outside the arena");
        let iovec = self.arena.iovec(range);
        self.answer_with(match option {
            0 => Ok(Control::map(iovec, flags)),
            RDS_GET_MR | RDS_GET_MR_FOR_DEST => self
                .peer
                .socket
                .get_mr(option, iovec, flags)
                .map(Control::Dest),
            _ => bail!("asked to register with option {option}"),
        })
    }

    /// Returns when the initiator has finished.
    pub fn serve(mut self) -> Result<()> {
        loop {
            let received = self.peer.receive_with(MAX_MESSAGE_SIZE)?;
            let message = received.message.unwrap_or_default();
            let words = to_words(&message[..message.len().min(64)]);
            match words[..] {
                [] | [request::ECHO, ..] => self.peer.send(&message)?,
                [request::FILL, seed] => {
                    self.arena.fill(seed);
                    self.answer(0)?;
                }
                [request::DIGEST] => {
                    let digest = self.arena.digest();
                    self.answer(digest)?;
                }
                [request::OFFER, start, length, flags, option] => {
                    self.offer(start, length, flags, option as i32)?;
                }
                [request::OFFER_EARLY] => {
                    let taken = || Err(io::Error::from_raw_os_error(libc::EALREADY));
                    let cookie = self.early.take().unwrap_or_else(taken);
                    self.answer_with(cookie.map(Control::Dest))?;
                }
                [request::FREE, cookie, flags] => {
                    self.answer(errno(&self.peer.socket.free_mr(cookie, flags)))?;
                }
                [request::SECOND_PORT] => self.answer(self.unread.address()?.port().into())?,
                [request::DRAIN, count] => {
                    for _ in 0..count {
                        self.unread.receive_with(MAX_MESSAGE_SIZE)?;
                    }
                    self.answer(0)?;
                }
                [request::QUIT] => return Ok(()),
                _ => bail!("an unknown request: {words:?}"),
            }
        }
    }
}
