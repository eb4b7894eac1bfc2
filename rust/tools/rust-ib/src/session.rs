// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! How the clients of `stress` and `selftest` find their servers.
//!
//! A client sends a greeting to the server's port. The server answers from a new socket, which is
//! that client's alone: closing it cancels whatever a client that has vanished left unread.

use crate::endpoint;
use anyhow::{bail, Context, Result};
use cli::Finding;
use rds_check::{
    control::{to_bytes, to_words},
    socket::{is_timeout, RdsSocket},
};
use std::{io, net::SocketAddr, thread, time::Duration};

const MOST_CLIENTS: usize = 64;
const LONGEST_GREETING: usize = 64;

/// Opens a greeting. It names a service and the version of its protocol.
pub type Service = [u8; 8];

#[derive(clap::Args)]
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
    pub socket: RdsSocket,
    pub remote: SocketAddr,
    /// What the other end said in its greeting.
    pub terms: Vec<u64>,
}

/// Gives a timeout its meaning.
pub fn explain(error: anyhow::Error) -> anyhow::Error {
    match is_timeout(&error) {
        true => Finding("the other end stopped answering".into()).into(),
        false => error,
    }
}

pub fn greet(socket: &RdsSocket, to: SocketAddr, service: Service, terms: &[u64]) -> Result<()> {
    socket.send(&[&service[..], &to_bytes(terms)].concat(), to)
}

/// Returns the sender and its terms, if a message comes in time and is a greeting.
fn hear(socket: &RdsSocket, service: Service) -> io::Result<Option<(SocketAddr, Vec<u64>)>> {
    use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
    let mut buffer = [0; LONGEST_GREETING];
    let (length, sender) = match socket.receive_any(&mut buffer) {
        Err(error) if matches!(error.kind(), Interrupted | TimedOut | WouldBlock) => {
            return Ok(None)
        }
        received => received?,
    };
    Ok(buffer[..length]
        .strip_prefix(&service)
        .map(|terms| (sender, to_words(terms))))
}

impl Arguments {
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
        terms: &[u64],
    ) -> Result<Session> {
        let (local, server) = self.ends(default_port)?;
        let socket = endpoint::bind(local, tos, self.timeout)?;
        socket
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
        socket.set_patience(pause)?;
        for _ in 0..self.timeout.div_duration_f64(pause).ceil() as u64 {
            greet(&socket, server, service, &[&[tos.into()], terms].concat())?;
            if let Some((remote, terms)) =
                hear(&socket, service)?.filter(|it| it.0.ip() == server.ip())
            {
                socket.set_patience(self.timeout)?;
                return Ok(Session {
                    socket,
                    remote,
                    terms,
                });
            }
        }
        bail!("RDS works, but no server answers at {server}; run this command there with --server")
    }

    /// Runs `serve` for each client. It must [`greet`] the client once it is ready.
    pub fn listen(
        &self,
        service: Service,
        default_port: u16,
        serve: fn(Session) -> Result<()>,
    ) -> Result<()> {
        let local = endpoint::local(self.local.as_deref(), None)?;
        let mut own = local;
        own.set_port(self.port.unwrap_or(default_port));
        let listener = endpoint::bind(own, 0, self.timeout)?;
        eprintln!("serving at {own}");
        let mut clients: Vec<(SocketAddr, thread::JoinHandle<()>)> = Vec::new();
        loop {
            let Some((remote, terms)) = hear(&listener, service)? else {
                continue;
            };
            clients.retain(|(_, thread)| !thread.is_finished());
            let is_repeat = clients.iter().any(|&(client, _)| client == remote);
            let Some((&tos, terms)) = terms.split_first().filter(|_| !is_repeat) else {
                continue;
            };
            if clients.len() == MOST_CLIENTS {
                eprintln!("{remote}: turned away, at the limit of {MOST_CLIENTS} clients");
                continue;
            }
            let socket = endpoint::bind(local, tos as u8, self.timeout)?;
            let session = Session {
                socket,
                remote,
                terms: terms.into(),
            };
            if self.once {
                return serve(session).map_err(explain);
            }
            let report = move |error| eprintln!("{remote}: {:#}", explain(error));
            clients.push((
                remote,
                thread::spawn(move || serve(session).unwrap_or_else(report)),
            ));
        }
    }
}
