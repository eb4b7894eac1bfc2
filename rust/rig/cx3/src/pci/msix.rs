// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! MSI-X vectors, each an eventfd that QEMU turns into an interrupt.

use std::fs::File;
use std::io::Write;

/// One for events and two for completions. The driver spends 4 MiB on each further one.
pub const VECTORS: usize = 3;
/// Where the table and the pending bits lie in the first BAR.
pub const TABLE_OFFSET: u32 = 0x7c000;
pub const PENDING_OFFSET: u32 = 0x7d000;

#[derive(Default)]
struct Vector {
    eventfd: Option<File>,
    /// QEMU hands over an eventfd only when the guest first unmasks the vector.
    pending: bool,
}

#[derive(Default)]
pub struct Msix {
    vectors: [Vector; VECTORS],
    /// Interrupts stay pending until `signal_pending` is called.
    pub held: bool,
}

impl Msix {
    pub fn connect(&mut self, number: usize, eventfd: Option<File>) {
        if let Some(vector) = self.vectors.get_mut(number) {
            vector.eventfd = eventfd;
        }
        self.signal_unless_held();
    }

    pub fn raise(&mut self, number: usize) {
        if let Some(vector) = self.vectors.get_mut(number) {
            vector.pending = true;
        }
        self.signal_unless_held();
    }

    fn signal_unless_held(&mut self) {
        if !self.held {
            self.signal_pending();
        }
    }

    pub fn signal_pending(&mut self) {
        for vector in self.vectors.iter_mut().filter(|vector| vector.pending) {
            let Some(eventfd) = &mut vector.eventfd else {
                continue;
            };
            vector.pending = false;
            if let Err(error) = eventfd.write_all(&1u64.to_ne_bytes()) {
                log::error!("cannot signal an interrupt: {error}");
            }
        }
    }

    pub fn clear_pending(&mut self) {
        self.vectors
            .iter_mut()
            .for_each(|vector| vector.pending = false);
    }
}
