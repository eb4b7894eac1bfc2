// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Ordering accesses to memory that the adapter shares, for which a fence between CPUs is too weak.

use std::arch::asm;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("the barriers of this architecture are missing");

macro_rules! barrier {
    ($on_arm:literal) => {
        // SAFETY: It changes nothing.
        unsafe {
            // The CPU keeps these orders by itself, so only the compiler is held back.
            #[cfg(target_arch = "x86_64")]
            asm!("", options(nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!($on_arm, options(nostack, preserves_flags));
        }
    };
}

/// The adapter sees earlier writes before later ones.
pub fn to_device() {
    barrier!("dmb oshst");
}

/// Earlier reads of what the adapter wrote happen before later accesses.
pub fn from_device() {
    barrier!("dmb oshld");
}
