// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the two ways to a port have in common.

use crate::{smp::Class, Batch};
use std::{io, path::PathBuf};

/// Which MADs a program sends, and which requests it serves.
#[derive(Clone, Copy, Debug)]
pub struct Agent<'a> {
    pub class: Class,
    pub class_version: u8,
    /// Each has one owner on a port. Replies arrive without any.
    pub methods: &'a [u8],
    /// Whether the kernel segments and reassembles long messages.
    pub rmpp: bool,
}

impl Agent<'_> {
    pub(crate) fn method_mask(&self) -> u128 {
        let bit = |method: u8| 1u128.checked_shl(method.into()).unwrap_or(0);
        self.methods.iter().fold(0, |mask, &it| mask | bit(it))
    }
}

/// In messages. 0 is the device's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueSizes {
    pub qp0_send: u32,
    pub qp0_receive: u32,
    pub qp1_send: u32,
    pub qp1_receive: u32,
}

/// So that a flood of requests does not keep the caller from answering any.
pub(crate) const RECEIVE_RECORDS: usize = 128;

pub(crate) trait Channel {
    fn register(&mut self, agent: &Agent) -> io::Result<u32>;
    /// Sends one or more of `count` records from `offset` on, and returns how many.
    fn send(&mut self, batch: &mut Batch, offset: usize, count: usize) -> io::Result<usize>;
    fn receive(&mut self, batch: &mut Batch, wait_ms: i32) -> io::Result<()>;
    fn set_queues(&mut self, sizes: QueueSizes) -> io::Result<()>;
}

/// A channel, and the port that it leads to.
pub(crate) struct Opened {
    pub channel: Box<dyn Channel>,
    pub device: String,
    pub number: u8,
    pub guid: u64,
    pub issm: PathBuf,
}
