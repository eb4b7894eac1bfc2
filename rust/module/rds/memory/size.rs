// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The sizes of MR, and what each takes of an adapter.

use crate::rds::{counters::Counter, parameters};
use kernel::{page::PAGE_SIZE, sizes::SZ_8K};
use proto::rds::{quota::Usage, MAX_MESSAGE_SIZE};

/// Small MRs, large MRs, both together, and entries of the adapter's page table.
pub(super) type Cost = Usage<4>;

/// The two kinds of registration that `rds_rdma` has limits and counters for.
#[derive(Clone, Copy)]
pub(in crate::rds) enum Class {
    Small,
    Large,
}

/// What is counted for one class.
pub(super) struct Events {
    pub(super) made: Counter,
    pub(super) freed: Counter,
    pub(super) used: Counter,
    pub(super) reused: Counter,
    pub(super) trimmed: Counter,
}

impl Class {
    /// Memory that starts within a page needs one more.
    pub(in crate::rds) const fn pages(self) -> usize {
        match self {
            Self::Small => SZ_8K.div_ceil(PAGE_SIZE) + 1,
            Self::Large => MAX_MESSAGE_SIZE / PAGE_SIZE + 1,
        }
    }

    /// The most registrations on an adapter that has `max_mr`.
    pub(in crate::rds) fn limit(self, max_mr: usize) -> usize {
        let [small, large] = parameters::max_mrs();
        let wanted = match self {
            Self::Small => small,
            Self::Large => large,
        };
        wanted.min(max_mr / 2)
    }

    pub(super) fn events(self) -> Events {
        match self {
            Self::Small => Events {
                made: Counter::SmallMrsMade,
                freed: Counter::SmallMrsFreed,
                used: Counter::SmallMrsUsed,
                reused: Counter::SmallMrsReused,
                trimmed: Counter::SmallMrsTrimmed,
            },
            Self::Large => Events {
                made: Counter::LargeMrsMade,
                freed: Counter::LargeMrsFreed,
                used: Counter::LargeMrsUsed,
                reused: Counter::LargeMrsReused,
                trimmed: Counter::LargeMrsTrimmed,
            },
        }
    }
}

/// An MR's size, as a power of two. mlx4 rounds each up to that.
#[derive(Clone, Copy)]
pub(super) struct Size(pub(super) usize);

impl Size {
    const SMALL: Self = Self::fitting(Class::Small.pages());
    pub(super) const COUNT: usize = Self::fitting(Class::Large.pages()).0 + 1;

    const fn fitting(pages: usize) -> Self {
        Self(pages.next_power_of_two().trailing_zeros() as usize)
    }

    /// The size for so many pages, which is also that of an MR with such a capacity.
    pub(super) fn of(pages: usize) -> Self {
        match pages <= Class::Small.pages() {
            true => Self::SMALL,
            false => Self(Self::fitting(pages).0.max(Self::SMALL.0 + 1)),
        }
    }

    pub(super) fn class(self) -> Class {
        match self.0 <= Self::SMALL.0 {
            true => Class::Small,
            false => Class::Large,
        }
    }

    pub(super) fn capacity(self) -> usize {
        self.class().pages().min(1 << self.0)
    }

    pub(super) fn cost(self) -> Cost {
        match self.class() {
            Class::Small => Usage([1, 0, 1, 1 << self.0]),
            Class::Large => Usage([0, 1, 1, 1 << self.0]),
        }
    }
}
