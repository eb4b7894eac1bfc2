// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The cost of a message, both ends together. Every payload is checked.

use anyhow::{anyhow, Context, Result};
use rds_traffic::{
    control::{Control, USE_ONCE, WRITE},
    memory::{iovec_of, scatter, Memory},
    pattern::Pattern,
    peer::Peer,
};
use std::{
    net::{IpAddr, SocketAddr},
    ops::Range,
    thread,
    time::{Duration, Instant},
};

const FIRST_PORT: u16 = 4100;

/// Never full. `rds_rdma` does not wake a sender when a port on the same host stops being
/// congested.
const RECEIVE_BUFFER: usize = 1 << 29;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Work {
    /// Each message is answered before the next is sent
    RoundTrip,
    /// Messages go one way, as fast as the socket takes them
    Stream,
    /// The receiver registers its buffer anew for each, and the sender writes to it
    Rdma,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Role {
    /// Both addresses are this host's
    Both,
    /// FROM is, and a follower is ready at TO
    Leader,
    /// TO is. It prints "ready"
    Follower,
}

#[derive(clap::Args)]
pub struct Options {
    work: Work,
    /// The leader's addresses, separated by commas
    #[arg(value_delimiter = ',', num_args = 1, required = true, action = clap::ArgAction::Set)]
    from: Vec<IpAddr>,
    /// The follower's, as many
    #[arg(value_delimiter = ',', num_args = 1, required = true, action = clap::ArgAction::Set)]
    to: Vec<IpAddr>,
    /// Message size in bytes
    #[arg(long, default_value_t = 64)]
    size: usize,
    /// Messages to time, after a fifth as many to warm up
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(5..))]
    count: u32,
    /// Connections to use in turn: each pair of addresses, then each type of service
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..10000))]
    connections: u16,
    #[arg(long, value_enum, default_value_t = Role::Both)]
    role: Role,
}

struct End<'a> {
    options: &'a Options,
    /// One for each connection.
    peers: Vec<Peer>,
    pattern: Pattern,
    buffer: Memory,
}

impl<'a> End<'a> {
    fn new(options: &'a Options, leads: bool) -> Result<Self> {
        let pairs: Vec<_> = options.from.iter().zip(&options.to).collect();
        let open = |number: u16| {
            let (&from, &to) = pairs[usize::from(number) % pairs.len()];
            let port = FIRST_PORT + 2 * number;
            let (leader, follower) = (SocketAddr::new(from, port), SocketAddr::new(to, port + 1));
            let (own, other) = if leads {
                (leader, follower)
            } else {
                (follower, leader)
            };
            let peer = Peer::bind(own, other, (usize::from(number) / pairs.len()).try_into()?)?;
            peer.socket.reserve(options.size, RECEIVE_BUFFER)?;
            Ok(peer)
        };
        let mut pattern = Pattern::new(0, options.size);
        let mut buffer = Memory::new(options.size + 1);
        if options.work == Work::Rdma {
            pattern.scatter()?;
            scatter(buffer.bytes())?;
        }
        Ok(Self {
            options,
            peers: (0..options.connections).map(open).collect::<Result<_>>()?,
            pattern,
            buffer,
        })
    }

    fn peer(&self, number: usize) -> &Peer {
        &self.peers[number % self.peers.len()]
    }

    fn send(&self, number: usize) -> Result<()> {
        let peer = self.peer(number);
        peer.send(self.pattern.message(number, self.options.size))
    }

    fn receive(&mut self, number: usize) -> Result<()> {
        let peer = &self.peers[number % self.peers.len()];
        let message = peer.receive(self.buffer.bytes())?;
        self.pattern.check(number, self.options.size, message)
    }

    /// Asks for a buffer, and writes to it.
    fn write(&self, number: usize) -> Result<()> {
        let peer = self.peer(number);
        peer.send(&[])?;
        let offer = peer.receive_with(0)?;
        let cookie = offer.cookie().context("no cookie")?;
        let message = self.pattern.message(number, self.options.size);
        let local = [iovec_of(message)];
        let control = Control::rdma(cookie, 0, &local, WRITE, 0);
        Ok(peer.send_with(&[], Some(&control))?)
    }

    fn be_written(&mut self, number: usize) -> Result<()> {
        let peer = self.peer(number);
        let size = self.options.size;
        peer.receive(&mut [])?;
        let control = Control::map(self.buffer.iovec(0..size), USE_ONCE);
        peer.send_with(&[], Some(&control))?;
        peer.receive(&mut [])?;
        self.pattern
            .check(number, size, &self.buffer.bytes()[..size])
    }

    /// Returns how long each round trip took, or for other work nothing.
    fn lead(&mut self, run: Range<usize>) -> Result<Vec<Duration>> {
        let mut times = Vec::new();
        let mut last = Instant::now();
        for number in run.clone() {
            match self.options.work {
                Work::Stream => self.send(number)?,
                Work::Rdma => self.write(number)?,
                Work::RoundTrip => {
                    self.send(number)?;
                    self.receive(number)?;
                    // Reading the clock would be a large part of the count on one host.
                    if self.options.role == Role::Leader {
                        let now = Instant::now();
                        times.push(now - std::mem::replace(&mut last, now));
                    }
                }
            }
        }
        let peer = self.peer(run.end);
        peer.receive(&mut [])?;
        Ok(times)
    }

    fn follow(&mut self, run: Range<usize>) -> Result<()> {
        for number in run.clone() {
            match self.options.work {
                Work::Stream => self.receive(number)?,
                Work::Rdma => self.be_written(number)?,
                Work::RoundTrip => self.receive(number).and_then(|()| self.send(number))?,
            }
        }
        let peer = self.peer(run.end);
        peer.send(&[])
    }
}

fn runs(options: &Options) -> [Range<usize>; 2] {
    let count = options.count as usize;
    [0..count / 5, count / 5..count / 5 + count]
}

/// Prints the mean in nanoseconds, and for round trips to another host the median and the 99th
/// percentile.
fn lead(options: &Options, mut end: End<'_>) -> Result<()> {
    let [warm_up, timed] = runs(options);
    end.lead(warm_up)?;
    let start = Instant::now();
    let mut times = end.lead(timed)?;
    print!("{}", (start.elapsed() / options.count).as_nanos());
    times.sort();
    for time in [50, 99]
        .iter()
        .filter_map(|percent| times.get(times.len() * percent / 100))
    {
        print!(" {}", time.as_nanos());
    }
    println!();
    Ok(())
}

fn follow(options: &Options, end: &mut End<'_>) -> Result<()> {
    runs(options)
        .into_iter()
        .try_for_each(|run| end.follow(run))
}

pub fn run(options: &Options) -> Result<()> {
    match options.role {
        Role::Leader => lead(options, End::new(options, true)?),
        Role::Follower => {
            let mut end = End::new(options, false)?;
            println!("ready");
            follow(options, &mut end)?;
            end.peer(runs(options)[1].end).flush()
        }
        Role::Both => {
            let (leader, mut follower) = (End::new(options, true)?, End::new(options, false)?);
            thread::scope(|scope| {
                let following = scope.spawn(|| follow(options, &mut follower));
                let led = lead(options, leader);
                let followed = following
                    .join()
                    .map_err(|_| anyhow!("the follower panicked"))?;
                followed.and(led)
            })
        }
    }
}
