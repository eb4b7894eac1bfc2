// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Sharing a limit so that nobody can take all of it.

use core::array::from_fn;

/// The most that one party may hold: three quarters of what the `others` leave, rounded up.
pub fn share(limit: usize, others: usize) -> usize {
    let left = limit.saturating_sub(others);
    left.saturating_sub(left / 4)
}

/// An amount of each of `N` resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage<const N: usize>(pub [usize; N]);

impl<const N: usize> Usage<N> {
    /// Nothing of any.
    pub const NONE: Self = Self([0; N]);

    #[inline]
    fn combine(self, other: Self, operation: impl Fn(usize, usize) -> usize) -> Self {
        let of = |usage: &Self, at| usage.0.get(at).copied().unwrap_or(0);
        Self(from_fn(|at| operation(of(&self, at), of(&other, at))))
    }

    /// The sum.
    #[inline]
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, usize::saturating_add)
    }

    /// The difference, or 0.
    #[inline]
    pub fn minus(self, other: Self) -> Self {
        self.combine(other, usize::saturating_sub)
    }

    /// The [`share`] of these limits for a party that holds `own` of `all`.
    #[inline]
    pub fn share(self, all: Self, own: Self) -> Self {
        self.combine(all.minus(own), share)
    }

    /// The first resource of which `cost` needs more than these limits leave beside `held`.
    #[inline]
    pub fn shortage(self, held: Self, cost: Self) -> Option<usize> {
        cost.minus(self.minus(held))
            .0
            .iter()
            .position(|&lack| lack != 0)
    }
}
