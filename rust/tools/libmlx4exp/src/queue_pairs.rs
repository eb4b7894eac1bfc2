// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The verbs of queue pairs: posting receives, resetting and destroying.

use crate::{provider::theirs, queues::Queue, table::Table, verbs::*};
use std::{ffi::c_int, sync::Arc};

/// A context's address, a QP's number, and a group's GID and LID.
type Attachment = (usize, u32, [u8; 16], u16);

/// The kernel refuses to destroy a QP that is attached to a multicast group.
static ATTACHED: Table<Attachment, ()> = Table::new();

/// Drops what a closed context at this address has left.
pub fn forget(context: *mut ibv_context) {
    ATTACHED.write().retain(|key, _| key.0 != context as usize);
}

/// # Safety
///
/// As for `ibv_post_recv`.
pub unsafe extern "C" fn post_recv(
    qp: *mut ibv_qp,
    wr: *mut ibv_recv_wr,
    bad_wr: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: The caller vouches for all three.
    unsafe {
        match Queue::find((*qp).recv_cq).and_then(|queue| queue.ring((*qp).qp_num)) {
            Some(ring) => ring.post(wr, bad_wr),
            None => (theirs().post_recv)(qp, wr, bad_wr),
        }
    }
}

/// Those of a QP's completion queues that are watched, in the order in which they are locked.
///
/// # Safety
///
/// `qp` must be valid.
unsafe fn watched_queues(qp: *mut ibv_qp) -> Vec<Arc<Queue>> {
    // SAFETY: It is.
    let mut queues = unsafe { vec![(*qp).send_cq, (*qp).recv_cq] };
    queues.sort();
    queues.dedup();
    queues.into_iter().filter_map(Queue::find).collect()
}

/// Runs `verb`, which resets `qp` or `destroys` it, and discards its completions if that succeeds.
///
/// # Safety
///
/// `qp` must be valid until `verb` is called.
unsafe fn stop(qp: *mut ibv_qp, destroys: bool, verb: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: The QP is valid, its queues outlive it, and their locks are held throughout.
    unsafe {
        let (number, has_srq, queues) = ((*qp).qp_num, !(*qp).srq.is_null(), watched_queues(qp));
        let ring = queues.iter().find_map(|queue| queue.ring(number));
        let _locked: Vec<_> = queues.iter().map(|queue| queue.lock()).collect();
        let status = verb();
        if status != 0 {
            return status;
        }
        for queue in &queues {
            let (mut entries, first) = queue.entries();
            entries.discard(first, number, has_srq && !destroys);
            if let Some(ring) = ring.as_ref().filter(|_| destroys) {
                // By now the number may be another QP's.
                queue
                    .rings
                    .write()
                    .retain(|_, each| !Arc::ptr_eq(each, ring));
            }
        }
        ring.inspect(|ring| ring.clear());
        0
    }
}

/// # Safety
///
/// As for `ibv_modify_qp`.
pub unsafe extern "C" fn modify_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, mask: c_int) -> c_int {
    // SAFETY: The caller vouches for both.
    unsafe {
        let modify = || (theirs().modify_qp)(qp, attr, mask);
        match is_reset(attr, mask) {
            true => stop(qp, false, modify),
            false => modify(),
        }
    }
}

/// # Safety
///
/// `attr` must be valid.
pub unsafe fn is_reset(attr: *const ibv_qp_attr, mask: c_int) -> bool {
    // SAFETY: It is.
    mask & IBV_QP_STATE as c_int != 0 && unsafe { (*attr).qp_state } == IBV_QPS_RESET
}

/// Resets the QP first, and cleans its queues then. Afterwards its SRQ could not be reached, and
/// no lock may be held while rdma-core waits for the QP's events to be acknowledged.
///
/// # Safety
///
/// As for `ibv_destroy_qp`.
pub unsafe extern "C" fn destroy_qp(qp: *mut ibv_qp) -> c_int {
    // SAFETY: The caller vouches for the QP, which is not touched once it has gone.
    unsafe {
        let destroy = || (theirs().destroy_qp)(qp);
        if watched_queues(qp).is_empty() {
            return destroy();
        }
        let mut reset = ibv_qp_attr {
            qp_state: IBV_QPS_RESET,
            ..Default::default()
        };
        // A refusal must leave the QP working, and an adapter that has gone resets nothing.
        if is_attached(qp) || ibv_modify_qp(qp, &mut reset, IBV_QP_STATE as c_int) != 0 {
            return stop(qp, true, destroy);
        }
        let (number, queue) = ((*qp).qp_num, Queue::find((*qp).recv_cq));
        let ring = queue
            .as_ref()
            .and_then(|queue| queue.rings.write().remove(&number));
        let status = destroy();
        if let Some((queue, ring)) = queue.zip(ring).filter(|_| status != 0) {
            queue.rings.write().insert(number, ring);
        }
        status
    }
}

/// # Safety
///
/// `qp` must be valid.
unsafe fn attachment(qp: *mut ibv_qp, gid: [u8; 16], lid: u16) -> Attachment {
    // SAFETY: It is.
    unsafe { ((*qp).context as usize, (*qp).qp_num, gid, lid) }
}

/// # Safety
///
/// `qp` must be valid.
unsafe fn is_attached(qp: *mut ibv_qp) -> bool {
    // SAFETY: It is.
    let all = unsafe { attachment(qp, [0; 16], 0)..=attachment(qp, [u8::MAX; 16], u16::MAX) };
    ATTACHED.read().range(all).next().is_some()
}

/// # Safety
///
/// As for `ibv_attach_mcast`.
pub unsafe extern "C" fn attach_mcast(qp: *mut ibv_qp, gid: *const ibv_gid, lid: u16) -> c_int {
    // SAFETY: The caller vouches for both.
    unsafe {
        let status = (theirs().attach_mcast)(qp, gid, lid);
        if status == 0 {
            ATTACHED.write().insert(attachment(qp, (*gid).raw, lid), ());
        }
        status
    }
}

/// # Safety
///
/// As for `ibv_detach_mcast`.
pub unsafe extern "C" fn detach_mcast(qp: *mut ibv_qp, gid: *const ibv_gid, lid: u16) -> c_int {
    // SAFETY: The caller vouches for both.
    unsafe {
        let status = (theirs().detach_mcast)(qp, gid, lid);
        if status == 0 {
            ATTACHED.write().remove(&attachment(qp, (*gid).raw, lid));
        }
        status
    }
}
