// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Work completions that report an error.

use core::fmt;
use kernel::prelude::*;
use os::bindings;

/// Set in the `wr_id` of a receive.
pub(super) const RECEIVE_BIT: u64 = 1 << 63;

/// Why a queue pair is of no more use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WcError {
    status: bindings::ib_wc_status,
    /// That of the work request, if one failed.
    wr_id: Option<u64>,
}

#[inline]
pub(super) fn wr_id_of(completion: &bindings::ib_wc) -> u64 {
    // SAFETY: Both members of the union are eight plain bytes.
    unsafe { completion.__bindgen_anon_1.wr_id }
}

/// The immediate data of a receive in host order, or 0.
#[inline]
pub(super) fn immediate_of(completion: &bindings::ib_wc) -> u32 {
    match completion.wc_flags & bindings::IB_WC_WITH_IMM as c_int {
        0 => 0,
        // SAFETY: Both members of the union are four plain bytes.
        _ => u32::from_be(unsafe { completion.ex.imm_data }),
    }
}

impl WcError {
    pub(super) const DRIVER: Self = Self {
        status: bindings::IB_WC_GENERAL_ERR,
        wr_id: None,
    };

    #[inline]
    pub(super) fn of(completion: &bindings::ib_wc) -> Option<Self> {
        (completion.status != bindings::IB_WC_SUCCESS).then(|| Self {
            status: completion.status,
            wr_id: Some(wr_id_of(completion)),
        })
    }

    /// Whether its request was only cut short, by a queue pair that had failed already.
    pub fn is_flush(self) -> bool {
        self.status == bindings::IB_WC_WR_FLUSH_ERR
    }

    /// Whether its request went unanswered through all retries.
    pub fn is_timeout(self) -> bool {
        self.status == bindings::IB_WC_RETRY_EXC_ERR
    }

    /// Whether the peer sent more than a receive buffer holds.
    pub fn is_overlong_receive(self) -> bool {
        // Adapters report the first, and Soft-RoCE the others.
        let statuses = [
            bindings::IB_WC_LOC_LEN_ERR,
            bindings::IB_WC_LOC_QP_OP_ERR,
            bindings::IB_WC_REM_INV_REQ_ERR,
        ];
        self.wr_id.is_some_and(|id| id & RECEIVE_BIT != 0) && statuses.contains(&self.status)
    }

    /// The `wr_id` of the send that caused it, as opposed to one that was cut short by it.
    pub fn send_wr_id(self) -> Option<u64> {
        self.any_send_wr_id().filter(|_| !self.is_flush())
    }

    /// The `wr_id`, if it is that of a send, flushed or not.
    pub(super) fn any_send_wr_id(self) -> Option<u64> {
        self.wr_id.filter(|id| id & RECEIVE_BIT == 0)
    }

    /// Whether the peer refused the key, the range or the kind of access.
    pub fn is_remote_access(self) -> bool {
        self.status == bindings::IB_WC_REM_ACCESS_ERR
    }
}

impl fmt::Display for WcError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: It returns a static string for any status.
        let text = unsafe { CStr::from_char_ptr(bindings::ib_wc_status_msg(self.status)) };
        f.write_str(text.to_str().unwrap_or_default())
    }
}
