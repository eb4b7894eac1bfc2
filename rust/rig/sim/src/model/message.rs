// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A `struct rds_message` with its operation, as `rust/rds` presents them to the transport.

use super::qp::Target;
use proto::rds::connection::{self, RdmaOp};
use proto::rds::header::{Header, FLAG_CONGESTION_MAP, HEADER_SIZE};
use proto::rds::{queue, CONGESTION_MAP_SIZE, MAX_MESSAGE_SIZE};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::LazyLock;

pub const PAGE_SIZE: usize = 4096;

/// The port of every receiving socket. Its bit is the first of the map's second byte.
pub const PORT: u16 = 8;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; MAX_MESSAGE_SIZE + PAGE_SIZE];
    fastrand::Rng::with_seed(0).fill(&mut bytes);
    bytes
});

static MAPS: [[u8; CONGESTION_MAP_SIZE]; 2] = {
    let mut maps = [[0; CONGESTION_MAP_SIZE]; 2];
    maps[1][PORT as usize / 8] = 1;
    maps
};

/// The bytes that go with `header`.
pub fn payload_of(header: &Header) -> &'static [u8] {
    let start = header.sequence.get() as usize + 61 * usize::from(header.source_port.get());
    &NOISE[start % PAGE_SIZE..][..header.length.get() as usize]
}

pub fn is_congested(map: &[u8]) -> bool {
    map[PORT as usize / 8] != 0
}

/// The `RDS_RDMA_` statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success,
    RemoteError,
    Dropped,
    OtherError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Write,
    Read,
    Atomic,
    /// One that the adapter lacks.
    MaskedAtomic,
}

/// An operation. Each asks for a notification.
pub struct Op {
    pub kind: Kind,
    pub pages: usize,
    /// Whether its message has no payload, and is left unsent.
    pub is_silent: bool,
    pub target: Rc<Target>,
}

impl Op {
    pub fn is_rdma(&self) -> bool {
        matches!(self.kind, Kind::Write | Kind::Read)
    }
}

pub struct Message {
    pub header: Header,
    pub payload: &'static [u8],
    pub op: Option<Op>,
    pub ack_required: Cell<bool>,
    pub is_retransmitted: Cell<bool>,
    /// `RDS_MSG_FLUSH`
    pub is_flushed: Cell<bool>,
    /// `op_mapped`: a transport has taken the operation on.
    pub was_accepted: Cell<bool>,
    /// `RDS_MSG_ON_SOCK`, without which nothing is notified.
    pub is_on_socket: Cell<bool>,
    pub notifications: RefCell<Vec<Status>>,
}

impl Message {
    pub fn new(header: Header, op: Option<Op>) -> Self {
        Self {
            payload: payload_of(&header),
            header,
            op,
            ack_required: Cell::new(false),
            is_retransmitted: Cell::new(false),
            is_flushed: Cell::new(false),
            was_accepted: Cell::new(false),
            is_on_socket: Cell::new(true),
            notifications: RefCell::default(),
        }
    }

    /// `rds_cong_update_alloc`
    pub fn congestion_map(is_congested: bool) -> Self {
        let mut header = Header::ack_only();
        header.flags = FLAG_CONGESTION_MAP;
        header.length = (CONGESTION_MAP_SIZE as u32).into();
        Self {
            payload: &MAPS[usize::from(is_congested)],
            ..Self::new(header, None)
        }
    }

    pub fn has_rdma(&self) -> bool {
        self.op.as_ref().is_some_and(Op::is_rdma)
    }

    pub fn is_silent(&self) -> bool {
        self.op.as_ref().is_some_and(|op| op.is_silent)
    }

    /// `rds_rdma_send_complete` and `rds_atomic_send_complete`, which use the notifier up.
    pub fn notify(&self, status: Status) {
        let mut notifications = self.notifications.borrow_mut();
        if self.is_on_socket.get() && notifications.is_empty() {
            notifications.push(status);
        }
    }
}

/// The message that is being transmitted, and how far that has got.
pub struct Outgoing {
    pub message: Rc<Message>,
    pub is_op_sent: bool,
    is_header_sent: bool,
    offset: usize,
}

impl Outgoing {
    pub fn new(message: Rc<Message>) -> Self {
        Self {
            message,
            is_op_sent: false,
            is_header_sent: false,
            offset: 0,
        }
    }

    pub fn finish(&mut self) {
        (self.is_header_sent, self.offset) = (true, self.message.payload.len());
    }

    pub fn position(&self) -> (bool, usize) {
        (self.is_header_sent, self.offset)
    }
}

impl connection::Message for Outgoing {
    type Span = &'static [u8];

    fn header(&self) -> [u8; HEADER_SIZE] {
        self.message.header.to_bytes()
    }

    fn wants_ack(&self) -> bool {
        self.message.ack_required.get()
    }

    fn is_retransmission(&self) -> bool {
        self.message.is_retransmitted.get()
    }

    fn is_congestion_map(&self) -> bool {
        self.message.header.has(FLAG_CONGESTION_MAP)
    }

    fn rdma_cookie(&self) -> Option<u64> {
        None
    }

    fn rdma_op(&self) -> Option<RdmaOp> {
        let op = self.message.op.as_ref().filter(|op| op.is_rdma())?;
        Some(RdmaOp {
            rkey: 1,
            bytes: (op.pages * PAGE_SIZE) as u32,
            is_write: op.kind == Kind::Write,
            is_fenced: op.kind == Kind::Read,
            notifies: true,
        })
    }

    fn is_fresh(&self) -> bool {
        !self.is_header_sent
    }

    fn remaining(&self) -> usize {
        self.message.payload.len() - self.offset
    }

    fn whole_pages(&self) -> usize {
        match self.offset % PAGE_SIZE != 0 || self.is_congestion_map() {
            true => 0,
            false => self.remaining() / PAGE_SIZE,
        }
    }

    fn take_pages(&mut self, most: usize) -> impl ExactSizeIterator<Item = Self::Span> {
        let count = most.min(self.whole_pages());
        (0..count).map(|_| self.take(PAGE_SIZE).expect("it has so many").0)
    }

    fn take(&mut self, most: usize) -> Option<(Self::Span, usize)> {
        self.is_header_sent = true;
        let length = most
            .min(self.remaining())
            .min(PAGE_SIZE - self.offset % PAGE_SIZE);
        let span = &self.message.payload[self.offset..][..length];
        self.offset += length;
        (length != 0).then_some((span, length))
    }
}

/// An operation that the transport has taken on.
pub struct Operation {
    message: Rc<Message>,
    pub status: Status,
}

impl Operation {
    pub fn accept(message: &Rc<Message>) -> Self {
        message.was_accepted.set(true);
        Self {
            message: message.clone(),
            status: Status::Dropped,
        }
    }

    pub fn op(&self) -> &Op {
        self.message.op.as_ref().expect("it was offered")
    }
}

impl queue::Operation for Operation {
    fn sequence(&self) -> u64 {
        self.message.header.sequence.get()
    }

    fn is_silent(&self) -> bool {
        self.message.is_silent()
    }

    fn has_rdma(&self) -> bool {
        self.message.has_rdma()
    }
}

/// The success of a read or a write is left for the acknowledgement of its message to report.
impl Drop for Operation {
    fn drop(&mut self) {
        let has_failed = self.status != Status::Success;
        self.message.is_flushed.set(has_failed);
        if has_failed || self.message.is_silent() || !self.message.has_rdma() {
            self.message.notify(self.status);
        }
    }
}
