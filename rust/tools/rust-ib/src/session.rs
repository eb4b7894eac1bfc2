// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! How the clients of `stress` and `selftest` find their servers.
//!
//! A client sends a hello to the server's port. The server answers from a new socket, which is
//! that client's alone: closing it cancels whatever a client that has vanished left unread.
//! Anyone may be a client, so the server refuses one for whom its share of the memory has no room.

use crate::{budget::Budget, endpoint, memory_limit};
use anyhow::{bail, Context, Result};
use cli::Finding;
use rds_traffic::{
    peer::{to_bytes, to_words, Peer},
    socket::{is_timeout, RdsSocket},
};
use std::{io, net::SocketAddr, sync::Arc, thread, time::Duration};

const MOST_CLIENTS: usize = 64;
const LONGEST_HELLO: usize = 64;
/// All clients together get one part in so many of the memory that is available at the start.
const MEMORY_SHARE: usize = 4;
/// What any session takes, in its thread, its buffers and its sockets' own.
const SESSION_BYTES: usize = 2 << 20;
/// Stands for the service in a refusal, whose parameters are the bytes needed and the server's
/// total.
const NO_ROOM: Service = *b"no room!";

/// Opens a hello. It names a service and the version of its protocol.
pub type Service = [u8; 8];

/// How a server treats a client.
#[derive(Clone, Copy)]
pub struct Handler {
    /// The most bytes that a client with these parameters can make it hold, the kernel's included.
    pub cost: fn(&[u64]) -> Result<usize>,
    /// It must answer the client with [`send_hello`] once it is ready.
    pub serve: fn(Session) -> Result<()>,
}

impl Handler {
    fn admit(self, session: Session, budget: &Budget) -> Result<()> {
        let needed = SESSION_BYTES + (self.cost)(&session.parameters)?;
        if let Some(_claim) = budget.claim(needed) {
            return (self.serve)(session).map_err(explain);
        }
        let parameters = [needed as u64, budget.total() as u64];
        send_hello(&session.peer, NO_ROOM, &parameters)?;
        let _ = session.peer.flush();
        bail!("turned away: {}", lack_of_room(parameters))
    }
}

fn lack_of_room([needed, total]: [u64; 2]) -> String {
    let advice = match needed > total {
        true => "",
        false => ", and others are using it",
    };
    format!(
        "this takes {} MiB of the server's memory; it has {} MiB for all its clients{advice}",
        needed.div_ceil(1 << 20),
        total >> 20
    )
}

// Its group would have the same name as that of the `Arguments` into which it is flattened.
#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The server's name or address
    #[arg(required_unless_present = "server")]
    peer: Option<String>,
    /// Serve clients, until interrupted
    #[arg(long, conflicts_with = "peer")]
    pub server: bool,
    /// Serve one client only
    #[arg(long, requires = "server", conflicts_with = "peer")]
    once: bool,
    /// This host's address [default: the one on the route to the peer, or the first of an RDMA
    /// port]
    #[arg(short = 'I', long, value_name = "ADDRESS")]
    local: Option<String>,
    /// The server's RDS port [default: 4000 for stress, 4001 for selftest]
    #[arg(short, long, value_parser = clap::value_parser!(u16).range(2..))]
    port: Option<u16>,
    /// How long the other end may be silent
    #[arg(short = 'W', long, value_name = "SECONDS", default_value = "30")]
    #[arg(value_parser = endpoint::seconds)]
    timeout: Duration,
}

pub struct Session {
    pub peer: Peer,
    /// What the other end said in its hello.
    pub parameters: Vec<u64>,
}

/// Gives a timeout its meaning.
pub fn explain(error: anyhow::Error) -> anyhow::Error {
    match is_timeout(&error) {
        true => Finding("the other end stopped answering".into()).into(),
        false => error,
    }
}

pub fn send_hello(peer: &Peer, service: Service, parameters: &[u64]) -> Result<()> {
    peer.send(&[&service[..], &to_bytes(parameters)].concat())
}

/// Returns the sender, the service and the parameters, if a hello comes in time.
fn receive_hello(socket: &RdsSocket) -> io::Result<Option<(SocketAddr, Service, Vec<u64>)>> {
    use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
    let mut buffer = [0; LONGEST_HELLO];
    let (length, sender) = match socket.receive_any(&mut buffer) {
        Err(error) if matches!(error.kind(), Interrupted | TimedOut | WouldBlock) => {
            return Ok(None)
        }
        received => received?,
    };
    Ok(buffer[..length]
        .split_first_chunk()
        .map(|(&service, parameters)| (sender, service, to_words(parameters))))
}

impl Arguments {
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// This host's address and the server's.
    pub fn ends(&self, default_port: u16) -> Result<(SocketAddr, SocketAddr)> {
        let mut server = endpoint::resolve(self.peer.as_deref().context("no peer")?)?;
        let local = endpoint::local(self.local.as_deref(), Some(server))?;
        server.set_port(self.port.unwrap_or(default_port));
        Ok((local, server))
    }

    pub fn call(
        &self,
        service: Service,
        default_port: u16,
        tos: u8,
        parameters: &[u64],
    ) -> Result<Session> {
        let (local, server) = self.ends(default_port)?;
        let socket = endpoint::bind(local, tos, self.timeout)?;
        let mut peer = Peer {
            socket,
            remote: server,
        };
        peer.socket
            .ping(server)
            .map_err(|error| match is_timeout(&error) {
                true => Finding(format!(
                    "no RDS answer; try `rust-ib doctor {}`",
                    server.ip()
                ))
                .into(),
                false => error,
            })?;
        // Both may have been started at once.
        let pause = self.timeout.min(Duration::from_secs(2));
        peer.socket.set_timeout(pause)?;
        for _ in 0..self.timeout.div_duration_f64(pause).ceil() as u64 {
            send_hello(&peer, service, &[&[tos.into()], parameters].concat())?;
            let answer = receive_hello(&peer.socket)?.filter(|it| it.0.ip() == server.ip());
            let Some((remote, answered, parameters)) = answer else {
                continue;
            };
            if let (NO_ROOM, Some(&sizes)) = (answered, parameters.first_chunk()) {
                bail!(lack_of_room(sizes));
            }
            if answered == service {
                peer.socket.set_timeout(self.timeout)?;
                peer.remote = remote;
                return Ok(Session { peer, parameters });
            }
        }
        bail!("RDS works, but no server answers at {server}; run this command there with --server")
    }

    /// Gives each client to `handler`.
    pub fn listen(&self, service: Service, default_port: u16, handler: Handler) -> Result<()> {
        let local = endpoint::local(self.local.as_deref(), None)?;
        let mut own = local;
        own.set_port(self.port.unwrap_or(default_port));
        let listener = endpoint::bind(own, 0, self.timeout)?;
        let budget = Arc::new(Budget::new(memory_limit::available()? / MEMORY_SHARE));
        eprintln!(
            "serving at {own}, with {} MiB for clients",
            budget.total() >> 20
        );
        let mut clients: Vec<(SocketAddr, thread::JoinHandle<()>)> = Vec::new();
        loop {
            let Some((remote, _, parameters)) =
                receive_hello(&listener)?.filter(|it| it.1 == service)
            else {
                continue;
            };
            clients.retain(|(_, thread)| !thread.is_finished());
            let is_repeat = clients.iter().any(|&(client, _)| client == remote);
            let Some((&tos, parameters)) = parameters.split_first().filter(|_| !is_repeat) else {
                continue;
            };
            if clients.len() == MOST_CLIENTS {
                eprintln!("{remote}: turned away, at the limit of {MOST_CLIENTS} clients");
                continue;
            }
            let socket = endpoint::bind(local, tos as u8, self.timeout)?;
            let session = Session {
                peer: Peer { socket, remote },
                parameters: parameters.into(),
            };
            if self.once {
                return handler.admit(session, &budget);
            }
            let budget = budget.clone();
            let serve = move || match handler.admit(session, &budget) {
                Ok(()) => eprintln!("{remote}: done"),
                Err(error) => eprintln!("{remote}: {error:#}"),
            };
            clients.push((remote, thread::spawn(serve)));
        }
    }
}
