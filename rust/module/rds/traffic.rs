// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What one connection has carried.

// C never sees these, and each use of the kernel's atomics would be a call.
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use proto::rds::header::Header;
use rds::Outgoing;

/// A count that has one writer at a time.
#[derive(Default)]
pub(super) struct Count(AtomicU64);

impl Count {
    #[inline]
    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }
}

/// Each message counts once, with the bytes of its payload.
#[derive(Default)]
pub(super) struct Traffic {
    pub(super) tx_messages: Count,
    pub(super) tx_bytes: Count,
    pub(super) rdma_write_bytes: Count,
    pub(super) rdma_read_bytes: Count,
    pub(super) resends: Count,
    /// `rds.ko` also marks messages as resent that were still waiting for room.
    highest_sent: AtomicU64,
    pub(super) rx_messages: Count,
    pub(super) rx_bytes: Count,
    has_peer_used_rdma: AtomicBool,
}

impl Traffic {
    /// Counts a message that has just been passed on in full. Context: that of transmitting.
    #[inline]
    pub(super) fn sent(&self, message: &Outgoing<'_>) {
        if message.is_congestion_map() {
            return;
        }
        let header = Header::from_bytes(message.header());
        if header.sequence.get() <= self.highest_sent.load(Relaxed) {
            return self.resends.add(1);
        }
        self.highest_sent.store(header.sequence.get(), Relaxed);
        self.tx_messages.add(1);
        self.tx_bytes.add(header.length.get().into());
        match message.rdma_info() {
            Some(op) if op.is_write => self.rdma_write_bytes.add(op.bytes.into()),
            Some(op) => self.rdma_read_bytes.add(op.bytes.into()),
            None => {}
        }
    }

    /// Counts a message that is no duplicate. Context: that of delivering.
    #[inline]
    pub(super) fn received(&self, header: &Header) {
        self.rx_messages.add(1);
        self.rx_bytes.add(header.length.get().into());
        if header.involves_rdma() {
            self.has_peer_used_rdma.store(true, Relaxed);
        }
    }

    /// Whether the peer has ever done an RDMA operation, or sent a cookie.
    pub(super) fn has_peer_used_rdma(&self) -> bool {
        self.has_peer_used_rdma.load(Relaxed)
    }
}
