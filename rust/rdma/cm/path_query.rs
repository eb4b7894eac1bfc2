// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Letting an id's query for a path end before the id does.
//!
//! Destroying an id cancels its query, and `ib_sa_cancel_query` uses the query's MAD after it has
//! dropped the lock. An answer or a timeout at that moment frees the MAD under it.

use crate::device::Device;
use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{CondVar, Mutex},
};
use os::loan::Loan;

#[derive(Clone, Copy, PartialEq, Eq)]
enum QueryState {
    Idle,
    Outstanding,
    Closed,
}

/// Whether an id has a query, and the device that it holds.
#[pin_data]
pub(super) struct PathQuery {
    #[pin]
    state: Mutex<(QueryState, Loan<Device>)>,
    #[pin]
    ended: CondVar,
}

impl PathQuery {
    pub(super) fn new(device: Loan<Device>) -> impl PinInit<Self> {
        pin_init!(Self {
            state <- new_mutex!((QueryState::Idle, device)),
            ended <- new_condvar!(),
        })
    }

    /// Holds `device` and sends the query with `send`, unless the id is about to be destroyed.
    pub(super) fn start(&self, device: &Loan<Device>, send: impl FnOnce() -> Result) -> Result {
        let mut state = self.state.lock();
        if state.0 != QueryState::Idle {
            return Err(EINVAL);
        }
        state.1 = device.clone();
        send()?;
        state.0 = QueryState::Outstanding;
        Ok(())
    }

    /// Notes that the CM no longer has a query for the id.
    pub(super) fn end(&self) {
        let mut state = self.state.lock();
        if state.0 == QueryState::Outstanding {
            state.0 = QueryState::Idle;
            self.ended.notify_all();
        }
    }

    /// Whether a query is outstanding. If none is, it allows no other.
    pub(super) fn is_outstanding(&self) -> bool {
        let mut state = self.state.lock();
        if state.0 == QueryState::Idle {
            state.0 = QueryState::Closed;
        }
        state.0 == QueryState::Outstanding
    }

    /// Sleeps until an outstanding query is answered or times out, and allows no other.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        while state.0 == QueryState::Outstanding {
            self.ended.wait(&mut state);
        }
        state.0 = QueryState::Closed;
    }
}
