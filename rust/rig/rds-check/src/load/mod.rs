// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Two-way verified messages, RDMA and atomics, which go on through any fault that spares the
//! hosts.
//!
//! Each end uses three ports in a row. It prints "ready", and then answers each line of its input:
//!
//! | Line        | Effect                                                                    |
//! | ----------- | ------------------------------------------------------------------------- |
//! | `go`        | starts, once the other end is ready                                       |
//! | `flows`     | waits for more messages, and for a whole round in which nothing failed    |
//! | `pause`     | stops reading messages, until `flows`                                     |
//! | `congested` | waits until a send is refused because the other end's port is congested   |
//! | `end`       | stops sending, waits for all that the other end sent, and checks the sums |
//! | `totals`    | nothing                                                                   |
//!
//! The answer is the totals so far. A broken promise ends the program with its reason.

mod initiator;
mod messages;
mod rounds;
mod shared;
mod target;

use anyhow::{bail, Result};
use rds_traffic::peer::Peer;
use shared::{Operations, Progress, POLL_INTERVAL};
use std::{
    io,
    net::SocketAddr,
    process,
    sync::{atomic::Ordering::Relaxed, Arc},
    thread::{self, JoinHandle},
};

#[derive(clap::Args)]
pub struct Options {
    local: SocketAddr,
    remote: SocketAddr,
    #[arg(long, value_enum, default_value_t = Operations::RdmaAndAtomics)]
    operations: Operations,
    /// Be both ends, without input, until all has worked once
    #[arg(long)]
    once: bool,
}

fn spawn(name: &'static str, work: impl FnOnce() -> Result<()> + Send + 'static) -> JoinHandle<()> {
    thread::spawn(move || {
        if let Err(error) = work() {
            eprintln!("Error: {name}: {error:#}");
            process::exit(1)
        }
    })
}

struct End {
    progress: Arc<Progress>,
    messages: Arc<Peer>,
    /// The initiator's and the target's, until their threads take them.
    rounds: Option<[Peer; 2]>,
    threads: Vec<JoinHandle<()>>,
}

impl End {
    fn bind(local: SocketAddr, remote: SocketAddr) -> Result<Self> {
        let peer = |own: u16, other: u16| -> Result<Peer> {
            let (mut local, mut remote) = (local, remote);
            local.set_port(local.port() + own);
            remote.set_port(remote.port() + other);
            Peer::bind(local, remote, 0)
        };
        Ok(Self {
            progress: Arc::default(),
            messages: Arc::new(peer(0, 0)?),
            rounds: Some([peer(1, 2)?, peer(2, 1)?]),
            threads: Vec::new(),
        })
    }

    fn go(&mut self, options: &Options, window: u64) {
        let operations = options.operations;
        let Some([asking, asked]) = self.rounds.take() else {
            return;
        };
        let [sending, receiving, initiating] = [(); 3].map(|()| self.progress.clone());
        let [outgoing, incoming] = [(); 2].map(|()| self.messages.clone());
        let sender = spawn("sending", move || {
            messages::send(&outgoing, &sending, window)
        });
        let waiting = sender.thread().clone();
        self.threads = vec![
            sender,
            spawn("receiving", move || {
                messages::receive(&incoming, &receiving, &waiting, window)
            }),
            spawn("initiator", move || {
                initiator::run(&asking, &initiating, operations)
            }),
            spawn("target", move || target::run(&asked, operations)),
        ];
    }

    fn await_flow(&self) {
        let it = &self.progress;
        it.paused.store(false, Relaxed);
        // The round that is under way may have done its work already.
        let (received, round) = (it.received.load(Relaxed), it.rounds.load(Relaxed) + 1);
        while it.received.load(Relaxed) <= received || it.last_good_round.load(Relaxed) <= round {
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn stop(&self) {
        self.progress.paused.store(false, Relaxed);
        self.progress.ending.store(true, Relaxed);
    }

    fn join(&mut self) {
        self.threads
            .drain(..)
            .for_each(|thread| thread.join().expect("a thread that fails exits"));
    }

    fn print_totals(&self) {
        let it = &self.progress;
        println!(
            "messages={} operations={} failed_operations={}",
            it.received.load(Relaxed),
            it.operations.load(Relaxed),
            it.failed_operations.load(Relaxed)
        );
    }
}

fn once(options: &Options) -> Result<()> {
    let (near, far) = (options.local, options.remote);
    let mut ends = [End::bind(near, far)?, End::bind(far, near)?];
    ends.iter_mut().for_each(|end| end.go(options, 4));
    let has_worked = |end: &End| end.progress.last_good_round.load(Relaxed) != 0;
    while !ends.iter().all(has_worked) {
        thread::sleep(POLL_INTERVAL);
    }
    ends.iter().for_each(End::stop);
    ends.iter_mut().for_each(End::join);
    ends[0].print_totals();
    Ok(())
}

pub fn run(options: &Options) -> Result<()> {
    if options.once {
        return once(options);
    }
    let mut end = End::bind(options.local, options.remote)?;
    println!("ready");
    for line in io::stdin().lines() {
        match line?.as_str() {
            "go" => end.go(options, messages::WINDOW),
            "flows" => end.await_flow(),
            "pause" => end.progress.paused.store(true, Relaxed),
            "congested" => messages::await_congestion(&end.messages)?,
            "end" => {
                end.stop();
                end.join();
            }
            "totals" => {}
            other => bail!("no such command: {other}"),
        }
        end.print_totals();
    }
    Ok(())
}
