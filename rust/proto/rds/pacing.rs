// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Which sends raise a completion here, and which an interrupt at the peer.

use super::queue::SendFlags;

/// Signals as few sends as keeps a ring moving.
#[derive(Clone, Debug)]
pub struct Pacer {
    interval: usize,
    unsignaled: usize,
}

impl Pacer {
    /// Signals one send in `interval`, or more where a ring of `ring_size` needs it.
    pub fn new(interval: usize, ring_size: usize) -> Self {
        Self {
            // Half of the ring can drain while the other half fills.
            interval: interval.min(ring_size / 2).max(1),
            unsignaled: 0,
        }
    }

    /// The flags of an ack-only frame, whose completion allows the next one.
    #[inline]
    pub fn ack(&mut self) -> SendFlags {
        self.unsignaled = 0;
        SendFlags {
            signaled: true,
            solicited: true,
            ..SendFlags::default()
        }
    }

    /// How many frames may go, of which only the last is signaled.
    #[inline]
    pub fn room(&self) -> usize {
        self.interval.saturating_sub(self.unsignaled).max(1)
    }

    /// Notes so many frames without flags, fewer than [`Self::room`].
    #[inline]
    pub fn pass(&mut self, frames: usize) {
        self.unsignaled = self.unsignaled.saturating_add(frames);
    }

    /// Has the next frame signaled, unless there is [`Self::room`] for so many `frames` after it.
    #[inline]
    pub fn keep_room(&mut self, frames: usize) {
        if self.room() <= frames {
            self.unsignaled = self.interval;
        }
    }

    /// The flags of a frame of a message.
    #[inline]
    pub fn next(&mut self, ends_message: bool) -> SendFlags {
        self.unsignaled = self.unsignaled.saturating_add(1);
        let signaled = self.unsignaled >= self.interval;
        if signaled {
            self.unsignaled = 0;
        }
        SendFlags {
            signaled,
            // Within a long message too, or it could use up a sleeping peer's receive buffers.
            solicited: ends_message || signaled,
            ..SendFlags::default()
        }
    }
}
