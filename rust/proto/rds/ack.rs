// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the peer is owed in acknowledgements.

/// The acknowledging state of one connection.
///
/// It starts from 0 with each connection: an old number would make a rebooted peer free
/// messages that never arrived.
#[derive(Clone, Debug, Default)]
pub struct Acknowledger {
    delivered: u64,
    owed: bool,
}

impl Acknowledger {
    /// Notes that all messages up to `sequence` were delivered, and whether one asked for an ack.
    #[inline]
    pub fn delivered(&mut self, sequence: u64, ack_required: bool) {
        self.delivered = sequence;
        self.owed |= ack_required;
    }

    /// Whether a frame must go out even if there is no message to send.
    #[inline]
    pub fn is_owed(&self) -> bool {
        self.owed
    }

    /// Returns the acknowledgement for a frame that is about to be sent.
    #[inline]
    pub fn take(&mut self) -> u64 {
        self.owed = false;
        self.delivered
    }
}
