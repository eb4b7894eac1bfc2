// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! How the clients of `stress` and `selftest` find their servers.
//!
//! A client sends a hello to the server's port. The server answers from a new socket, which is
//! that client's alone: closing it cancels whatever a client that has vanished left unread. It
//! acknowledges the hello at once, and later sends either its own hello or a refusal.

mod call;
mod handshake;
mod listen;

use crate::endpoint;
use anyhow::{Context, Result};
use cli::Finding;
pub use handshake::{send_hello, Service};
pub use listen::{Handler, MOST_CLIENTS};
use rds_traffic::{peer::Peer, socket::is_timeout};
use std::{net::SocketAddr, time::Duration};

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
    /// Serve one client only, with all its tasks
    #[arg(long, requires = "server", conflicts_with = "peer")]
    once: bool,
    /// This host's address [default: the one on the route to the peer, or the first of an RDMA
    /// port]
    #[arg(short = 'I', long, value_name = "ADDRESS")]
    local: Option<String>,
    /// The server's RDS port [default: 4000 for stress, 4001 for selftest]
    #[arg(short, long, value_parser = clap::value_parser!(u16).range(2..))]
    port: Option<u16>,
    /// How long to look for the server; raise it if both ends are started at once
    #[arg(long, value_name = "SECONDS", default_value = "2")]
    #[arg(value_parser = endpoint::seconds, conflicts_with = "server")]
    wait: Duration,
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
}
