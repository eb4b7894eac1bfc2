// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The options.

use super::work::{Rdma, NUMBER_SIZE};
use crate::{
    endpoint,
    session::{self, MOST_CLIENTS},
};
use rds_traffic::socket::MAX_MESSAGE_SIZE;
use std::time::Duration;

/// Measure rate and latency to a server, with verified messages and RDMA
///
/// It works with rust_ib or rds_rdma at either end. Sizes are in bytes, or have a suffix K or M,
/// which are powers of 1024. The exit status is 3 if anything arrives changed, out of order or not
/// at all.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rust-ib stress --server
  rust-ib stress 192.0.2.2 --depth 1
  rust-ib stress 192.0.2.2 --tasks 8 --size 4k
  rust-ib stress 192.0.2.2 --rdma write --rdma-size 1M --seconds 60 --json")]
pub struct Arguments {
    #[command(flatten)]
    pub session: session::Arguments,
    /// Size of each request and reply, from 8 to 1M
    #[arg(short, long, default_value = "64", value_parser = |it: &str| size(it, NUMBER_SIZE))]
    pub(super) size: u64,
    /// Tasks to run at once, each with a socket of its own
    #[arg(long, default_value_t = 1, value_parser = tasks)]
    pub(super) tasks: u64,
    /// Requests in flight, for each task
    #[arg(short, long, default_value_t = 16)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=4096))]
    pub(super) depth: u64,
    /// Have the server write or read this host's memory for each request
    #[arg(long, value_enum)]
    pub(super) rdma: Option<Rdma>,
    /// Size of each RDMA operation, from 1 to 1M
    #[arg(long, default_value = "64K", requires = "rdma", value_parser = |it: &str| size(it, 1))]
    pub(super) rdma_size: u64,
    /// How long to run
    #[arg(short = 't', long, default_value = "10", value_parser = endpoint::seconds)]
    pub(super) seconds: Duration,
    /// Send so many requests in all instead, however long that takes
    #[arg(short, long, conflicts_with = "seconds")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) count: Option<u64>,
    /// Type of service
    #[arg(long, default_value_t = 0)]
    pub(super) tos: u8,
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
}

fn size(text: &str, least: usize) -> Result<u64, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text);
    let (range, most) = (least as u64..=MAX_MESSAGE_SIZE as u64, MAX_MESSAGE_SIZE);
    bytes.ok().filter(|it| range.contains(it)).ok_or_else(|| {
        format!("expected a size from {least} to {most} bytes, such as 512, 4KiB, 64k or 1M")
    })
}

fn tasks(text: &str) -> Result<u64, String> {
    let fits = |it: &u64| (1..=MOST_CLIENTS as u64).contains(it);
    (text.parse().ok().filter(fits)).ok_or_else(|| {
        format!("expected 1 to {MOST_CLIENTS}, which is a server's limit of clients")
    })
}

#[cfg(test)]
mod tests {
    use super::size;

    #[test]
    fn suffixes_are_powers_of_1024() {
        for (text, bytes) in [
            ("8", 8),
            ("1.5K", 1536),
            ("4KiB", 4096),
            ("4kB", 4096),
            ("64k", 65536),
            ("1M", 1 << 20),
            ("1m", 1 << 20),
        ] {
            assert_eq!(size(text, 8), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn what_is_no_size_or_out_of_range_is_refused() {
        for text in ["", "k", "7", "-8", "4x", "1025k", "1048577", "99999E"] {
            assert!(size(text, 8).is_err(), "{text}");
        }
    }
}
