// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust-ib stress`: requests and replies as fast as they go, with every byte checked.
//!
//! A request is its number and then a payload, and its reply is the same bytes. With RDMA the
//! request also carries a registration, which the server writes or reads before it replies. An
//! empty message ends the session, and one that starts with [`COMPLAINT`] says what was wrong.

mod client;
mod server;
mod slots;

use crate::{
    endpoint,
    session::{self, Service},
};
use anyhow::{ensure, Context, Result};
use rds_check::{
    memory::PAGE,
    pattern::Pattern,
    socket::{RdsSocket, MAX_MESSAGE_SIZE},
};
use std::time::Duration;

const SERVICE: Service = *b"stress/1";
const PORT: u16 = 4000;
const NUMBER_SIZE: usize = size_of::<u64>();
const COMPLAINT: u64 = u64::MAX;
/// The most that one client may have in flight.
const MOST_BYTES: usize = 256 << 20;
/// What the kernel needs to list the pages of the longest RDMA operation.
const PAGE_LISTS: usize = 4 * PAGE;

/// Measure rate and latency to a server, with verified messages and RDMA
///
/// It works with rust_ib or rds_rdma at either end. The exit status is 3 if anything arrives
/// changed, out of order or not at all.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rust-ib stress --server
  rust-ib stress 192.0.2.2 --depth 1
  rust-ib stress 192.0.2.2 --rdma write --rdma-size 1048576 --seconds 60 --json")]
pub struct Arguments {
    #[command(flatten)]
    session: session::Arguments,
    /// Bytes in each request and reply
    #[arg(short, long, default_value_t = 64)]
    #[arg(value_parser = clap::value_parser!(u32).range(8..=1 << 20))]
    size: u32,
    /// Requests in flight
    #[arg(short, long, default_value_t = 16)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=4096))]
    depth: u32,
    /// Have the server write or read this host's memory for each request
    #[arg(long, value_enum)]
    rdma: Option<Rdma>,
    /// Bytes in each RDMA operation
    #[arg(long, default_value_t = 65536, requires = "rdma")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    rdma_size: u32,
    /// How long to run
    #[arg(short = 't', long, default_value = "10", value_parser = endpoint::seconds)]
    seconds: Duration,
    /// Send so many requests instead, however long that takes
    #[arg(short, long, conflicts_with = "seconds")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Type of service
    #[arg(long, default_value_t = 0)]
    tos: u8,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Rdma {
    Write = 1,
    Read = 2,
}

/// What both ends have agreed on.
struct Work {
    size: usize,
    depth: usize,
    rdma: Option<Rdma>,
    rdma_size: usize,
    pattern: Pattern,
}

impl Work {
    fn from_terms(terms: &[u64]) -> Result<Self> {
        let terms = terms.first_chunk().context("a greeting is too short")?;
        let [size, depth, rdma, rdma_size] = terms.map(|it| it as usize);
        let fits =
            (NUMBER_SIZE..=MAX_MESSAGE_SIZE).contains(&size) && rdma_size <= MAX_MESSAGE_SIZE;
        ensure!(
            fits && (1..=MOST_BYTES / (size + rdma_size)).contains(&depth),
            "at most {} MiB may be in flight; lower the depth or the sizes",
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
    fn reserve(&self, socket: &RdsSocket) -> Result<()> {
        let bytes = (self.depth + 1) * self.size;
        socket.reserve(bytes, bytes)
    }

    /// The most memory that it takes at the server.
    fn cost(&self) -> usize {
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

    fn message(&self, number: u64) -> Vec<u8> {
        let payload = self
            .pattern
            .message(number as usize, self.size - NUMBER_SIZE);
        [&number.to_le_bytes(), payload].concat()
    }

    /// Returns the number of a message that is intact.
    fn check(&self, message: &[u8]) -> Result<u64> {
        let (number, payload) = message
            .split_first_chunk()
            .context("a message is too short")?;
        let number = u64::from_le_bytes(*number);
        ensure!(
            number != COMPLAINT,
            "the server found that {}",
            payload.escape_ascii()
        );
        self.pattern
            .check(number as usize, self.size - NUMBER_SIZE, payload)?;
        Ok(number)
    }

    fn block(&self, number: u64) -> &[u8] {
        self.pattern.message(number as usize, self.rdma_size)
    }

    fn check_block(&self, number: u64, memory: &[u8]) -> Result<()> {
        let found = &memory[..self.rdma_size];
        let checked = self.pattern.check(number as usize, self.rdma_size, found);
        checked.context("what RDMA moved is wrong")
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    match arguments.session.server {
        true => arguments.session.listen(SERVICE, PORT, server::HANDLER),
        false => client::run(arguments).map_err(session::explain),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_message_or_block_is_caught() {
        let work = Work::from_terms(&[100, 4, 1, 5000]).unwrap();
        let mut message = work.message(7);
        assert_eq!(work.check(&message).unwrap(), 7);
        message[99] ^= 1;
        assert!(work.check(&message).is_err());
        assert!(work.check_block(7, work.block(7)).is_ok());
        assert!(work.check_block(8, work.block(7)).is_err());
    }

    #[test]
    fn a_greeting_cannot_ask_for_too_much() {
        for terms in [
            [7, 1, 0, 0],
            [64, 0, 0, 0],
            [1 << 20, 257, 0, 0],
            [8, 1, 1, u64::MAX],
        ] {
            assert!(Work::from_terms(&terms).is_err(), "{terms:?}");
        }
    }
}
