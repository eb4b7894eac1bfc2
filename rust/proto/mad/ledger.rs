// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The bounds on a file's four queues, and the order in which they are read.
//!
//! A send keeps its place in the send queue until its reply or its timeout has been read. Those
//! therefore always have room, and it is the sender that is held back.

use super::{counters::Counters, head::MAD_SIZE, Qp};

const MIB: usize = 1 << 20;
/// Our own record of a message, as the slab allocator rounds it.
const RECORD_BYTES: usize = 128;
/// The MAD core's buffer for a send, our record of it and an address handle.
const SEND_BYTES: usize = 1024 + 2 * RECORD_BYTES;

/// One of a file's queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// Sends in progress, and their unread replies and timeouts.
    Send(Qp),
    /// Unread messages that the file did not ask for.
    Receive(Qp),
}

impl Queue {
    /// In the order of `struct rust_ib_mad_queues`.
    pub const ALL: [Self; 4] = [
        Self::Send(Qp::Smi),
        Self::Receive(Qp::Smi),
        Self::Send(Qp::Gsi),
        Self::Receive(Qp::Gsi),
    ];

    /// The name that users see.
    pub fn name(self) -> &'static str {
        match self {
            Self::Send(Qp::Smi) => "qp0_send",
            Self::Receive(Qp::Smi) => "qp0_receive",
            Self::Send(Qp::Gsi) => "qp1_send",
            Self::Receive(Qp::Gsi) => "qp1_receive",
        }
    }

    /// Room for a trap from each of 5,000 nodes, and for ten queries from each with the answers.
    pub fn default_bytes(self) -> usize {
        match self {
            Self::Send(Qp::Smi) => const { 16 * MIB },
            Self::Receive(Qp::Smi) => const { 4 * MIB },
            Self::Send(Qp::Gsi) => const { 64 * MIB },
            Self::Receive(Qp::Gsi) => const { 32 * MIB },
        }
    }
}

/// One message's place in a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charge {
    /// The queue.
    pub queue: Queue,
    /// The kernel memory that the message holds.
    pub bytes: u32,
}

impl Charge {
    #[inline]
    fn new(queue: Queue, bytes: usize) -> Self {
        let bytes = bytes.try_into().unwrap_or(u32::MAX);
        Self { queue, bytes }
    }

    /// For a send of `length` bytes.
    #[inline]
    pub fn send(qp: Qp, length: usize) -> Self {
        // A further segment takes 256 bytes, of which at least 192 are payload.
        let further = length.saturating_sub(MAD_SIZE).div_ceil(192);
        let bytes = further.saturating_mul(MAD_SIZE).saturating_add(SEND_BYTES);
        Self::new(Queue::Send(qp), bytes)
    }

    /// For a received message. The MAD core's buffer for a segment is twice its size.
    #[inline]
    pub fn received(queue: Queue, segments: usize, segment_size: usize) -> Self {
        let buffers = segments.saturating_mul(segment_size).saturating_mul(2);
        Self::new(queue, buffers.saturating_add(RECORD_BYTES))
    }
}

/// How full a queue is, and may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level {
    /// The messages in it.
    pub messages: usize,
    /// Their bytes.
    pub bytes: usize,
    max_messages: usize,
    max_bytes: usize,
    peak: usize,
}

impl Level {
    /// A queue takes a message of any size until it is full, so none is too large to be sent.
    #[inline]
    fn is_full(&self) -> bool {
        self.messages >= self.max_messages || self.bytes >= self.max_bytes
    }
}

/// The levels of a file's queues.
#[derive(Clone, Debug)]
pub struct Ledger {
    levels: [Level; 4],
    bytes: usize,
    peak_bytes: usize,
}

impl Default for Ledger {
    fn default() -> Self {
        let empty = |queue: Queue| Level {
            messages: 0,
            bytes: 0,
            max_messages: usize::MAX,
            max_bytes: queue.default_bytes(),
            peak: 0,
        };
        Self {
            levels: Queue::ALL.map(empty),
            bytes: 0,
            peak_bytes: 0,
        }
    }
}

impl Ledger {
    /// Sets the sizes of [`Queue::ALL`] in messages, where 0 is the default.
    pub fn resize(&mut self, sizes: [u32; 4]) {
        for (queue, size) in Queue::ALL.into_iter().zip(sizes) {
            let size = size as usize;
            let one = match queue {
                Queue::Send(qp) => Charge::send(qp, MAD_SIZE),
                Queue::Receive(_) => Charge::received(queue, 1, MAD_SIZE),
            };
            let level = self.level_mut(queue);
            level.max_messages = if size == 0 { usize::MAX } else { size };
            // A bound in bytes stays, for messages of many segments.
            level.max_bytes = size
                .saturating_mul(one.bytes as usize)
                .max(queue.default_bytes());
        }
    }

    /// How full `queue` is.
    #[inline]
    pub fn level(&self, queue: Queue) -> &Level {
        match queue {
            Queue::Send(Qp::Smi) => &self.levels[0],
            Queue::Receive(Qp::Smi) => &self.levels[1],
            Queue::Send(Qp::Gsi) => &self.levels[2],
            Queue::Receive(Qp::Gsi) => &self.levels[3],
        }
    }

    #[inline]
    fn level_mut(&mut self, queue: Queue) -> &mut Level {
        match queue {
            Queue::Send(Qp::Smi) => &mut self.levels[0],
            Queue::Receive(Qp::Smi) => &mut self.levels[1],
            Queue::Send(Qp::Gsi) => &mut self.levels[2],
            Queue::Receive(Qp::Gsi) => &mut self.levels[3],
        }
    }

    /// Whether `queue` takes no more.
    #[inline]
    pub fn is_full(&self, queue: Queue) -> bool {
        self.level(queue).is_full()
    }

    /// Enters a message that has found room, or that already had a place.
    #[inline]
    pub fn enter(&mut self, charge: Charge) {
        let level = self.level_mut(charge.queue);
        level.messages = level.messages.wrapping_add(1);
        level.bytes = level.bytes.wrapping_add(charge.bytes as usize);
        level.peak = level.peak.max(level.messages);
        self.bytes = self.bytes.wrapping_add(charge.bytes as usize);
        self.peak_bytes = self.peak_bytes.max(self.bytes);
    }

    /// Takes out a message that was entered. Returns whether that made room for a held-back send.
    #[inline]
    pub fn leave(&mut self, charge: Charge) -> bool {
        self.bytes = self.bytes.wrapping_sub(charge.bytes as usize);
        let level = self.level_mut(charge.queue);
        let was_full = level.is_full();
        level.messages = level.messages.wrapping_sub(1);
        level.bytes = level.bytes.wrapping_sub(charge.bytes as usize);
        was_full && !level.is_full() && matches!(charge.queue, Queue::Send(_))
    }

    /// `totals`, with the high-water marks filled in.
    pub fn with_peaks(&self, totals: Counters) -> Counters {
        let [peak_qp0_send, peak_qp0_receive, peak_qp1_send, peak_qp1_receive] =
            self.levels.map(|level| level.peak as u64);
        Counters {
            peak_qp0_send,
            peak_qp0_receive,
            peak_qp1_send,
            peak_qp1_receive,
            peak_bytes: self.peak_bytes as u64,
            ..totals
        }
    }
}

/// Takes the two receive queues in turn, so that a flood in one does not starve the other.
#[derive(Clone, Copy, Debug, Default)]
pub struct Turns {
    subnet_went_last: bool,
}

impl Turns {
    /// The next message, from a `pop` that gives the oldest of a queue.
    #[inline]
    pub fn next<T>(&mut self, mut pop: impl FnMut(Qp) -> Option<T>) -> Option<T> {
        let order = match self.subnet_went_last {
            true => [Qp::Gsi, Qp::Smi],
            false => [Qp::Smi, Qp::Gsi],
        };
        order.into_iter().find_map(|qp| {
            let message = pop(qp)?;
            self.subnet_went_last = qp == Qp::Smi;
            Some(message)
        })
    }
}
