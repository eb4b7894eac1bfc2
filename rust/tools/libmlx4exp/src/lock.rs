// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The provider's locks, taken without a call into the C library, which would cost a tenth of a
//! verb.

use std::{
    hint::spin_loop,
    sync::atomic::{AtomicI32, Ordering::*},
};

/// On x86, glibc counts down from 1.
const FREE: i32 = cfg!(all(target_arch = "x86_64", target_env = "gnu")) as i32;
const TAKEN: i32 = 1 - FREE;

/// A `pthread_spinlock_t`.
#[repr(transparent)]
pub struct SpinLock(AtomicI32);

impl SpinLock {
    #[inline(always)]
    pub fn lock(&self) {
        while self.0.swap(TAKEN, Acquire) != FREE {
            while self.0.load(Relaxed) != FREE {
                spin_loop();
            }
        }
    }

    /// # Safety
    ///
    /// This thread must hold it.
    #[inline(always)]
    pub unsafe fn unlock(&self) {
        self.0.store(FREE, Release);
    }

    /// Whether this is a free lock, and the C library agrees on what free and taken are.
    pub fn suits_libc(&self) -> bool {
        if self.0.load(Relaxed) != FREE {
            return false;
        }
        // SAFETY: The word is valid, and the C library only reads and writes it.
        unsafe {
            let try_lock = || libc::pthread_spin_trylock(self.0.as_ptr()) == 0;
            self.lock();
            let keeps_libc_out = !try_lock();
            self.unlock();
            let keeps_us_out = try_lock() && self.0.load(Relaxed) != FREE;
            libc::pthread_spin_unlock(self.0.as_ptr());
            keeps_libc_out && keeps_us_out && self.0.load(Relaxed) == FREE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{sync::atomic::AtomicU32, thread};

    #[test]
    fn it_and_the_c_library_keep_each_other_out() {
        const TURNS: u32 = 200_000;
        let (lock, count) = (SpinLock(FREE.into()), AtomicU32::new(0));
        assert!(lock.suits_libc());
        let add_one = || count.store(count.load(Relaxed) + 1, Relaxed);
        // SAFETY: Each thread unlocks what it has locked.
        thread::scope(|scope| unsafe {
            scope.spawn(|| {
                for _ in 0..TURNS {
                    libc::pthread_spin_lock(lock.0.as_ptr());
                    add_one();
                    libc::pthread_spin_unlock(lock.0.as_ptr());
                }
            });
            for _ in 0..TURNS {
                lock.lock();
                add_one();
                lock.unlock();
            }
        });
        assert_eq!(count.into_inner(), 2 * TURNS);
    }
}
