// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The MRs into which each QP has lately received, so that a copy needs no lock that QPs share.

use crate::{table::Table, verbs::ibv_sge};
use spin::mutex::{SpinMutex, SpinMutexGuard};
use std::sync::Arc;

/// By their addresses. Its lock comes before that of a cache.
static CACHES: Table<usize, Arc<SpinMutex<Extents>>> = Table::new();

/// The memory that an L_Key leads to. The default has none.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub lkey: u32,
    /// What SGEs call its first byte.
    pub iova: u64,
    pub address: usize,
    pub length: u64,
}

/// Each L_Key has one place, which it shares with others.
pub struct Extents {
    places: Box<[Extent]>,
    mask: u32,
}

impl Extents {
    #[inline(always)]
    pub fn place(&mut self, lkey: u32) -> &mut Extent {
        // Above its lowest byte a key is the MR's number, which the driver gives out in order.
        let index = (lkey >> u8::BITS) & self.mask;
        // SAFETY: The mask is one less than the number of places.
        unsafe { self.places.get_unchecked_mut(index as usize) }
    }

    /// The address of the first `length` bytes of `sge`, if its MR is here and has them.
    #[inline(always)]
    pub fn resolve(&mut self, sge: &ibv_sge, length: usize) -> Option<usize> {
        let mr = self.place(sge.lkey);
        let offset = sge.addr.wrapping_sub(mr.iova);
        let fits = offset < mr.length && length as u64 <= mr.length - offset;
        (sge.lkey == mr.lkey && fits).then(|| mr.address + offset as usize)
    }
}

pub struct Cache(Arc<SpinMutex<Extents>>);

impl Cache {
    /// With room for at least so many MRs.
    pub fn new(mrs: u32) -> Self {
        let count = mrs.next_power_of_two();
        let extents = Arc::new(SpinMutex::new(Extents {
            places: vec![Extent::default(); count as usize].into(),
            mask: count - 1,
        }));
        let address = Arc::as_ptr(&extents) as usize;
        CACHES.write().insert(address, extents.clone());
        Self(extents)
    }

    #[inline(always)]
    pub fn lock(&self) -> SpinMutexGuard<'_, Extents> {
        self.0.lock()
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        CACHES.write().remove(&(Arc::as_ptr(&self.0) as usize));
    }
}

/// Empties an MR's place in every cache, and so waits for any copy into it.
pub fn evict(lkey: u32) {
    for cache in CACHES.read().values() {
        *cache.lock().place(lkey) = Extent::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bytes_of_a_cached_mr_resolve() {
        let (cache, lkey) = (Cache::new(4), 0x0508);
        let resolve = |addr, length, lkey| {
            let sge = ibv_sge {
                addr,
                length: u32::MAX,
                lkey,
            };
            cache.lock().resolve(&sge, length)
        };
        assert_eq!(resolve(0, 0, 0), None);
        *cache.lock().place(lkey) = Extent {
            lkey,
            iova: 100,
            address: 7000,
            length: 10,
        };
        assert_eq!(resolve(100, 10, lkey), Some(7000));
        assert_eq!(resolve(109, 1, lkey), Some(7009));
        for (addr, length) in [(99, 1), (100, 11), (110, 1), (u64::MAX, 102)] {
            assert_eq!(resolve(addr, length, lkey), None);
        }
        // This key has the same place.
        assert_eq!(resolve(100, 1, lkey + 0x400), None);
        evict(lkey);
        assert_eq!(resolve(100, 1, lkey), None);
    }
}
