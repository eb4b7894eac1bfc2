// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! When to acknowledge.
//!
//! Every frame carries an acknowledgement. A frame of its own costs as much as a message, so one
//! is sent only when the peer has asked and no other frame is about to go.

use super::header::{Header, FLAG_ACK_REQUIRED, FLAG_RETRANSMITTED};

/// Under half of the smallest send buffer, so one such message cannot fill what was half empty.
const SMALL_MESSAGE: u32 = 1024;

/// How much the peer needs an acknowledgement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// It has not asked.
    #[default]
    None,
    /// It asks every few messages, whatever the state of its buffers.
    Routine,
    /// It may be waiting for room in a send buffer, or for an operation's notification.
    Urgent,
}

/// Reads the peer's need from the messages that arrive.
#[derive(Clone, Debug, Default)]
pub struct Requests {
    last_asked: bool,
    need: Need,
}

impl Requests {
    /// Notes a message that has arrived whole.
    #[inline]
    pub fn note(&mut self, header: &Header) {
        let asks = header.has(FLAG_ACK_REQUIRED);
        if asks {
            // A sender asks with every message once its buffer is half full.
            let pressed = self.last_asked
                || header.length.get() > SMALL_MESSAGE
                || header.has(FLAG_RETRANSMITTED)
                || header.tells_of_rdma();
            self.need = self
                .need
                .max(if pressed { Need::Urgent } else { Need::Routine });
        }
        self.last_asked = asks;
    }

    /// The greatest need since the last call.
    #[inline]
    pub fn take(&mut self) -> Need {
        core::mem::take(&mut self.need)
    }
}

/// Whether to send an ack-only frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Nothing is owed.
    No,
    /// Ask again when the last one has completed. A stream is thus acknowledged in batches.
    AfterCompletion,
    /// Ask again after a moment, in which a reply will probably take it along.
    AfterPause,
    /// Send one.
    Now,
}

/// What one connection owes its peer.
///
/// It starts from 0 with each connection: an old number would make a rebooted peer free
/// messages that never arrived.
#[derive(Clone, Debug, Default)]
pub struct Acknowledger {
    delivered: u64,
    owed: Need,
    /// Whether a message has gone out since the last one came in.
    replied: bool,
    /// Whether that was so when the last one came in.
    expects_reply: bool,
}

impl Acknowledger {
    /// Notes that all messages up to `sequence` were delivered.
    #[inline]
    pub fn delivered(&mut self, sequence: u64, need: Need) {
        if sequence != self.delivered {
            self.expects_reply = core::mem::take(&mut self.replied);
        }
        self.delivered = sequence;
        self.owed = self.owed.max(need);
    }

    /// Whether the peer has asked for what no frame has yet told it.
    #[inline]
    pub fn is_owed(&self) -> bool {
        self.owed != Need::None
    }

    /// Decides, given whether an ack-only frame is still on its way. It never pauses twice in a
    /// row.
    #[inline]
    pub fn decide(&mut self, in_flight: bool) -> Decision {
        match self.owed {
            Need::None => Decision::No,
            _ if in_flight => Decision::AfterCompletion,
            Need::Routine if self.expects_reply => {
                self.owed = Need::Urgent;
                Decision::AfterPause
            }
            Need::Routine | Need::Urgent => Decision::Now,
        }
    }

    /// Returns the acknowledgement for an ack-only frame.
    #[inline]
    pub fn take(&mut self) -> u64 {
        self.owed = Need::None;
        self.delivered
    }

    /// Returns the acknowledgement for a frame of a message.
    #[inline]
    pub fn take_for_message(&mut self) -> u64 {
        self.replied = true;
        self.take()
    }
}
