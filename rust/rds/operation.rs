// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The RDMA read or write, or the atomic, that a message carries.

use crate::series::{
    fields::{ao, data, hdr, header_of, rm, ro, AtomicOp, RdmaOp, ATOMIC_OFFSET, RDMA_OFFSET},
    HeldMessages,
};
use core::cell::Cell;
use kernel::prelude::*;
use os::{
    bindings,
    loan::{Loan, Loans},
    pages::Scatterlist,
};

/// What an operation does to the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the operands have the verbs' names")]
pub enum Action {
    /// Writes the local pages there.
    Write,
    /// Reads it into the local pages.
    Read,
    /// Adds to a word. No carry passes a bit of `nocarry_mask`.
    FetchAdd { add: u64, nocarry_mask: u64 },
    /// Replaces bits of a word, if others are as expected.
    CompareSwap {
        compare: u64,
        compare_mask: u64,
        swap: u64,
        swap_mask: u64,
    },
}

/// How an operation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum RdmaStatus {
    /// It was carried out.
    Success = bindings::RDS_RDMA_SUCCESS,
    /// The peer refused the key or the range.
    Refused = bindings::RDS_RDMA_REMOTE_ERROR,
    /// The connection ended first. It may have been carried out, in part or whole.
    Dropped = bindings::RDS_RDMA_DROPPED,
    /// It could not be carried out for another reason.
    Failed = bindings::RDS_RDMA_OTHER_ERROR,
}

#[derive(Clone, Copy)]
pub(super) enum Part {
    Rdma(*mut RdmaOp),
    Atomic(*mut AtomicOp),
}

/// What the message's header says of its RDMA operation.
#[derive(Clone, Copy, Debug)]
pub struct RdmaInfo {
    /// The peer's key.
    pub key: u32,
    /// The length.
    pub bytes: u32,
    /// Whether it is a write.
    pub is_write: bool,
    /// Whether the message must wait for a read to finish.
    pub is_fenced: bool,
    /// Whether the socket waits for a notification, which the message's acknowledgement gives it.
    pub notifies: bool,
}

impl RdmaInfo {
    /// # Safety
    ///
    /// `op` must be that of a queued message that the caller holds.
    #[inline]
    pub(super) unsafe fn of(op: *mut RdmaOp) -> Option<Self> {
        // SAFETY: None of these fields changes while the message is held.
        unsafe {
            (ro::op_active(op)).then(|| Self {
                key: *ro::op_rkey(op),
                bytes: *ro::op_bytes(op),
                is_write: ro::op_write(op),
                is_fenced: ro::op_fence(op),
                notifies: ro::op_notify(op),
            })
        }
    }
}

/// An operation that the core offers. If it is not accepted, the core offers it again.
///
/// # Invariants
///
/// `part` is an active operation of `message`, which the core is transmitting during `'a`. It has
/// never been accepted.
pub struct Offered<'a> {
    message: *mut bindings::rds_message,
    part: Part,
    loans: &'a Loans,
    held: &'a HeldMessages,
}

impl Part {
    fn message(self) -> *mut bindings::rds_message {
        let (op, offset) = match self {
            Self::Rdma(op) => (op.cast::<u8>(), RDMA_OFFSET),
            Self::Atomic(op) => (op.cast(), ATOMIC_OFFSET),
        };
        op.wrapping_sub(offset).cast()
    }

    /// Whether `message` has a read or a write that has never been accepted.
    ///
    /// # Safety
    ///
    /// The core must be transmitting it.
    pub(super) unsafe fn has_unstarted_rdma(message: *mut bindings::rds_message) -> bool {
        // SAFETY: The message is valid.
        unsafe {
            let op = rm::rdma(message);
            ro::op_active(op) && !Self::Rdma(op).was_accepted()
        }
    }

    /// Whether it has been accepted. The core leaves this flag to the transport.
    ///
    /// # Safety
    ///
    /// The core must be transmitting its message.
    pub(super) unsafe fn was_accepted(self) -> bool {
        // SAFETY: The message is valid.
        unsafe {
            match self {
                Self::Rdma(op) => ro::op_mapped(op),
                Self::Atomic(op) => ao::op_mapped(op),
            }
        }
    }
}

impl<'a> Offered<'a> {
    /// Wraps the argument of the core's call. Returns `None` for an atomic that was carried out
    /// before a reconnect, and must not be again.
    ///
    /// # Safety
    ///
    /// `part` must be the argument of a call that lasts for `'a`, and `loans` the
    /// `messages` of its connection.
    pub(super) unsafe fn new(part: Part, loans: &'a Loans, held: &'a HeldMessages) -> Option<Self> {
        let message = part.message();
        // SAFETY: The core is transmitting the message. It has just marked it as in the adapter's
        // use, which in this case it is not.
        unsafe {
            if part.was_accepted() {
                bindings::rds_message_unmapped(message);
                return None;
            }
        }
        // INVARIANT: The core offers only active operations, and the flag was just found clear.
        Some(Self {
            message,
            part,
            loans,
            held,
        })
    }

    /// Takes it on, in the context of the offer.
    pub fn accept(self) -> Operation {
        // SAFETY: The message is valid, and only its transmitter writes the flag's word.
        unsafe {
            bindings::rds_message_addref(self.message);
            match self.part {
                Part::Rdma(op) => ro::set_op_mapped(op),
                Part::Atomic(op) => ao::set_op_mapped(op),
            }
            if !matches!(self.part, Part::Rdma(op) if ro::op_write(op)) {
                self.held.hold(self.message);
            }
        }
        // INVARIANT: The reference was just taken, and the flag keeps the part from another offer.
        Operation {
            // SAFETY: Unloading waits for the count, after the shutdown that waits for this call.
            _transport: unsafe { self.loans.lend(&()) },
            message: self.message,
            part: self.part,
            status: Cell::new(RdmaStatus::Dropped),
        }
    }
}

/// An operation that the transport has taken on, with its pages pinned.
///
/// Dropping it tells its socket the status, once. Unless that is success, its message is never
/// sent again. That must happen in a softirq or in a task that may sleep.
///
/// The core never resends the message of a read or a write, so their success is left for it to
/// report when the message is acknowledged. If the connection ends first, it reports that instead.
///
/// # Invariants
///
/// It holds a reference to `message`, and is the only one ever made for its `part`.
pub struct Operation {
    message: *mut bindings::rds_message,
    part: Part,
    status: Cell<RdmaStatus>,
    /// Freeing the message may call the transport, to free an MR.
    _transport: Loan<()>,
}

// SAFETY: A message belongs to no task.
unsafe impl Send for Operation {}

impl Operation {
    /// What it does.
    pub fn action(&self) -> Action {
        // SAFETY: The operands do not change, and `op_type` says which member of the union is set.
        unsafe {
            match self.part {
                Part::Rdma(op) if ro::op_write(op) => Action::Write,
                Part::Rdma(_) => Action::Read,
                Part::Atomic(op) if *ao::op_type(op) as u32 == bindings::RDS_ATOMIC_TYPE_CSWP => {
                    let operands = *ao::op_m_cswp(op);
                    Action::CompareSwap {
                        compare: operands.compare,
                        compare_mask: operands.compare_mask,
                        swap: operands.swap,
                        swap_mask: operands.swap_mask,
                    }
                }
                Part::Atomic(op) => Action::FetchAdd {
                    add: (*ao::op_m_fadd(op)).add,
                    nocarry_mask: (*ao::op_m_fadd(op)).nocarry_mask,
                },
            }
        }
    }

    /// The key and the address of the peer's memory, and the local pages with their number.
    fn fields(&self) -> (u32, u64, *mut bindings::scatterlist, u32) {
        // SAFETY: None of these fields changes while the message is held.
        unsafe {
            match self.part {
                Part::Rdma(op) => (
                    *ro::op_rkey(op),
                    *ro::op_remote_addr(op),
                    *ro::op_sg(op),
                    *ro::op_nents(op),
                ),
                Part::Atomic(op) => (*ao::op_rkey(op), *ao::op_remote_addr(op), *ao::op_sg(op), 1),
            }
        }
    }

    /// The key of the peer's MR.
    pub fn rkey(&self) -> u32 {
        self.fields().0
    }

    /// Where in the peer's registration it starts.
    pub fn remote_addr(&self) -> u64 {
        self.fields().1
    }

    /// The sequence number of its message.
    pub fn sequence(&self) -> u64 {
        // SAFETY: The header does not change once the message is queued.
        u64::from_be(unsafe { *hdr::h_sequence(header_of(self.message)) })
    }

    /// Whether its message is left unsent, so that the peer will never acknowledge it.
    pub fn is_silent(&self) -> bool {
        // SAFETY: None of these fields changes while the message is held.
        unsafe {
            let (rdma, atomic) = (rm::rdma(self.message), rm::atomic(self.message));
            // A message with both kinds is not done with when one of them is.
            let is_silent = match self.part {
                Part::Rdma(_) => ro::op_silent(rdma) && !ao::op_active(atomic),
                Part::Atomic(_) => {
                    ao::op_silent(atomic) && (!ro::op_active(rdma) || ro::op_silent(rdma))
                }
            };
            is_silent
                && *data::op_nents(rm::data(self.message)) == 0
                && *rm::m_rdma_cookie(self.message) == 0
        }
    }

    /// Whether its message has a read or a write, of which acknowledging it reports success.
    pub fn has_rdma(&self) -> bool {
        // SAFETY: The flag does not change while the message is held.
        unsafe { ro::op_active(rm::rdma(self.message)) }
    }

    /// Sets what its socket will be told. Until then that is [`RdmaStatus::Dropped`].
    pub fn set_status(&self, status: RdmaStatus) {
        self.status.set(status);
    }
}

// SAFETY: The message holds the array and its pins, and is held in turn. The core leaves an
// accepted operation's array alone, and by the type invariant there is no other for it.
unsafe impl Scatterlist for Operation {
    #[inline]
    fn entries(&self) -> (*mut bindings::scatterlist, usize) {
        let (.., entries, count) = self.fields();
        (entries, count as usize)
    }

    /// The source of a write is pinned only for reading.
    #[inline]
    fn is_writable(&self) -> bool {
        self.action() != Action::Write
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        let (message, status) = (self.message, self.status.get() as c_int);
        let failed = self.status.get() != RdmaStatus::Success;
        // SAFETY: The reference is ours, and only we write to the flags of an accepted operation.
        // The core passes on a status only where each was asked for, so for a socket with
        // `RDS_RECVERR` a failure is made to look so.
        unsafe {
            if failed {
                bindings::rust_ib_rds_message_discard(message);
            }
            match self.part {
                Part::Rdma(op) => {
                    if failed && ro::op_recverr(op) {
                        ro::set_op_notify(op);
                    }
                    let bytes = if failed { 0 } else { *ro::op_bytes(op) };
                    match ro::op_write(op) {
                        false => bindings::rust_ib_rds_count_rdma_read(bytes),
                        true => bindings::rust_ib_rds_count_rdma_written(bytes),
                    }
                    if failed || self.is_silent() {
                        bindings::rds_rdma_send_complete(message, status);
                    }
                }
                Part::Atomic(op) => {
                    if failed && ao::op_recverr(op) {
                        ao::set_op_notify(op);
                    }
                    bindings::rds_atomic_send_complete(message, status);
                }
            }
            bindings::rds_message_unmapped(message);
            bindings::rds_message_put(message);
        }
    }
}
