// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Copying an inline message to its buffers, where the adapter would have let it go.

use crate::{mr_cache::Cache, mrs, verbs::*};
use std::{ffi::c_int, ptr};

/// For the messages of one QP.
pub struct Scatterer {
    cache: Cache,
    context: usize,
    file: c_int,
    pd: usize,
}

impl Scatterer {
    /// Each of the QP's `wqes` may have an MR of its own, registered in turn with one for a send.
    ///
    /// # Safety
    ///
    /// `qp` must be valid.
    pub unsafe fn new(qp: *mut ibv_qp, wqes: u32) -> Self {
        // SAFETY: It is, and keeps its context open.
        unsafe {
            Self {
                cache: Cache::new(2 * wqes),
                context: (*qp).context as usize,
                file: (*(*qp).context).cmd_fd,
                pd: (*qp).pd as usize,
            }
        }
    }

    /// Returns whether `piece` was copied, which it is if `sge` lies in a cached MR.
    ///
    /// # Safety
    ///
    /// The program must have given the QP `sge` to receive into.
    #[inline(always)]
    pub unsafe fn copy(&self, sge: &ibv_sge, piece: &[u8]) -> bool {
        // Held across the copy, so that a deregistration waits for it.
        let mut cached = self.cache.lock();
        let Some(address) = cached.resolve(sge, piece.len()) else {
            return false;
        };
        // SAFETY: The memory is registered, and the receive's until it is polled.
        unsafe { ptr::copy_nonoverlapping(piece.as_ptr(), address as *mut u8, piece.len()) };
        true
    }

    /// Copies `message` to the buffers of `list`, checking each that it reaches.
    ///
    /// # Safety
    ///
    /// The program must have given the QP `list` to receive into. One thread may call at a time.
    pub unsafe fn scatter(
        &self,
        list: impl Iterator<Item = ibv_sge> + Clone,
        mut message: &[u8],
    ) -> Result<(), ibv_wc_status> {
        if message.len() > list.clone().map(|sge| sge.length as usize).sum() {
            return Err(IBV_WC_LOC_LEN_ERR);
        }
        for sge in list {
            let (piece, rest) = message.split_at(message.len().min(sge.length as usize));
            // SAFETY: The caller vouches for the list.
            let copy = || unsafe { self.copy(&sge, piece) };
            let key = (self.context, sge.lkey);
            if !(piece.is_empty()
                || copy()
                || mrs::load(&self.cache, key, self.file, self.pd, copy))
            {
                return Err(IBV_WC_LOC_PROT_ERR);
            }
            message = rest;
        }
        Ok(())
    }
}
