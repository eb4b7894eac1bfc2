// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What a file counts. A port's counters are those of all the files that it has had.

use core::ffi::CStr;

macro_rules! counters {
    ($($(#[$doc:meta])* $field:ident = $name:literal, $merge:ident;)*) => {
        /// Totals, and high-water marks.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Counters {
            $($(#[$doc])* pub $field: u64,)*
        }

        impl Counters {
            /// The names that users see.
            pub const NAMES: &[&CStr] = &[$($name,)*];

            /// Each name with its value.
            pub fn named(&self) -> impl Iterator<Item = (&'static CStr, u64)> {
                Self::NAMES.iter().copied().zip([$(self.$field,)*])
            }

            /// Adds another file's totals, and keeps the higher of each mark.
            pub fn merge(&mut self, other: &Self) {
                $(self.$field = self.$field.$merge(other.$field);)*
            }
        }
    };
}

counters! {
    /// Messages handed to the MAD core.
    sent = c"sent", wrapping_add;
    /// Messages queued for reading, replies included and timeouts not.
    received = c"received", wrapping_add;
    /// Sends that got their reply.
    replies = c"replies", wrapping_add;
    /// Sends whose retries ran out.
    timed_out = c"timed_out", wrapping_add;
    /// Sends that the core or the adapter failed.
    send_failed = c"send_failed", wrapping_add;
    /// Sends that were cut short, as when their agent is unregistered.
    send_cancelled = c"send_cancelled", wrapping_add;
    /// Times that a write found its queue full.
    send_queue_full = c"send_queue_full", wrapping_add;
    /// Messages that found QP0's receive queue full.
    dropped_qp0_full = c"dropped_qp0_full", wrapping_add;
    /// Messages that found QP1's receive queue full.
    dropped_qp1_full = c"dropped_qp1_full", wrapping_add;
    /// Messages for which there was no memory.
    dropped_no_memory = c"dropped_no_memory", wrapping_add;
    /// Messages whose global route header gave no way back.
    dropped_no_route = c"dropped_no_route", wrapping_add;
    /// Messages that were unread when the file was closed or the adapter removed.
    dropped_unread = c"dropped_unread", wrapping_add;
    /// Address handles made. The other sends reused one.
    address_handles = c"address_handles", wrapping_add;
    /// The most messages in QP0's send queue.
    peak_qp0_send = c"peak_qp0_send", max;
    /// The most messages in QP0's receive queue.
    peak_qp0_receive = c"peak_qp0_receive", max;
    /// The most messages in QP1's send queue.
    peak_qp1_send = c"peak_qp1_send", max;
    /// The most messages in QP1's receive queue.
    peak_qp1_receive = c"peak_qp1_receive", max;
    /// The most bytes in the four queues together.
    peak_bytes = c"peak_bytes", max;
}

/// Counts one event.
#[inline]
pub fn count(counter: &mut u64) {
    *counter = counter.wrapping_add(1);
}
