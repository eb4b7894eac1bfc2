// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The cost of a message, both ends together. Every payload is checked.

use crate::{pattern::Pattern, socket::RdsSocket};
use anyhow::{anyhow, Result};
use std::{
    net::{IpAddr, SocketAddr},
    ops::Range,
    thread,
    time::Instant,
};

const PORTS: [u16; 2] = [4100, 4101];

/// Never full. `rds_rdma` does not wake a sender when a port on the same host stops being congested.
const RECEIVE_BUFFER: usize = 1 << 29;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Work {
    /// Each message is answered before the next is sent
    RoundTrip,
    /// Messages go one way, as fast as the socket takes them
    Stream,
}

#[derive(clap::Args)]
pub struct Options {
    work: Work,
    from: IpAddr,
    to: IpAddr,
    /// Message size in bytes
    #[arg(long, default_value_t = 64)]
    size: usize,
    /// Messages to time, after a fifth as many to warm up
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(5..))]
    count: u32,
}

struct End<'a> {
    options: &'a Options,
    socket: RdsSocket,
    other: SocketAddr,
    pattern: Pattern,
    buffer: Vec<u8>,
}

impl<'a> End<'a> {
    fn new(options: &'a Options, own: SocketAddr, other: SocketAddr) -> Result<Self> {
        let socket = RdsSocket::bind(own, 0)?;
        socket.reserve(options.size, RECEIVE_BUFFER)?;
        Ok(Self {
            options,
            socket,
            other,
            pattern: Pattern::new(0, options.size),
            buffer: vec![0; options.size + 1],
        })
    }

    fn send(&self, number: usize) -> Result<()> {
        self.socket
            .send(self.pattern.message(number, self.options.size), self.other)
    }

    fn receive(&mut self, number: usize) -> Result<()> {
        let message = self.socket.receive(&mut self.buffer, self.other)?;
        self.pattern.check(number, self.options.size, message)
    }

    /// A stream is answered once, at its end.
    fn is_answered(&self, number: usize, run: &Range<usize>) -> bool {
        self.options.work == Work::RoundTrip || number + 1 == run.end
    }

    fn lead(&mut self, run: &Range<usize>) -> Result<()> {
        for number in run.clone() {
            self.send(number)?;
            if self.is_answered(number, run) {
                self.receive(number)?;
            }
        }
        Ok(())
    }

    fn follow(&mut self, run: &Range<usize>) -> Result<()> {
        for number in run.clone() {
            self.receive(number)?;
            if self.is_answered(number, run) {
                self.send(number)?;
            }
        }
        Ok(())
    }
}

pub fn run(options: &Options) -> Result<()> {
    let from = SocketAddr::new(options.from, PORTS[0]);
    let to = SocketAddr::new(options.to, PORTS[1]);
    let (mut leader, mut follower) = (End::new(options, from, to)?, End::new(options, to, from)?);
    let count = options.count as usize;
    let (warm_up, timed) = (0..count / 5, count / 5..count / 5 + count);

    let elapsed = thread::scope(|scope| {
        let following = scope.spawn(|| {
            follower
                .follow(&warm_up)
                .and_then(|()| follower.follow(&timed))
        });
        let led = leader.lead(&warm_up).and_then(|()| {
            let start = Instant::now();
            leader.lead(&timed).map(|()| start.elapsed())
        });
        following
            .join()
            .map_err(|_| anyhow!("the receiving thread panicked"))??;
        led
    })?;
    println!("{}", (elapsed / options.count).as_nanos());
    Ok(())
}
