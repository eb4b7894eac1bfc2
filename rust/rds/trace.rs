// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The tracepoints of connections. All may be called in any context.

use crate::transport::{Connection, Transport};
use core::fmt::Display;
use kernel::prelude::*;
use os::{is_traced, text::Text, trace};

/// It holds an IP address or the name of an adapter.
type Name = Text<64>;

impl<T: Transport> Connection<T> {
    /// Calls `emit` with the two addresses as strings.
    #[cold]
    #[inline(never)]
    fn with_names(&self, emit: impl FnOnce(*const c_char, *const c_char)) {
        let [local, remote] = [self.local(), self.remote()].map(|it| Name::new(it.ip));
        emit(local.as_char_ptr(), remote.as_char_ptr());
    }

    pub(super) fn trace_state(&self, state: &CStr) {
        if is_traced!(rust_ib_conn_state) {
            let (tos, state) = (self.tos(), state.as_char_ptr());
            // SAFETY: All three are strings.
            self.with_names(|local, remote| unsafe {
                trace!(rust_ib_conn_state(local, remote, tos, state))
            });
        }
    }

    /// Traces that it has a new QP.
    pub fn trace_qp(&self, device: impl Display, port: u32, qp_num: u32) {
        if is_traced!(rust_ib_conn_qp) {
            let (tos, device) = (self.tos(), Name::new(device));
            // SAFETY: All three are strings.
            self.with_names(|local, remote| unsafe {
                trace!(rust_ib_conn_qp(
                    local,
                    remote,
                    tos,
                    device.as_char_ptr(),
                    port,
                    qp_num
                ))
            });
        }
    }

    /// Traces why it is reset, or else why an attempt to connect has failed.
    pub fn trace_reset(&self, was_up: bool, cause: &CStr) {
        if is_traced!(rust_ib_conn_reset) {
            let (tos, cause) = (self.tos(), cause.as_char_ptr());
            // SAFETY: All three are strings.
            self.with_names(|local, remote| unsafe {
                trace!(rust_ib_conn_reset(local, remote, tos, was_up, cause))
            });
        }
    }
}
