// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What an RDMA READ, an RDMA WRITE or an atomic asks of the peer.

use super::chain::AnyWr;
use os::bindings;

/// What an operation does to the peer's memory. An atomic puts the word's old value in the local
/// pages, which must be eight bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the operands have the verbs' names")]
pub enum Opcode {
    /// Writes the local pages there.
    Write,
    /// Reads it into the local pages.
    Read,
    /// Adds to a word. No carry passes a bit of `add_mask`.
    FetchAdd { add: u64, add_mask: u64 },
    /// Replaces the bits of `swap_mask`, if those of `compare_mask` are as in `compare`.
    CompareSwap {
        compare: u64,
        compare_mask: u64,
        swap: u64,
        swap_mask: u64,
    },
}

impl Opcode {
    /// Whether it works on one word.
    pub fn is_atomic(self) -> bool {
        !matches!(self, Self::Write | Self::Read)
    }

    /// Whether it is an atomic whose masks make a difference.
    pub fn is_masked(self) -> bool {
        match self {
            Self::Write | Self::Read => false,
            // The carry out of the top bit is lost anyway.
            Self::FetchAdd { add_mask, .. } => add_mask << 1 != 0,
            Self::CompareSwap {
                compare_mask,
                swap_mask,
                ..
            } => compare_mask & swap_mask != u64::MAX,
        }
    }
}

/// A one-sided operation, but for its local pages.
#[derive(Clone, Copy, Debug)]
pub struct RdmaWr {
    /// What it does.
    pub opcode: Opcode,
    /// The key of the peer's MR.
    pub rkey: u32,
    /// Where in that it starts.
    pub remote_addr: u64,
}

pub(super) fn opcode_of(opcode: Opcode) -> bindings::ib_wr_opcode {
    match (opcode, opcode.is_masked()) {
        (Opcode::Write, _) => bindings::IB_WR_RDMA_WRITE,
        (Opcode::Read, _) => bindings::IB_WR_RDMA_READ,
        (Opcode::FetchAdd { .. }, false) => bindings::IB_WR_ATOMIC_FETCH_AND_ADD,
        (Opcode::FetchAdd { .. }, true) => bindings::IB_WR_MASKED_ATOMIC_FETCH_AND_ADD,
        (Opcode::CompareSwap { .. }, false) => bindings::IB_WR_ATOMIC_CMP_AND_SWP,
        (Opcode::CompareSwap { .. }, true) => bindings::IB_WR_MASKED_ATOMIC_CMP_AND_SWP,
    }
}

pub(super) fn describe(
    work: &mut AnyWr,
    RdmaWr {
        opcode,
        rkey,
        remote_addr,
    }: RdmaWr,
) {
    let (compare_add, compare_add_mask, swap, swap_mask) = match opcode {
        Opcode::Write | Opcode::Read => {
            (work.rdma.rkey, work.rdma.remote_addr) = (rkey, remote_addr);
            return;
        }
        Opcode::FetchAdd { add, add_mask } => (add, add_mask, 0, 0),
        Opcode::CompareSwap {
            compare,
            compare_mask,
            swap,
            swap_mask,
        } => (compare, compare_mask, swap, swap_mask),
    };
    work.atomic = bindings::ib_atomic_wr {
        remote_addr,
        compare_add,
        swap,
        compare_add_mask,
        swap_mask,
        rkey,
        ..Default::default()
    };
}
