// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The client's side of the handshake.
//!
//! RDS drops a message to a port that nobody has bound, and tells no one. But a connection keeps
//! order, so the answer to a ping proves that the hello before it has arrived.

use super::{
    handshake::{self, send_hello, Caller, Message, Service},
    Arguments, Session,
};
use crate::{endpoint, ping};
use anyhow::{bail, ensure, Result};
use cli::Finding;
use rds_traffic::peer::Peer;
use std::{
    net::SocketAddr,
    process,
    time::{Duration, Instant},
};

/// How long a hello that has arrived may go unanswered before the next is sent.
const RETRY: Duration = Duration::from_millis(100);

/// Returns the next message from the server's host, if one comes within `patience`.
fn answer(
    peer: &Peer,
    service: Service,
    patience: Duration,
) -> Result<Option<(SocketAddr, Message)>> {
    peer.socket.set_timeout(patience)?;
    let start = Instant::now();
    loop {
        match handshake::receive(&peer.socket, service)? {
            Some(it) if it.0.ip() == peer.remote.ip() => return Ok(Some(it)),
            _ if start.elapsed() >= patience => return Ok(None),
            _ => {}
        }
    }
}

impl Arguments {
    /// Repeats its hello until the server answers. Only time after a hello has arrived counts, so a
    /// slow connection or a host that stalls as a whole is not taken for a missing server.
    fn find_server(
        &self,
        peer: &Peer,
        local: SocketAddr,
        service: Service,
        caller: Caller,
        parameters: &[u64],
    ) -> Result<(SocketAddr, Message)> {
        let (server, hello) = (peer.remote, [&[caller.to_word()], parameters].concat());
        for _ in 0..self.wait.div_duration_f64(RETRY).ceil() as u64 {
            send_hello(peer, service, &hello)?;
            ensure!(
                ping::once(local, server, caller.tos, self.timeout)?.is_some(),
                Finding(format!(
                    "no RDS answer; try `rust-ib doctor {}`",
                    server.ip()
                ))
            );
            if let Some(answer) = answer(peer, service, RETRY)? {
                return Ok(answer);
            }
        }
        bail!(
            "RDS works, but no server answers at {server}; run this command there with --server, \
             or give it longer to start with --wait"
        )
    }

    /// Opens a session between the addresses that [`Self::ends`] has given.
    pub fn call(
        &self,
        service: Service,
        (local, server): (SocketAddr, SocketAddr),
        tos: u8,
        parameters: &[u64],
    ) -> Result<Session> {
        let mut peer = Peer {
            socket: endpoint::bind(local, tos, self.timeout)?,
            remote: server,
        };
        let pid = process::id();
        let mut heard = self.find_server(&peer, local, service, Caller { tos, pid }, parameters)?;
        if let (_, Message::Acknowledgment) = heard {
            heard = answer(&peer, service, self.timeout)?.unwrap_or(heard);
        }
        match heard {
            (remote, Message::Hello(parameters)) => {
                peer.socket.set_timeout(self.timeout)?;
                peer.remote = remote;
                Ok(Session { peer, parameters })
            }
            (_, Message::Refusal(reason)) => bail!("the server refuses: {reason}"),
            (_, Message::Acknowledgment) => bail!(Finding(format!(
                "the server at {server} answered, but did not get ready in time"
            ))),
        }
    }
}
