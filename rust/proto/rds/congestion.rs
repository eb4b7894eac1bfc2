// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Which waiting sockets to tell when a congestion map on this host has changed.
//!
//! Sockets wait by port modulo 64. A map from a peer is compared with the one before it. A local
//! one is shared, and by the time that a change is reported, others may have undone it.

/// Follows one local map, as the number of congested ports in each class.
#[derive(Clone, Debug)]
pub struct Watch([u16; 64]);

impl Default for Watch {
    fn default() -> Self {
        Self([0; 64])
    }
}

impl Watch {
    /// Returns a bit for each class in which a port may have stopped being congested.
    pub fn update(&mut self, words: impl Iterator<Item = u64>) -> u64 {
        let mut now = [0u16; 64];
        for word in words.filter(|&word| word != 0) {
            for (class, count) in now.iter_mut().enumerate() {
                *count = count.saturating_add(((word >> class) & 1) as u16);
            }
        }
        let before = core::mem::replace(&mut self.0, now);
        if before == now {
            // Some port came and went.
            return u64::MAX;
        }
        let eased = now
            .iter()
            .zip(before)
            .map(|(&now, before)| now == 0 || now < before);
        eased
            .rev()
            .fold(0, |mask, eased| (mask << 1) | u64::from(eased))
    }
}
