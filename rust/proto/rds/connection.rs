// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the state machines need of `rds.ko`.

use super::connect::Ends;
use super::counters::Counter;
use super::framing::CONGESTION_MAP_SIZE;
use super::header::{Header, FLAG_ACK_REQUIRED, FLAG_RETRANSMITTED, HEADER_SIZE};
use super::note::Note;
use core::ops::DerefMut;

/// The source port of [`Connection::ping`], which no socket can have.
pub const PROBE_PORT: u16 = 1;

/// Where a connection is in its cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Idle, or waiting to try again.
    Down,
    /// Either side has started to connect.
    Connecting,
    /// Carrying messages.
    Up,
    /// On its way down.
    Closing,
}

/// A `struct rds_connection`, with the two words that sending and receiving share without a lock.
pub trait Connection {
    /// Its addresses.
    fn ends(&self) -> Ends;
    /// Its type of service.
    fn tos(&self) -> u8;
    /// Its state at this moment.
    fn state(&self) -> State;
    /// Goes from down to connecting for a peer's request, or else returns false.
    fn begin_accepting(&self) -> bool;
    /// Whether messages wait to be transmitted.
    fn has_unsent(&self) -> bool;
    /// Queues a ping from [`PROBE_PORT`], to which the only answer is an acknowledgement.
    fn ping(&self);
    /// Frees the sent messages up to `sequence`.
    fn drop_acked(&self, sequence: u64);
    /// Transmits what is queued. Returns false if something was left, for want of room or because
    /// another CPU is transmitting.
    fn send_xmit(&self) -> bool;
    /// Has a worker do what [`super::supply::Supply::order`] says, and call [`Self::send_xmit`].
    fn queue_xmit(&self);
    /// Adds to a counter.
    fn add(&self, counter: Counter, amount: usize);
    /// The note at `index` of those that tell the peer of this host's ports.
    fn note(&self, index: u8) -> Option<Note>;

    /// Whether a message waits for room, with all before it posted.
    fn is_stalled(&self) -> bool;
    /// Only the holder of the sender's lock sets it. A shutdown clears it.
    fn set_stalled(&self, is_stalled: bool);
    /// The last message that this QP has sent in full, and so the most that can be acknowledged.
    fn last_sent(&self) -> u64;
    /// Sets that, with release ordering. A shutdown clears it.
    fn set_last_sent(&self, sequence: u64);

    /// Adds one to a counter.
    #[inline]
    fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }
}

/// The RDMA read or write that goes ahead of a message.
#[derive(Clone, Copy, Debug)]
pub struct RdmaOp {
    /// The peer's key.
    pub rkey: u32,
    /// The length.
    pub bytes: u32,
    /// Whether it is a write.
    pub is_write: bool,
    /// Whether the message must wait for a read to finish.
    pub is_fenced: bool,
    /// Whether the socket waits for a notification, which the message's acknowledgement gives it.
    pub notifies: bool,
}

/// A position in the `struct rds_message` that is being transmitted.
pub trait Message {
    /// A piece of the payload.
    type Span;

    /// The header as `rds.ko` made it, without an acknowledgement, a checksum or most flags.
    fn header(&self) -> [u8; HEADER_SIZE];
    /// Whether `rds.ko` wants it acknowledged at once.
    fn wants_ack(&self) -> bool;
    /// Whether it was sent before a reconnect.
    fn is_retransmission(&self) -> bool;
    /// Whether it is the local congestion map.
    fn is_congestion_map(&self) -> bool;
    /// The RDMA cookie that the sender attached for the receiver.
    fn rdma_cookie(&self) -> Option<u64>;
    /// The read or write that went before it.
    fn rdma_op(&self) -> Option<RdmaOp>;
    /// Whether nothing of it has been passed over.
    fn is_fresh(&self) -> bool;
    /// The payload bytes that are left.
    fn remaining(&self) -> usize;
    /// How many whole pages of [`super::FRAGMENT_SIZE`] those start with.
    fn whole_pages(&self) -> usize;
    /// Passes over the header, unless that has been done, and up to `most` of those.
    fn take_pages(&mut self, most: usize) -> impl ExactSizeIterator<Item = Self::Span>;
    /// Passes over the header, unless that has been done, and up to `most` bytes of payload.
    /// Returns those and their length.
    fn take(&mut self, most: usize) -> Option<(Self::Span, usize)>;

    /// Whether the header and all of the payload have been passed over.
    #[inline]
    fn is_done(&self) -> bool {
        !self.is_fresh() && self.remaining() == 0
    }

    /// The header of each of its records, but for the acknowledgement and the credits.
    #[inline]
    fn wire_header(&self) -> Header {
        let mut header = Header::from_bytes(self.header());
        let rdma = self.rdma_op();
        let is_probe = header.source_port.get() == PROBE_PORT;
        if self.wants_ack() || is_probe || rdma.is_some_and(|rdma| rdma.notifies) {
            header.flags |= FLAG_ACK_REQUIRED;
        }
        if is_probe {
            // Before Linux 7.3, rds.ko would take it for TCP's handshake, and warn. This it drops.
            header.destination_port.set(PROBE_PORT);
        }
        if self.is_retransmission() {
            header.flags |= FLAG_RETRANSMITTED;
        }
        // rds.ko lets no message have both.
        if let Some(cookie) = self.rdma_cookie() {
            header.set_rdma_destination(cookie);
        } else if let Some(rdma) = rdma {
            header.set_rdma_operation(rdma.rkey, rdma.bytes, rdma.is_write);
        }
        header
    }
}

/// Who numbers the messages that arrive on a QP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Source {
    /// Another host, which has sent no greeting.
    #[default]
    Unknown,
    /// This host.
    Local,
    /// Another host, with the generation from its greeting.
    Generation(u64),
}

/// Where received messages go.
pub trait Delivery {
    /// A `struct rds_incoming` that is being filled.
    type Incoming;
    /// What lets it keep bytes in their receive buffer.
    type Lender;
    /// Room for a congestion map that comes in pieces.
    type Map: DerefMut<Target = [u8; CONGESTION_MAP_SIZE]>;

    /// Called once for each QP, before anything is delivered from it.
    fn identify(&self, source: Source);
    /// Starts a message of `length` bytes, unless there is no memory for it yet.
    fn begin(&self, header: &Header, length: usize) -> Option<Self::Incoming>;
    /// Adds to it. Returns false if there is no memory, and the same bytes must come again.
    fn append(&self, message: &mut Self::Incoming, bytes: &[u8], lender: &mut Self::Lender)
        -> bool;
    /// Gives it to its socket.
    fn deliver(&self, message: Self::Incoming, header: &Header);
    /// Reports a message that is dropped for its length.
    fn report_oversized(&self, header: &Header);
    /// Passes a note on to the connection's failover and to its sender.
    fn hear(&self, note: Note);
    /// Makes such room, unless there is no memory for it yet.
    fn new_map(&self) -> Option<Self::Map>;
    /// Replaces the peer's congestion map.
    fn set_congestion(&self, map: &[u8; CONGESTION_MAP_SIZE]);
}
