// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The messages that open a session. Each starts with eight bytes that say what it is.

use crate::table;
use anyhow::Result;
use rds_traffic::{
    peer::{to_bytes, to_words, Peer},
    socket::RdsSocket,
};
use std::{io, net::SocketAddr};

const LONGEST_MESSAGE: usize = 256;
const ACKNOWLEDGMENT: [u8; 8] = *b"heard it";
/// The reason follows, as text.
const REFUSAL: [u8; 8] = *b"refused:";

/// Opens a hello. It names a service and the version of its protocol.
pub type Service = [u8; 8];

pub enum Message {
    Hello(Vec<u64>),
    Acknowledgment,
    Refusal(String),
}

/// The first parameter of a client's hello. A server of version 0.1.0 reads only its lowest byte.
#[derive(Clone, Copy)]
pub struct Caller {
    pub tos: u8,
    /// The same for all tasks of a client. It is 0 from version 0.1.0, which counts any answer but
    /// a hello as a failed attempt.
    pub pid: u32,
}

impl Caller {
    pub fn to_word(self) -> u64 {
        (u64::from(self.pid) << 32) | u64::from(self.tos)
    }

    pub fn from_word(word: u64) -> Self {
        Self {
            tos: word as u8,
            pid: (word >> 32) as u32,
        }
    }
}

pub fn send_hello(peer: &Peer, service: Service, parameters: &[u64]) -> Result<()> {
    peer.send(&[&service[..], &to_bytes(parameters)].concat())
}

/// A client whose port is congested must not hold up the listener.
fn send_without_waiting(peer: &Peer, message: &[u8]) -> io::Result<()> {
    (peer.socket).send_with(message, None, peer.remote, libc::MSG_DONTWAIT)
}

pub fn acknowledge(peer: &Peer) -> io::Result<()> {
    send_without_waiting(peer, &ACKNOWLEDGMENT)
}

pub fn refuse(peer: &Peer, reason: &str) -> io::Result<()> {
    send_without_waiting(peer, &[&REFUSAL, reason.as_bytes()].concat())
}

/// Returns the next message and its sender, if it comes in time and belongs to `service`.
pub fn receive(socket: &RdsSocket, service: Service) -> io::Result<Option<(SocketAddr, Message)>> {
    use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
    let mut buffer = [0; LONGEST_MESSAGE];
    let (length, sender) = match socket.receive_any(&mut buffer) {
        Err(error) if matches!(error.kind(), Interrupted | TimedOut | WouldBlock) => {
            return Ok(None)
        }
        received => received?,
    };
    let message = match buffer[..length].split_first_chunk() {
        Some((&ACKNOWLEDGMENT, _)) => Message::Acknowledgment,
        Some((&REFUSAL, text)) => Message::Refusal(table::harmless(&String::from_utf8_lossy(text))),
        Some((&kind, parameters)) if kind == service => Message::Hello(to_words(parameters)),
        _ => return Ok(None),
    };
    Ok(Some((sender, message)))
}
