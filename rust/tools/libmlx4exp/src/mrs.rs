// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The MRs of contexts, so that the CPU writes only where the adapter would.

use crate::{
    mr_cache::{self, Cache, Extent},
    provider::theirs,
    table::Table,
    uverbs,
    verbs::*,
};
use memmap2::MmapMut;
use std::{
    collections::BTreeSet,
    ffi::{c_int, c_void},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

/// A context's address and an L_Key.
type Key = (usize, u32);

/// Its lock comes before those of the caches.
static MRS: Table<Key, Mr> = Table::new();
/// The memory that the library has allocated for MRs, by their addresses.
static ALLOCATED: Table<usize, MmapMut> = Table::new();

struct Mr {
    handle: u32,
    /// The address of its protection domain. The kernel does not tell it.
    pd: Option<usize>,
    extent: Extent,
    is_writable: bool,
    /// Few MRs receive inline messages, and only those need to be looked for in the caches.
    was_cached: AtomicBool,
}

impl Mr {
    /// An ordinary MR, as one that was registered unseen is taken to be.
    fn assumed(handle: u32, lkey: u32, iova: u64, length: u64) -> Self {
        Self {
            handle,
            pd: None,
            extent: Extent {
                lkey,
                iova,
                address: iova as usize,
                length,
            },
            is_writable: true,
            was_cached: false.into(),
        }
    }
}

fn allows_writes(access: c_int) -> bool {
    access as u32 & IBV_ACCESS_LOCAL_WRITE != 0
}

/// Drops what a closed context at this address has left.
pub fn forget(context: *mut ibv_context) {
    MRS.write().retain(|key, _| key.0 != context as usize);
}

/// Adds the MRs that were registered before the library met the context.
fn learn(context: usize, file: c_int) {
    let mut mrs = MRS.write();
    // A query would make the deregistration of an MR fail, and one that is under way is known.
    let own = mrs.range((context, 0)..=(context, u32::MAX));
    let known: BTreeSet<_> = own.map(|(_, record)| record.handle).collect();
    let handles = uverbs::mr_handles(file).into_iter();
    for handle in handles.filter(|handle| !known.contains(handle)) {
        if let Some(found) = uverbs::query_mr(file, handle) {
            let record = Mr::assumed(handle, found.lkey, found.iova, found.length);
            mrs.entry((context, found.lkey)).or_insert(record);
        }
    }
}

/// Puts an MR into `cache`, and runs `copy` before anything can evict it.
///
/// Returns what `copy` does, or false if a QP of `pd` may not write to the MR. `file` is its
/// context's.
pub fn load(cache: &Cache, key: Key, file: c_int, pd: usize, copy: impl FnOnce() -> bool) -> bool {
    let mut mrs = MRS.read();
    if !mrs.contains_key(&key) {
        drop(mrs);
        learn(key.0, file);
        mrs = MRS.read();
    }
    let is_allowed = |mr: &&Mr| mr.is_writable && mr.pd.is_none_or(|own| own == pd);
    mrs.get(&key).filter(is_allowed).is_some_and(|mr| {
        mr.was_cached.store(true, Relaxed);
        *cache.lock().place(key.1) = mr.extent;
        copy()
    })
}

/// # Safety
///
/// `mr` must be valid.
unsafe fn key_of(mr: *mut ibv_mr) -> Key {
    // SAFETY: It is.
    unsafe { ((*mr).context as usize, (*mr).lkey) }
}

/// Has the deregistration of `mr` free `memory`.
pub fn free_with(mr: *mut ibv_mr, memory: MmapMut) {
    ALLOCATED.write().insert(mr as usize, memory);
}

/// Stops writes to an MR that is about to change, waits for any copy, and returns what it was.
///
/// # Safety
///
/// `mr` must be valid.
unsafe fn suspend(mr: *mut ibv_mr) -> Mr {
    // SAFETY: It is.
    let (key, mr) = unsafe { (key_of(mr), &*mr) };
    let unseen = Mr::assumed(mr.handle, mr.lkey, mr.addr as u64, mr.length as u64);
    let mut mrs = MRS.write();
    let record = mrs.entry(key).or_insert(unseen);
    let before = Mr {
        was_cached: false.into(),
        ..*record
    };
    record.is_writable = false;
    if record.was_cached.swap(false, Relaxed) {
        mr_cache::evict(mr.lkey);
    }
    before
}

/// # Safety
///
/// As for `ibv_reg_mr_iova`.
pub unsafe extern "C" fn reg_mr(
    pd: *mut ibv_pd,
    address: *mut c_void,
    length: usize,
    iova: u64,
    access: c_int,
) -> *mut ibv_mr {
    // SAFETY: The caller vouches for the arguments, and an MR that is returned is valid.
    unsafe {
        let mr = (theirs().reg_mr)(pd, address, length, iova, access);
        if !mr.is_null() {
            let mut record = Mr::assumed((*mr).handle, (*mr).lkey, iova, length as u64);
            record.extent.address = address as usize;
            (record.pd, record.is_writable) = (Some(pd as usize), allows_writes(access));
            MRS.write()
                .insert(((*pd).context as usize, (*mr).lkey), record);
        }
        mr
    }
}

/// # Safety
///
/// As for `ibv_rereg_mr`.
pub unsafe extern "C" fn rereg_mr(
    mr: *mut ibv_mr,
    flags: c_int,
    pd: *mut ibv_pd,
    address: *mut c_void,
    length: usize,
    access: c_int,
) -> c_int {
    // SAFETY: The caller vouches for the arguments.
    let (old_key, mut record, status, key) = unsafe {
        let (old_key, record) = (key_of(mr), suspend(mr));
        let status = (theirs().rereg_mr)(mr, flags, pd, address, length, access);
        (old_key, record, status, key_of(mr))
    };
    // After a failure here, an MR is good only for deregistering.
    if status != 0 {
        return status;
    }
    if flags as u32 & IBV_REREG_MR_CHANGE_TRANSLATION != 0 {
        (record.extent.iova, record.extent.address) = (address as u64, address as usize);
        record.extent.length = length as u64;
    }
    record.extent.lkey = key.1;
    if flags as u32 & IBV_REREG_MR_CHANGE_PD != 0 {
        record.pd = Some(pd as usize);
    }
    if flags as u32 & IBV_REREG_MR_CHANGE_ACCESS != 0 {
        record.is_writable = allows_writes(access);
    }
    let mut mrs = MRS.write();
    mrs.remove(&old_key);
    mrs.insert(key, record);
    0
}

/// # Safety
///
/// As for `ibv_dereg_mr`.
pub unsafe extern "C" fn dereg_mr(mr: *mut ibv_mr) -> c_int {
    // Afterwards its address may be another's.
    let memory = ALLOCATED.write().remove(&(mr as usize));
    // SAFETY: The caller vouches for the MR, which is not touched once it has gone.
    let (key, before, status) = unsafe { (key_of(mr), suspend(mr), (theirs().dereg_mr)(mr)) };
    let mut mrs = MRS.write();
    if status != 0 {
        mrs.insert(key, before);
        if let Some(memory) = memory {
            free_with(mr, memory);
        }
    } else if mrs.get(&key).is_some_and(|now| !now.is_writable) {
        // A writable one is another thread's, which has been given the key already.
        mrs.remove(&key);
    }
    status
}
