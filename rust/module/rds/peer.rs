// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What is kept for a connection across reconnects.

use super::{attempt::Attempt, reason::Reason, sender::Sender, Connection};
use core::fmt;
use kernel::{
    new_mutex,
    prelude::*,
    static_lock_class,
    sync::{
        atomic::{Atomic, Relaxed},
        Mutex,
    },
};
use proto::rds::connect::Version;
use rdma::{device::Device, os::lock::SpinLockBh};

#[pin_data]
pub(super) struct Peer {
    #[pin]
    pub(super) control: Mutex<Control>,
    /// Present while the attempt has a link.
    #[pin]
    pub(super) sender: SpinLockBh<Option<Sender>>,
    /// Set while a message waits for room, with all before it posted. Changed under `sender`, and
    /// read without it, since under load most calls to transmit find just this.
    pub(super) ring_full: Atomic<bool>,
    /// The last message that the link has sent in full, and so the most that can be acknowledged.
    pub(super) last_sent: Atomic<u64>,
    #[pin]
    pub(super) last_reset: SpinLockBh<Option<Reason>>,
}

/// The state of connecting.
pub(super) struct Control {
    /// Present from the start of an attempt until the core shuts it down.
    pub(super) attempt: Option<Attempt>,
    /// The version that the next request proposes.
    pub(super) proposal: Version,
}

impl Peer {
    pub(super) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            control <- new_mutex!(Control { attempt: None, proposal: Version::V4_1 }),
            sender <- SpinLockBh::new(None, c"Peer::sender", static_lock_class!()),
            ring_full: Atomic::new(false),
            last_sent: Atomic::new(0),
            last_reset <- SpinLockBh::new(None, c"Peer::last_reset", static_lock_class!()),
        })
    }

    pub(super) fn uses(&self, device: &Device) -> bool {
        let control = self.control.lock();
        let link = control.attempt.as_ref().and_then(Attempt::link);
        link.is_some_and(|link| link.pair().device() == device)
    }

    pub(super) fn shut_down(&self) {
        // Both are dropped outside their locks: the id waits for a handler that takes the mutex,
        // and the queue pair sleeps.
        let attempt = self.control.lock().attempt.take();
        let sender = self.sender.lock().take();
        drop(sender);
        drop(attempt);
        self.ring_full.store(false, Relaxed);
        self.last_sent.store(0, Relaxed);
    }
}

/// A connection's name in the log.
pub(super) struct Name<'a>(pub(super) &'a Connection);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.0.local().ip, self.0.remote().ip)?;
        match self.0.tos() {
            0 => Ok(()),
            tos => write!(f, " tos {tos}"),
        }
    }
}
