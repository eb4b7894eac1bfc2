// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What a client and its server agree on, and the messages between them.

use crate::session::Service;
use anyhow::{ensure, Context, Result};
use rds_traffic::{
    memory::PAGE,
    pattern::Pattern,
    socket::{RdsSocket, MAX_MESSAGE_SIZE},
};

pub const SERVICE: Service = *b"stress/1";
pub const PORT: u16 = 4000;
pub const NUMBER_SIZE: usize = size_of::<u64>();
pub const ERROR_REPLY: u64 = u64::MAX;
pub const KEEPALIVE: [u8; NUMBER_SIZE] = (u64::MAX - 1).to_le_bytes();

/// The most that one task may have in flight.
const MOST_BYTES: usize = 256 << 20;

/// What the kernel needs to list the pages of the longest RDMA operation.
const PAGE_LISTS: usize = 4 * PAGE;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Rdma {
    Write = 1,
    Read = 2,
}

/// What both ends have agreed on.
pub struct Work {
    pub size: usize,
    pub depth: usize,
    pub rdma: Option<Rdma>,
    pub rdma_size: usize,
    pattern: Pattern,
}

impl Work {
    pub fn from_parameters(parameters: &[u64]) -> Result<Self> {
        let parameters = parameters
            .first_chunk()
            .context("a greeting is too short")?;
        let [size, depth, rdma, rdma_size] = parameters.map(|it| it as usize);
        let fits =
            (NUMBER_SIZE..=MAX_MESSAGE_SIZE).contains(&size) && rdma_size <= MAX_MESSAGE_SIZE;
        ensure!(
            fits && (1..=MOST_BYTES / (size + rdma_size)).contains(&depth),
            "at most {} MiB may be in flight for each task; lower the depth or the sizes",
            MOST_BYTES >> 20
        );
        Ok(Self {
            size,
            depth,
            rdma: [Rdma::Write, Rdma::Read]
                .into_iter()
                .find(|&it| it as usize == rdma),
            rdma_size,
            pattern: Pattern::new(0, size.max(rdma_size)),
        })
    }

    /// Room for all that can be in flight, so that no port is ever congested.
    pub fn reserve(&self, socket: &RdsSocket) -> Result<()> {
        let bytes = (self.depth + 1) * self.size;
        socket.reserve(bytes, bytes)
    }

    /// The most memory that it takes at the server.
    pub fn cost(&self) -> usize {
        // The kernel keeps a message in whole pages, and needs less than one to describe it.
        let message = self.size.next_multiple_of(PAGE) + PAGE;
        let operation = match self.rdma {
            None => 0,
            Some(Rdma::Write) => PAGE_LISTS,
            Some(Rdma::Read) => PAGE_LISTS + self.rdma_size.next_multiple_of(PAGE),
        };
        let pattern_and_copies = 4 * self.size.max(self.rdma_size);
        (self.depth + 1) * (2 * message + operation) + pattern_and_copies
    }

    pub fn message(&self, number: u64) -> Vec<u8> {
        let payload = self
            .pattern
            .message(number as usize, self.size - NUMBER_SIZE);
        [&number.to_le_bytes(), payload].concat()
    }

    /// Returns the number of a message that is intact.
    pub fn check(&self, message: &[u8]) -> Result<u64> {
        let (number, payload) = message
            .split_first_chunk()
            .context("a message is too short")?;
        let number = u64::from_le_bytes(*number);
        ensure!(
            number != ERROR_REPLY,
            "the server found that {}",
            payload.escape_ascii()
        );
        self.pattern
            .check(number as usize, self.size - NUMBER_SIZE, payload)?;
        Ok(number)
    }

    pub fn block(&self, number: u64) -> &[u8] {
        self.pattern.message(number as usize, self.rdma_size)
    }

    pub fn check_block(&self, number: u64, memory: &[u8]) -> Result<()> {
        let found = &memory[..self.rdma_size];
        let checked = self.pattern.check(number as usize, self.rdma_size, found);
        checked.context("what RDMA moved is wrong")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_message_or_block_is_caught() {
        let work = Work::from_parameters(&[100, 4, 1, 5000]).unwrap();
        let mut message = work.message(7);
        assert_eq!(work.check(&message).unwrap(), 7);
        message[99] ^= 1;
        assert!(work.check(&message).is_err());
        assert!(work.check_block(7, work.block(7)).is_ok());
        assert!(work.check_block(8, work.block(7)).is_err());
    }

    #[test]
    fn a_greeting_cannot_ask_for_too_much() {
        for parameters in [
            [7, 1, 0, 0],
            [64, 0, 0, 0],
            [1 << 20, 257, 0, 0],
            [8, 1, 1, u64::MAX],
        ] {
            assert!(
                Work::from_parameters(&parameters).is_err(),
                "{parameters:?}"
            );
        }
    }
}
