// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Why the CM has ended a connection or an attempt, in words.

use core::fmt;
use kernel::prelude::*;
use os::bindings;

/// How a connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending {
    pub(super) event: bindings::rdma_cm_event_type,
    pub(super) status: c_int,
}

impl Ending {
    pub(super) fn is_rejection(&self, reason: bindings::ib_cm_rej_reason) -> bool {
        self.event == bindings::RDMA_CM_EVENT_REJECTED && self.status == reason as c_int
    }

    /// Whether the peer's CM already had a request or a connection with our QP's number.
    pub fn is_stale(&self) -> bool {
        self.is_rejection(bindings::IB_CM_REJ_STALE_CONN)
    }

    fn rejection(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the peer rejected the request")?;
        let why = match self.status as bindings::ib_cm_rej_reason {
            bindings::IB_CM_REJ_CONSUMER_DEFINED => return Ok(()),
            bindings::IB_CM_REJ_INVALID_SERVICE_ID => c"nothing listens there",
            // SAFETY: It returns a static string for any reason.
            _ => unsafe { CStr::from_char_ptr(bindings::ibcm_reject_msg(self.status)) },
        };
        write!(f, ": {}", why.to_str().unwrap_or_default())
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self.event {
            bindings::RDMA_CM_EVENT_REJECTED => return self.rejection(f),
            bindings::RDMA_CM_EVENT_DISCONNECTED => c"the peer disconnected",
            bindings::RDMA_CM_EVENT_ADDR_ERROR => c"the peer's address was not resolved",
            bindings::RDMA_CM_EVENT_ROUTE_ERROR => c"the SA gave no path to the peer",
            bindings::RDMA_CM_EVENT_UNREACHABLE => c"the peer's CM did not answer",
            bindings::RDMA_CM_EVENT_ADDR_CHANGE => c"its bond changed its active port",
            bindings::RDMA_CM_EVENT_DEVICE_REMOVAL => c"adapter removed",
            // SAFETY: It returns a static string for any event.
            event => unsafe { CStr::from_char_ptr(bindings::rdma_event_msg(event)) },
        };
        f.write_str(text.to_str().unwrap_or_default())?;
        match kernel::error::to_result(self.status) {
            Ok(()) => Ok(()),
            Err(error) => write!(f, " ({error:?})"),
        }
    }
}
