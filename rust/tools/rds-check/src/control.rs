// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The control messages and options of RDS sockets. Their structs are all arrays of 64-bit words.

use crate::socket::{RdsSocket, SOL_RDS};
use anyhow::{ensure, Result};
use libc::{c_int, cmsghdr};
use socket2::{MsgHdr, MsgHdrMut, SockAddr};
use std::{
    io::{self, IoSlice},
    mem::MaybeUninit,
    net::SocketAddr,
};

pub const WRITE: u64 = 0x01;
pub const FENCE: u64 = 0x02;
pub const INVALIDATE: u64 = 0x04;
pub const USE_ONCE: u64 = 0x08;
pub const NOTIFY: u64 = 0x20;
pub const SILENT: u64 = 0x40;

pub const SUCCESS: i32 = 0;
pub const REMOTE_ERROR: i32 = 1;
pub const OTHER_ERROR: i32 = 4;

pub mod option {
    pub const GET_MR: i32 = 2;
    pub const FREE_MR: i32 = 3;
    pub const RECVERR: i32 = 5;
    pub const CONG_MONITOR: i32 = 6;
    pub const GET_MR_FOR_DEST: i32 = 7;
    pub const RXPATH_LATENCY: i32 = 10;
}

pub mod kind {
    pub const RDMA_ARGS: i32 = 1;
    pub const RDMA_DEST: i32 = 2;
    pub const RDMA_MAP: i32 = 3;
    pub const RDMA_STATUS: i32 = 4;
    pub const CONG_UPDATE: i32 = 5;
    pub const FADD: i32 = 6;
    pub const CSWP: i32 = 7;
    pub const MASKED_FADD: i32 = 8;
    pub const MASKED_CSWP: i32 = 9;
    pub const RXPATH_LATENCY: i32 = 11;
}

pub fn to_bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

pub fn to_words(bytes: &[u8]) -> Vec<u64> {
    let word = |chunk: &[u8]| u64::from_ne_bytes(chunk.try_into().expect("an exact chunk"));
    bytes.chunks_exact(size_of::<u64>()).map(word).collect()
}

/// One control message.
pub struct Control {
    pub kind: c_int,
    pub words: Vec<u64>,
}

impl Control {
    /// Registers `vector`, and sends its cookie along.
    pub fn map(vector: [u64; 2], flags: u64) -> Self {
        let words = vec![vector[0], vector[1], 0, flags];
        Self {
            kind: kind::RDMA_MAP,
            words,
        }
    }

    /// An operation between `local`, which must outlive the send, and `offset` in a registration.
    pub fn rdma(cookie: u64, offset: u64, local: &[[u64; 2]], flags: u64, token: u64) -> Self {
        let length = local.iter().map(|vector| vector[1]).sum();
        let (vectors, count) = (local.as_ptr() as u64, local.len() as u64);
        let words = vec![cookie, offset, length, vectors, count, flags, token];
        Self {
            kind: kind::RDMA_ARGS,
            words,
        }
    }

    fn encode(&self) -> Vec<u8> {
        let length = size_of::<cmsghdr>() + size_of_val(&self.words[..]);
        let header = [length as u64, SOL_RDS as u64 | ((self.kind as u64) << 32)];
        [to_bytes(&header), to_bytes(&self.words)].concat()
    }

    fn decode_all(bytes: &[u8]) -> Vec<Self> {
        let (words, mut all, mut at) = (to_words(bytes), Vec::new(), 0);
        while let Some(&[length, kinds]) = words[at..].first_chunk() {
            let end = at + (length as usize).div_ceil(size_of::<u64>());
            let (kind, words) = ((kinds >> 32) as c_int, words[at + 2..end].to_vec());
            all.push(Self { kind, words });
            at = end;
        }
        all
    }
}

/// What one `recvmsg` gave. Notices come without a message.
pub struct Received {
    pub message: Option<Vec<u8>>,
    pub controls: Vec<Control>,
}

impl Received {
    pub fn control(&self, kind: c_int) -> Option<&[u64]> {
        Some(
            &self
                .controls
                .iter()
                .find(|control| control.kind == kind)?
                .words,
        )
    }
}

impl RdsSocket {
    pub fn send_with(
        &self,
        message: &[u8],
        control: Option<&Control>,
        to: SocketAddr,
        flags: c_int,
    ) -> io::Result<()> {
        let (to, pieces) = (SockAddr::from(to), [IoSlice::new(message)]);
        let control = control.map(Control::encode).unwrap_or_default();
        let header = MsgHdr::new()
            .with_addr(&to)
            .with_buffers(&pieces)
            .with_control(&control);
        self.raw().sendmsg(&header, flags).map(drop)
    }

    pub fn receive_with(&self, longest: usize) -> Result<Received> {
        let (mut message, mut control) = (vec![0; longest], vec![0; 4096]);
        let as_uninit = |bytes: &mut [u8]| std::ptr::from_mut(bytes) as *mut [MaybeUninit<u8>];
        // SAFETY: The kernel writes only initialised bytes.
        let (message_room, control_room) =
            unsafe { (&mut *as_uninit(&mut message), &mut *as_uninit(&mut control)) };
        let mut pieces = [socket2::MaybeUninitSlice::new(message_room)];
        let mut header = MsgHdrMut::new()
            .with_buffers(&mut pieces)
            .with_control(control_room);
        let length = self.raw().recvmsg(&mut header, 0)?;
        ensure!(
            !header.flags().is_truncated(),
            "a message is longer than {longest} bytes"
        );
        let control_length = header.control_len();
        let controls = Control::decode_all(&control[..control_length]);
        let is_notice =
            |control: &Control| [kind::RDMA_STATUS, kind::CONG_UPDATE].contains(&control.kind);
        message.truncate(length);
        Ok(Received {
            message: (!controls.iter().any(is_notice)).then_some(message),
            controls,
        })
    }

    /// Registers memory with one of the two options, and returns its cookie.
    pub fn register(&self, option: c_int, vector: [u64; 2], flags: u64) -> io::Result<u64> {
        let mut cookie = 0u64;
        // The core ignores the destination.
        let destination = if option == option::GET_MR_FOR_DEST {
            &[0; 16][..]
        } else {
            &[]
        };
        let words = [destination, &vector, &[&raw mut cookie as u64, flags]].concat();
        self.set_option(SOL_RDS, option, &to_bytes(&words))?;
        Ok(cookie)
    }

    /// Frees a registration. Cookie 0 instead revokes all that were freed.
    pub fn free(&self, cookie: u64, flags: u64) -> io::Result<()> {
        self.set_option(SOL_RDS, option::FREE_MR, &to_bytes(&[cookie, flags]))
    }
}
