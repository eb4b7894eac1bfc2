// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Choosing R_Keys so that a freed one stays dead.
//!
//! A driver gives each MR the upper 24 bits of its key, the prefix, and gives those out again once
//! the MR is destroyed. The lower 8 are the consumer's. So the history belongs to the prefix, and
//! outlasts the MR. Time is the number of registrations so far.

/// For how many registrations a freed key is not given out.
pub const QUARANTINE: u64 = 1 << 20;

/// The driver's part of `key`.
pub fn prefix(key: u32) -> u32 {
    key >> u8::BITS
}

/// What has become of the 256 keys of one prefix.
#[derive(Clone, Debug)]
pub struct History {
    /// A bit for each key that has not been given out.
    unused: [u64; 4],
    /// Several adapters can have the same prefix.
    holders: u16,
    quarantine_end: u64,
}

impl Default for History {
    fn default() -> Self {
        Self {
            unused: [u64::MAX; 4],
            holders: 0,
            quarantine_end: 0,
        }
    }
}

impl History {
    /// Whether all its keys have been dead for long enough, so that it can be forgotten.
    pub fn is_over(&self, now: u64) -> bool {
        self.holders == 0 && now >= self.quarantine_end
    }

    /// Picks the lower bits of a key by a `random` number, unless all 256 are spent.
    pub fn take(&mut self, now: u64, random: u32) -> Option<u8> {
        if self.is_over(now) {
            *self = Self::default();
        }
        let mut skip = random.checked_rem(self.unused.iter().map(|it| it.count_ones()).sum())?;
        for (word, base) in self.unused.iter_mut().zip([0, 64, 128, 192]) {
            if let Some(beyond) = skip.checked_sub(word.count_ones()) {
                skip = beyond;
                continue;
            }
            let rest = (0..skip).fold(*word, |rest, _| rest & rest.wrapping_sub(1));
            *word &= !(rest & rest.wrapping_neg());
            self.holders = self.holders.saturating_add(1);
            return Some(base | rest.trailing_zeros() as u8);
        }
        None
    }

    /// Notes that a key from [`Self::take`] has been freed.
    pub fn release(&mut self, now: u64) {
        self.holders = self.holders.saturating_sub(1);
        self.quarantine_end = now.saturating_add(QUARANTINE);
    }
}
