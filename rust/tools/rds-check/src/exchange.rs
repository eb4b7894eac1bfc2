// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Two-way verified traffic. Each end runs this with the same counts and sizes.

use crate::{
    pattern::Pattern,
    socket::{RdsSocket, MAX_MESSAGE_SIZE},
};
use anyhow::{ensure, Result};
use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    process, thread,
    time::Duration,
};

/// Follows the last numbered message.
const END: &[u8] = b"this is the end of the numbered messages";

const BEFORE_THE_PAUSE: usize = 10;

#[derive(clap::Args)]
pub struct Options {
    local: SocketAddr,
    remote: SocketAddr,
    /// Print "ready", and send only after the first message has come
    #[arg(long)]
    answer: bool,
    /// Messages to send
    #[arg(long, default_value_t = 1000)]
    count: usize,
    /// Send past --count until this file exists
    #[arg(long, value_name = "FILE")]
    until: Option<PathBuf>,
    /// Message sizes in bytes, used in turn
    #[arg(long, value_delimiter = ',', default_value = "64")]
    sizes: Vec<usize>,
    /// Read nothing until this file exists, which congests the port
    #[arg(long, value_name = "FILE")]
    read_after: Option<PathBuf>,
    /// Send only the first ten messages until this file exists
    #[arg(long, value_name = "FILE")]
    go_on_after: Option<PathBuf>,
    /// Type of service
    #[arg(long, default_value_t = 0)]
    tos: u8,
}

impl Options {
    fn size_of(&self, number: usize) -> usize {
        self.sizes[number % self.sizes.len()]
    }

    fn largest(&self) -> usize {
        self.sizes.iter().copied().fold(END.len(), usize::max)
    }

    fn sends(&self, number: usize) -> bool {
        number < self.count || self.until.as_ref().is_some_and(|file| !file.exists())
    }
}

fn await_file(file: Option<&Path>) {
    while file.is_some_and(|file| !file.exists()) {
        thread::sleep(Duration::from_millis(100));
    }
}

fn send_all(options: &Options, socket: &RdsSocket) -> Result<usize> {
    let pattern = Pattern::new(options.local.port(), options.largest());
    let mut number = 0;
    while options.sends(number) {
        if number == BEFORE_THE_PAUSE {
            await_file(options.go_on_after.as_deref());
        }
        socket.send(
            pattern.message(number, options.size_of(number)),
            options.remote,
        )?;
        number += 1;
    }
    socket.send(END, options.remote)?;
    socket.send(&number.to_be_bytes(), options.remote)?;
    Ok(number)
}

fn receive_all(options: &Options, socket: &RdsSocket) -> Result<usize> {
    let pattern = Pattern::new(options.remote.port(), options.largest());
    let mut buffer = vec![0; options.largest() + 1];
    await_file(options.read_after.as_deref());
    let mut number = 0;
    loop {
        let message = socket.receive(&mut buffer, options.remote)?;
        if message == END {
            break;
        }
        pattern.check(number, options.size_of(number), message)?;
        number += 1;
    }
    let sent = usize::from_be_bytes(socket.receive(&mut buffer, options.remote)?.try_into()?);
    ensure!(
        number == sent,
        "{sent} messages were sent, but {number} came"
    );
    Ok(number)
}

/// A failure in one direction must not wait for the other to give up.
fn or_exit(result: Result<usize>) -> usize {
    result.unwrap_or_else(|error| {
        eprintln!("Error: {error:#}");
        process::exit(1)
    })
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(
        options.largest() <= MAX_MESSAGE_SIZE,
        "RDS carries at most {MAX_MESSAGE_SIZE} bytes"
    );
    let socket = RdsSocket::bind(options.local, options.tos)?;
    socket.reserve(2 * options.largest(), 2 * options.largest())?;
    if options.answer {
        println!("ready");
        socket.wait()?;
    }
    let (mut sent, mut received) = (0, 0);
    thread::scope(|scope| {
        scope.spawn(|| sent = or_exit(send_all(options, &socket)));
        received = or_exit(receive_all(options, &socket));
    });
    // Closing the socket would cancel what has yet to arrive.
    socket.ping(options.remote)?;
    println!("sent {sent} messages, and received {received} intact and in order");
    Ok(())
}
