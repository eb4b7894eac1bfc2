// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The tracepoints of work requests, completions and MADs. All may be called in any context.

use core::{iter::successors, slice};
use kernel::prelude::*;
use os::{bindings, is_traced, trace};

/// # Safety
///
/// `list` must have `count` entries.
unsafe fn length_of(list: *const bindings::ib_sge, count: c_int) -> u32 {
    if count <= 0 {
        return 0;
    }
    // SAFETY: The caller vouches for it.
    let entries = unsafe { slice::from_raw_parts(list, count as usize) };
    let lengths = entries.iter().map(|entry| entry.length);
    lengths.fold(0, u32::saturating_add)
}

/// Defines a function that posts a chain, and first traces each of its work requests.
macro_rules! traced_post {
    ($(#[$doc:meta])* $post:ident = $verb:ident($wr:ty $(, $more:ident: $type:ty)?)) => {
        $(#[$doc])*
        ///
        /// # Safety
        ///
        /// As for the verb.
        #[inline(always)]
        pub(crate) unsafe fn $post(
            qp: *mut bindings::ib_qp,
            first: *const $wr,
            $($more: $type)?
        ) -> c_int {
            /// # Safety
            ///
            /// The QP and the chain must be valid.
            #[cold]
            unsafe fn each(qp: *mut bindings::ib_qp, first: *const $wr) {
                // SAFETY: The caller vouches for the chain, which includes each request's list.
                unsafe {
                    for wr in successors(first.as_ref(), |wr| wr.next.as_ref()) {
                        trace!($verb(qp, wr, length_of(wr.sg_list, wr.num_sge)));
                    }
                }
            }

            if is_traced!($verb) {
                // SAFETY: The verb needs the same.
                unsafe { each(qp, first) };
            }
            // SAFETY: The caller vouches for it.
            unsafe { bindings::$verb(qp, first $(, $more)?) }
        }
    };
}

traced_post! {
    /// `ib_post_send`
    post_send = rust_ib_post_send(bindings::ib_send_wr, bad: *mut *const bindings::ib_send_wr)
}

traced_post! {
    /// `ib_post_recv`
    post_recv = rust_ib_post_recv(bindings::ib_recv_wr)
}

/// Traces what a poll has found. It takes the QP's number, since a completion can outlive its QP.
///
/// # Safety
///
/// `cq` must be valid.
#[inline(always)]
pub(crate) unsafe fn completions<'a>(
    cq: *mut bindings::ib_cq,
    found: impl FnOnce() -> (u32, &'a [bindings::ib_wc]),
) {
    if !is_traced!(rust_ib_completion) {
        return;
    }
    let (qp_num, found) = found();
    for wc in found {
        // Drivers leave the length of any other as it was.
        let has_length = wc.status == bindings::IB_WC_SUCCESS && wc.opcode == bindings::IB_WC_RECV;
        let length = if has_length { wc.byte_len } else { 0 };
        // SAFETY: The caller vouches for the queue.
        unsafe { trace!(rust_ib_completion(cq, qp_num, wc, length)) };
    }
}
