// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Message contents that expose a lost, repeated, reordered or misplaced piece.

use crate::memory;
use anyhow::{bail, ensure, Result};
use std::io;

/// How many messages pass before one has the same contents again. It is prime, so that no ring's
/// length divides it.
const PERIOD: usize = 65_521;

/// Each message is a different window onto one run of noise, so making one costs nothing.
pub struct Pattern(Vec<u8>);

impl Pattern {
    /// A pattern for messages of up to `largest` bytes.
    pub fn new(seed: u16, largest: usize) -> Self {
        let mut noise = vec![0; largest + PERIOD];
        fastrand::Rng::with_seed(seed.into()).fill(&mut noise);
        Self(noise)
    }

    /// See [`memory::scatter`].
    pub fn scatter(&mut self) -> io::Result<()> {
        memory::scatter(&mut self.0)
    }

    pub fn message(&self, number: usize, size: usize) -> &[u8] {
        &self.0[number % PERIOD..][..size]
    }

    pub fn check(&self, number: usize, size: usize, received: &[u8]) -> Result<()> {
        ensure!(
            received.len() == size,
            "message {number} has {} bytes, not {size}",
            received.len()
        );
        let expected = self.message(number, size);
        if received != expected {
            let same = received
                .iter()
                .zip(expected)
                .take_while(|(a, b)| a == b)
                .count();
            bail!("message {number} of {size} bytes differs at byte {same}");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn only_the_right_message_passes() {
        let pattern = Pattern::new(1, 9000);
        let message = pattern.message(5, 9000);
        let mut swapped = message.to_vec();
        swapped[..8192].rotate_left(4096);

        assert!(pattern.check(5, 9000, message).is_ok());
        assert!(pattern.check(6, 9000, message).is_err());
        assert!(pattern.check(5, 9000, &message[..8999]).is_err());
        assert!(pattern.check(5, 9000, &swapped).is_err());
        assert!(Pattern::new(2, 9000).check(5, 9000, message).is_err());
    }
}
