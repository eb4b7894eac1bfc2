// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The MRs of contexts, so that the CPU writes only where the adapter would.

use crate::{provider::theirs, table::Table, uverbs, verbs::*};
use std::{
    collections::BTreeSet,
    ffi::{c_int, c_void},
    ptr,
};

/// By a context's address and an L_Key.
static MRS: Table<(usize, u32), Mr> = Table::new();

#[derive(Clone, Copy)]
struct Mr {
    handle: u32,
    /// The address of its protection domain. The kernel does not tell it.
    pd: Option<usize>,
    /// What SGEs call its first byte.
    iova: u64,
    address: usize,
    length: u64,
    is_writable: bool,
}

impl Mr {
    /// The address of the first `length` bytes of `sge`, if a QP of `pd` may write them.
    fn resolve(&self, pd: usize, sge: &ibv_sge, length: usize) -> Option<usize> {
        let offset = sge.addr.checked_sub(self.iova)?;
        let fits = length as u64 <= self.length.checked_sub(offset)?;
        let is_allowed = self.is_writable && self.pd.is_none_or(|own| own == pd);
        (fits && is_allowed).then(|| self.address + offset as usize)
    }

    /// For an MR that was registered unseen, which is taken to be an ordinary one.
    fn assumed(handle: u32, iova: u64, length: u64) -> Self {
        Self {
            handle,
            pd: None,
            iova,
            address: iova as usize,
            length,
            is_writable: true,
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
            let record = Mr::assumed(handle, found.iova, found.length);
            mrs.entry((context, found.lkey)).or_insert(record);
        }
    }
}

/// Copies `message` to the buffers of `list`, checking each that it reaches as the adapter would.
///
/// # Safety
///
/// `qp` must be valid, and the program must have given it `list` to receive into.
pub unsafe fn scatter(
    qp: *mut ibv_qp,
    list: &[ibv_sge],
    mut message: &[u8],
) -> Result<(), ibv_wc_status> {
    if message.len() > list.iter().map(|sge| sge.length as usize).sum() {
        return Err(IBV_WC_LOC_LEN_ERR);
    }
    // SAFETY: The QP is valid, and keeps its context open.
    let (context, file, pd) = unsafe {
        (
            (*qp).context as usize,
            (*(*qp).context).cmd_fd,
            (*qp).pd as usize,
        )
    };
    // Held across the copy, so that a deregistration waits for it.
    let mut mrs = MRS.read();
    for sge in list {
        let (piece, rest) = message.split_at(message.len().min(sge.length as usize));
        if piece.is_empty() {
            continue;
        }
        let key = (context, sge.lkey);
        if !mrs.contains_key(&key) {
            drop(mrs);
            learn(context, file);
            mrs = MRS.read();
        }
        let record = mrs.get(&key);
        let address = record.and_then(|record| record.resolve(pd, sge, piece.len()));
        let address = address.ok_or(IBV_WC_LOC_PROT_ERR)? as *mut u8;
        // SAFETY: The memory is registered, and the receive's until it is polled.
        unsafe { ptr::copy_nonoverlapping(piece.as_ptr(), address, piece.len()) };
        message = rest;
    }
    Ok(())
}

/// # Safety
///
/// `mr` must be valid.
unsafe fn key_of(mr: *mut ibv_mr) -> (usize, u32) {
    // SAFETY: It is.
    unsafe { ((*mr).context as usize, (*mr).lkey) }
}

/// Stops writes to an MR that is about to change, and returns what it was.
///
/// # Safety
///
/// `mr` must be valid.
unsafe fn suspend(mr: *mut ibv_mr) -> Mr {
    // SAFETY: It is.
    let (key, mr) = unsafe { (key_of(mr), &*mr) };
    let unseen = Mr::assumed(mr.handle, mr.addr as u64, mr.length as u64);
    let mut mrs = MRS.write();
    let record = mrs.entry(key).or_insert(unseen);
    let before = *record;
    record.is_writable = false;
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
            let record = Mr {
                handle: (*mr).handle,
                pd: Some(pd as usize),
                iova,
                address: address as usize,
                length: length as u64,
                is_writable: allows_writes(access),
            };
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
        (record.iova, record.address) = (address as u64, address as usize);
        record.length = length as u64;
    }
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
    // SAFETY: The caller vouches for the MR, which is not touched once it has gone.
    let (key, before, status) = unsafe { (key_of(mr), suspend(mr), (theirs().dereg_mr)(mr)) };
    let mut mrs = MRS.write();
    if status != 0 {
        mrs.insert(key, before);
    } else if mrs.get(&key).is_some_and(|now| !now.is_writable) {
        // A writable one is another thread's, which has been given the key already.
        mrs.remove(&key);
    }
    status
}
