// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the state machines need of a queue pair.
//!
//! Each queue numbers its work requests from 0. That number is the `wr_id`, and since an RC queue
//! completes in order, a count of requests says which have completed.

use super::framing::Frame;

/// The flags of a SEND.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SendFlags {
    /// It completes, and so frees its buffer and all earlier ones.
    pub signaled: bool,
    /// It wakes a peer that, like `rds_rdma`, waits for solicited frames only.
    pub solicited: bool,
    /// It starts only when earlier reads and atomics have finished.
    pub fenced: bool,
    /// Its immediate data, unless that is 0.
    pub immediate: u32,
}

/// Where the written bytes of a frame are, beside the whole pages that are sent with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// One header comes before each page, which has a SEND of its own. The flags are the last one's.
    Header,
    /// Up to a page of records comes last.
    Trailer,
}

/// What came of [`SendQueue::open_paged`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opened {
    /// The frame is open.
    Yes,
    /// A completion must come first, and is sure to.
    Later,
    /// There is no MR that is worth waiting for.
    NoMr,
}

/// A send queue, and the buffers in which its frames are built.
///
/// It must signal enough requests of its own accord that a completion follows whenever it has run
/// out of entries or of buffers.
pub trait SendQueue {
    /// A failure of the driver or of an allocation.
    type Error;

    /// How many requests have been queued.
    fn queued(&self) -> u64;
    /// How many had completed at the last [`Self::reclaim`].
    fn completed(&self) -> u64;
    /// Takes back the buffers of requests that have completed.
    fn reclaim(&mut self);
    /// Hands the queued requests to the adapter.
    fn post(&mut self) -> Result<(), Self::Error>;
    /// Lets nothing more reach the adapter.
    fn halt(&mut self);

    /// Whether [`Self::open`] would succeed without new memory, for any size.
    fn can_open(&self) -> bool;
    /// Starts a frame with room for `least` to `most` bytes, unless a completion must come first.
    fn open(&mut self, least: usize, most: usize) -> Result<bool, Self::Error>;
    /// Starts a frame of up to `pages` whole pages, which one SGE reaches through an MR.
    fn open_paged(&mut self, layout: Layout, pages: usize) -> Result<Opened, Self::Error>;
    /// How many more pages the open frame can take, if it is of that kind.
    fn page_room(&self) -> Option<usize>;
    /// Whether it shares its MR with closed frames, and so must be closed before a post.
    fn delays_others(&self) -> bool;
    /// Whether a frame is being built.
    fn is_open(&self) -> bool;
    /// How many more bytes can be written to that, or 0.
    fn room(&self) -> usize;
    /// Adds `length` bytes to it, for the caller to fill.
    fn append(&mut self, length: usize) -> Result<&mut [u8], Self::Error>;
    /// Queues it as a SEND. Returns whether that is sure to be signaled.
    fn close(&mut self, flags: SendFlags) -> Result<bool, Self::Error>;

    /// The bytes of buffers that it has beyond those that it started with.
    fn grown(&self) -> usize;
    /// Whether it has needed any of those since the last call.
    fn take_busy(&mut self) -> bool;
    /// Frees those that are not in use.
    fn shrink(&mut self);

    /// The number of its MRs.
    fn mrs(&self) -> usize;
    /// Whether it has found too few free since the last call, and could take another.
    fn take_mr_shortage(&mut self) -> bool;
    /// Whether it has looked for one since the last call.
    fn take_mr_use(&mut self) -> bool;
}

/// A send queue that takes payload in pieces of the type `Span`.
pub trait Gather<Span>: SendQueue {
    /// Whether the open frame has an SGE to spare.
    fn can_attach(&self) -> bool;
    /// Adds `span` to the frame as an SGE of its own.
    fn attach(&mut self, span: Span) -> Result<(), Self::Error>;
    /// Adds whole `pages` to those of a frame from [`SendQueue::open_paged`].
    fn attach_pages(
        &mut self,
        pages: impl ExactSizeIterator<Item = Span>,
    ) -> Result<(), Self::Error>;
    /// Copies it into the frame.
    fn copy(&mut self, span: Span) -> Result<(), Self::Error>;
}

/// An RDMA read or write, or an atomic. Dropping it notifies its socket.
pub trait Operation {
    /// The sequence number of its message.
    fn sequence(&self) -> u64;
    /// Whether its message is left unsent, so that the peer will never acknowledge it.
    fn is_silent(&self) -> bool;
    /// Whether its message has a read or a write, whose success an acknowledgement reports.
    fn has_rdma(&self) -> bool;
}

/// A send queue that carries out [`Operation`]s.
pub trait RdmaQueue: SendQueue {
    /// What it carries out.
    type Operation: Operation;

    /// Fails if the adapter cannot do `operation`.
    fn check(&self, operation: &Self::Operation) -> Result<(), Self::Error>;
    /// Whether [`Self::start`] would take an operation, once no frame is open.
    fn can_start(&self) -> bool;
    /// Maps its pages, or else gives it back.
    fn start(&mut self, operation: Self::Operation) -> Result<(), (Self::Error, Self::Operation)>;
    /// Queues as many of the last operation's requests as there is room for.
    fn feed(&mut self) -> Result<(), Self::Error>;
    /// Whether some of those are left.
    fn is_feeding(&self) -> bool;
    /// The sequence number of the oldest operation that has not been given back.
    fn oldest(&self) -> Option<u64>;
    /// Gives that operation back, marked as a success, if [`SendQueue::reclaim`] has found it complete.
    fn take_finished(&mut self) -> Option<Self::Operation>;
}

/// A completion with an error.
pub trait WcError: Copy {
    /// Whether its request was only flushed, by a QP that had failed already.
    fn is_flush(self) -> bool;
}

/// What one [`RecvQueue::poll`] found.
#[derive(Clone, Copy, Debug)]
pub struct Polled<W> {
    /// Completions of sends.
    pub sends: usize,
    /// Completions of receives.
    pub receives: usize,
    /// Whether the CQ ran empty.
    pub drained: bool,
    /// An error, which came after the completions counted here.
    pub error: Option<W>,
}

/// A receive queue with its buffers, and the CQ of both queues.
pub trait RecvQueue {
    /// A failure of the driver.
    type Error;
    /// A failure of a work request.
    type WcError: WcError;
    /// What lends the bytes of a frame.
    type Lender;

    /// Collects one batch of completions.
    fn poll(&mut self) -> Polled<Self::WcError>;
    /// The oldest frame that has arrived and has not been popped.
    fn front(&mut self) -> Option<Frame<'_, Self::Lender>>;
    /// Frees its buffer.
    fn pop(&mut self);
    /// Posts the free buffers, once there are enough to be worth it.
    fn refill(&mut self) -> Result<(), Self::Error>;
    /// How many buffers have been posted in all.
    fn posted(&self) -> u64;

    /// The number of buffers that it started with, and the number that it has.
    fn buffers(&self) -> (usize, usize);
    /// The bytes that it has grown by.
    fn grown(&self) -> usize;
    /// Adds a few buffers, if the limit allows and memory is at hand.
    fn grow(&mut self);
    /// Gives those back. A posted buffer cannot be withdrawn, so each goes when a frame has used it.
    fn shrink(&mut self);
    /// Whether that waits for frames.
    fn is_shrinking(&self) -> bool;
}
