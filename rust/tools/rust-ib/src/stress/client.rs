// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The end that asks, and measures.

use super::work::{Rdma, Work, PORT, SERVICE};
use crate::{endpoint, session, table};
use anyhow::{ensure, Context, Result};
use cli::Finding;
use hdrhistogram::Histogram;
use indicatif::ProgressBar;
use rds_traffic::{
    control::{Control, USE_ONCE},
    memory::Memory,
    peer::Peer,
};
use serde_json::json;
use std::{
    collections::HashMap,
    io, thread,
    time::{Duration, Instant},
};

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
    pub session: session::Arguments,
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

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// Nothing tells of an MR that another program has freed.
const POOL_RETRY: Duration = Duration::from_millis(10);
/// It holds an error reply too.
const SHORTEST_BUFFER: usize = 512;

struct Client {
    peer: Peer,
    work: Work,
    /// By number: when it was sent, and the memory that it offers.
    in_flight: HashMap<u64, (Instant, Memory)>,
    spare: Vec<Memory>,
    buffer: Vec<u8>,
    sent: u64,
    met_full_pool: bool,
    nanoseconds: Histogram<u64>,
}

impl Client {
    /// Returns `false` if this host's pool has no room for the request's MR.
    fn try_send(&mut self) -> Result<bool> {
        let (number, work) = (self.sent, &self.work);
        let mut memory = self
            .spare
            .pop()
            .unwrap_or_else(|| Memory::new(work.rdma_size));
        if work.rdma == Some(Rdma::Read) {
            memory.bytes()[..work.rdma_size].copy_from_slice(work.block(number));
        }
        let offer = work
            .rdma
            .map(|_| Control::map(memory.iovec(0..work.rdma_size), USE_ONCE));
        let message = work.message(number);
        let now = Instant::now();
        match self.peer.send_with(&message, offer.as_ref()) {
            // A send that has waited in vain gives ETIMEDOUT instead.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && offer.is_some() => {
                self.spare.push(memory);
                return Ok(false);
            }
            sent => sent.context("sending a request")?,
        }
        self.in_flight.insert(number, (now, memory));
        self.sent += 1;
        Ok(true)
    }

    fn send(&mut self, timeout: Duration) -> Result<()> {
        let mut waited = Duration::ZERO;
        while !self.try_send()? {
            self.met_full_pool = true;
            if !self.in_flight.is_empty() {
                self.receive()?;
                continue;
            }
            ensure!(
                waited < timeout,
                "this host gives no registration: its pool is full, or the connection is down"
            );
            thread::sleep(POOL_RETRY);
            waited += POOL_RETRY;
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<()> {
        let length = loop {
            let length = self.peer.receive(&mut self.buffer)?.len();
            // An empty one only goes with a read.
            if length != 0 {
                break length;
            }
        };
        self.accept(length)
            .map_err(|error| Finding(format!("{error:#}")).into())
    }

    fn accept(&mut self, length: usize) -> Result<()> {
        let (now, oldest) = (Instant::now(), self.nanoseconds.len());
        let number = self.work.check(&self.buffer[..length])?;
        // The server hears of finished reads in no fixed order.
        let may_overtake = self.work.rdma == Some(Rdma::Read);
        ensure!(
            may_overtake || number == oldest,
            "reply {number} came in place of {oldest}"
        );
        let request = self.in_flight.remove(&number);
        let (sent, mut memory) = request.with_context(|| format!("reply {number} came twice"))?;
        if self.work.rdma == Some(Rdma::Write) {
            self.work.check_block(number, memory.bytes())?;
        }
        self.spare.push(memory);
        Ok(self.nanoseconds.record((now - sent).as_nanos() as u64)?)
    }

    fn report(&self, elapsed: Duration, json: bool) -> Result<()> {
        let tenths = |value: f64| (value * 10.0).round() / 10.0;
        let rate = self.sent as f64 / elapsed.as_secs_f64();
        let percentile = |it| tenths(self.nanoseconds.value_at_percentile(it) as f64 / 1e3);
        let row = json!({
            "round_trips": self.sent,
            "seconds": tenths(elapsed.as_secs_f64()),
            "per_second": tenths(rate),
            "message_mb_s": tenths(rate * 2.0 * self.work.size as f64 / 1e6),
            "rdma_mb_s": self.work.rdma.map(|_| tenths(rate * self.work.rdma_size as f64 / 1e6)),
            "p50_us": percentile(50.0),
            "p90_us": percentile(90.0),
            "p99_us": percentile(99.0),
            "p999_us": percentile(99.9),
            "max_us": percentile(100.0),
        });
        Ok(match json {
            true => table::print_json(&row),
            false => table::print(&[row], false),
        }?)
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (rdma, rdma_size) = arguments
        .rdma
        .map_or((0, 0), |it| (it as u32, arguments.rdma_size));
    let parameters = [arguments.size, arguments.depth, rdma, rdma_size].map(u64::from);
    let work = Work::from_parameters(&parameters)?;
    let session = arguments
        .session
        .call(SERVICE, PORT, arguments.tos, &parameters)?;
    work.reserve(&session.peer.socket)?;
    let mut client = Client {
        buffer: vec![0; SHORTEST_BUFFER.max(work.size + 1)],
        peer: session.peer,
        work,
        in_flight: HashMap::new(),
        spare: Vec::new(),
        sent: 0,
        met_full_pool: false,
        nanoseconds: Histogram::new(3)?,
    };

    // It draws only on a terminal.
    let progress = ProgressBar::new_spinner();
    let start = Instant::now();
    let mut shown = Duration::ZERO;
    loop {
        let elapsed = start.elapsed();
        let wants_more = arguments
            .count
            .map_or(elapsed < arguments.seconds, |it| client.sent < it);
        if wants_more && client.in_flight.len() < client.work.depth {
            client.send(arguments.session.timeout())?;
        } else if client.in_flight.is_empty() {
            break;
        } else {
            client.receive()?;
        }
        if elapsed - shown > PROGRESS_INTERVAL {
            shown = elapsed;
            let (done, seconds) = (client.nanoseconds.len(), elapsed.as_secs_f64());
            let rate = done as f64 / seconds;
            progress.set_message(format!(
                "{seconds:.0} s: {done} round trips, {rate:.0} a second"
            ));
        }
    }
    let elapsed = start.elapsed();
    progress.finish_and_clear();
    if client.met_full_pool {
        eprintln!("this host ran out of registrations at times, which lowered the depth");
    }

    client.peer.send(&[])?;
    client.peer.flush()?;
    client.report(elapsed, arguments.json)
}
