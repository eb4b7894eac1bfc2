// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The server's side of the handshake.
//!
//! Anyone may be a client, so the server limits their number and their memory.

use super::{
    explain,
    handshake::{self, Caller, Message, Service},
    Arguments, Session,
};
use crate::{
    budget::{Budget, Claim},
    endpoint, memory_limit,
};
use anyhow::{anyhow, Context, Result};
use rds_traffic::peer::Peer;
use std::{
    net::SocketAddr,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

pub const MOST_CLIENTS: usize = 64;
/// A client also has a thread while it waits for a place, and until its refusal has arrived.
const MOST_THREADS: usize = 4 * MOST_CLIENTS;
/// All clients together get one part in so many of the memory that is available at the start.
const MEMORY_SHARE: usize = 4;
/// What any session takes, in its thread, its buffers and its sockets' own.
const SESSION_BYTES: usize = 2 << 20;
/// How often a server with `--once` looks whether its client has finished.
const ONCE_POLL: Duration = Duration::from_millis(100);

/// How a server treats a client.
#[derive(Clone, Copy)]
pub struct Handler {
    /// The most bytes that a client with these parameters can make it hold, the kernel's included.
    pub cost: fn(&[u64]) -> Result<usize>,
    /// It must answer the client with [`super::send_hello`] once it is ready.
    pub serve: fn(Session) -> Result<()>,
}

struct Server {
    handler: Handler,
    places: Budget,
    memory: Budget,
}

fn too_many_clients() -> String {
    format!("it is at its limit of {MOST_CLIENTS} clients, of which each task is one")
}

fn lack_of_memory(needed: usize, total: usize) -> String {
    let advice = match needed > total {
        true => "",
        false => ", and others are using it",
    };
    format!(
        "this takes {} MiB of its memory; it has {} MiB for all its clients{advice}",
        needed.div_ceil(1 << 20),
        total >> 20
    )
}

fn turn_away(peer: &Peer, reason: &str) -> Result<()> {
    // Closing the socket would cancel the refusal. A client that has gone needs none.
    if handshake::refuse(peer, reason).is_ok() {
        let _ = peer.flush();
    }
    Err(anyhow!("turned away: {reason}"))
}

impl Server {
    fn claim(&self, parameters: &[u64]) -> Result<[Claim<'_>; 2]> {
        let needed = SESSION_BYTES + (self.handler.cost)(parameters)?;
        let place = self.places.claim(1).with_context(too_many_clients)?;
        let lack = || lack_of_memory(needed, self.memory.total());
        Ok([self.memory.claim(needed).with_context(lack)?, place])
    }

    fn admit(&self, session: Session) -> Result<()> {
        match self.claim(&session.parameters) {
            Ok(_claims) => (self.handler.serve)(session).map_err(explain),
            Err(error) => turn_away(&session.peer, &error.to_string()),
        }
    }
}

fn log(remote: SocketAddr, result: &Result<()>) {
    match result {
        Ok(()) => eprintln!("{remote}: done"),
        Err(error) => eprintln!("{remote}: {error:#}"),
    }
}

/// The session of one task, or of a client that is being turned away.
struct Client {
    remote: SocketAddr,
    is_wanted: bool,
    thread: JoinHandle<Result<()>>,
}

impl Arguments {
    /// Gives each client to `handler`.
    pub fn listen(&self, service: Service, default_port: u16, handler: Handler) -> Result<()> {
        let local = endpoint::local(self.local.as_deref(), None)?;
        let mut own = local;
        own.set_port(self.port.unwrap_or(default_port));
        let once = self.once;
        let listener = endpoint::bind(own, 0, if once { ONCE_POLL } else { self.timeout })?;
        let server = Arc::new(Server {
            handler,
            places: Budget::new(MOST_CLIENTS),
            memory: Budget::new(memory_limit::available()? / MEMORY_SHARE),
        });
        let mebibytes = server.memory.total() >> 20;
        eprintln!("serving at {own}, with {mebibytes} MiB for clients");

        let mut clients: Vec<Client> = Vec::new();
        // With `--once`: whose tasks are served, and the first failure among them.
        let (mut first, mut outcome) = (None, Ok(()));
        loop {
            let message = handshake::receive(&listener, service)?;
            let ended: Vec<_>;
            (ended, clients) = clients.into_iter().partition(|it| it.thread.is_finished());
            for client in ended.into_iter().filter(|it| once && it.is_wanted) {
                let panicked = |_| Err(anyhow!("a session panicked"));
                outcome = outcome.and(client.thread.join().unwrap_or_else(panicked));
            }
            // A client opens all its sessions before it ends any.
            if first.is_some() && !clients.iter().any(|it| it.is_wanted) {
                return outcome;
            }

            let Some((remote, Message::Hello(parameters))) = message else {
                continue;
            };
            let is_repeat = clients.iter().any(|it| it.remote == remote);
            let Some((&caller, parameters)) = parameters.split_first().filter(|_| !is_repeat)
            else {
                continue;
            };
            let Caller { tos, pid } = Caller::from_word(caller);
            let socket = endpoint::bind(local, tos, self.timeout)?;
            let peer = Peer { socket, remote };
            if clients.len() == MOST_THREADS {
                // If closing the socket cancels it, the client repeats its hello.
                let _ = handshake::refuse(&peer, &too_many_clients());
                eprintln!("{remote}: turned away: {}", too_many_clients());
                continue;
            }
            // From the session's socket, so that it takes the same connection as what follows.
            if pid != 0 && handshake::acknowledge(&peer).is_err() {
                continue;
            }
            let owner = (remote.ip(), pid);
            let is_wanted = !once || *first.get_or_insert(owner) == owner;
            let (server, parameters) = (server.clone(), parameters.into());
            let thread = thread::spawn(move || {
                let result = match is_wanted {
                    true => server.admit(Session { peer, parameters }),
                    false => turn_away(&peer, "it runs with --once, and has its client"),
                };
                if !(once && is_wanted) {
                    log(remote, &result);
                }
                result
            });
            clients.push(Client {
                remote,
                is_wanted,
                thread,
            });
        }
    }
}
