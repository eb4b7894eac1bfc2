// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What is kept for a connection across reconnects.

use super::{
    addresses::Whereabouts,
    admission::Charge,
    attempt::Attempt,
    buffers::Receives,
    link::{Link, LARGE_CHUNK},
    local::Attachment,
    operations,
    payload::Budget,
    reason::Reason,
    route::Route,
    Connection,
};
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
use os::lock::SpinLockBh;
use proto::rds::{connect::Version, idle::Parking};
use rdma::{device::Device, ChunkSize};
use rds::{Origin, PathInfo};

#[pin_data]
pub(super) struct Peer {
    #[pin]
    pub(super) control: Mutex<Control>,
    /// Present while there is a started link, or an attachment.
    #[pin]
    pub(super) route: SpinLockBh<Option<Route>>,
    /// Set while a message waits for room, with all before it posted. Changed under `route`, and
    /// read without it, since under load most calls to transmit find just this.
    pub(super) stalled: Atomic<bool>,
    /// The last message that the link has sent in full, and so the most that can be acknowledged.
    pub(super) last_sent: Atomic<u64>,
    /// Tells this connection's sequence numbers from those of one before a reboot or a reload.
    pub(super) generation: u64,
    /// The peer's, or 0 if its last link may have had another.
    pub(super) their_generation: Atomic<u64>,
    /// What its unread messages take up.
    pub(super) unread: Budget,
    pub(super) charge: Charge,
    pub(super) receives: Receives,
    #[pin]
    pub(super) whereabouts: SpinLockBh<Whereabouts>,
    /// Whether it has ever had a link within this host.
    pub(super) was_wired: Atomic<bool>,
    /// Set while it still counts as up after a refusal, which is then the cause of its reset.
    pub(super) has_refused: Atomic<bool>,
    /// Valid while it is up.
    #[pin]
    pub(super) path: SpinLockBh<PathInfo>,
    #[pin]
    pub(super) last_reset: SpinLockBh<Option<Reason>>,
}

/// The state of connecting.
pub(super) struct Control {
    /// Present from the start of an attempt until the core shuts it down.
    pub(super) attempt: Option<Attempt>,
    /// Present instead while it is up within this host.
    pub(super) attachment: Option<Attachment>,
    /// The version that the next request proposes.
    pub(super) proposal: Version,
    /// For how much longer connecting is left to the peer, which has shown that it is trying.
    pub(super) yield_seconds: u32,
    /// Whether the core counts it as connecting meanwhile.
    pub(super) awaits_request: bool,
    /// For how much longer requests are rejected that reach another adapter than the address's.
    pub(super) stray_seconds: Option<u32>,
    /// What the next link's buffers are cut from.
    pub(super) chunk: ChunkSize,
    pub(super) parking: Parking,
}

impl Control {
    fn new() -> Self {
        Self {
            attempt: None,
            attachment: None,
            proposal: Version::V4_1,
            yield_seconds: 0,
            awaits_request: false,
            stray_seconds: None,
            chunk: LARGE_CHUNK,
            parking: Parking::default(),
        }
    }

    pub(super) fn link(&self) -> Option<&Link> {
        self.attempt.as_ref()?.link()
    }
}

impl Peer {
    pub(super) fn new(origin: Origin) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            control <- new_mutex!(Control::new()),
            route <- SpinLockBh::new(None, c"Peer::route", static_lock_class!()),
            stalled: Atomic::new(false),
            last_sent: Atomic::new(0),
            generation: os::random() | 1,
            their_generation: Atomic::new(0),
            unread: Budget::new(),
            charge: Charge::new(origin),
            receives: Receives::new(),
            whereabouts <- SpinLockBh::new(
                Whereabouts::default(),
                c"Peer::whereabouts",
                static_lock_class!(),
            ),
            was_wired: Atomic::new(false),
            has_refused: Atomic::new(false),
            path <- SpinLockBh::new(PathInfo::default(), c"Peer::path", static_lock_class!()),
            last_reset <- SpinLockBh::new(None, c"Peer::last_reset", static_lock_class!()),
        })
    }

    pub(super) fn uses(&self, device: &Device) -> bool {
        let control = self.control.lock();
        control.attempt.as_ref().is_some_and(|it| it.uses(device))
            || control
                .attachment
                .as_ref()
                .is_some_and(|it| it.uses(device))
    }

    pub(super) fn shut_down(&self) {
        // All are dropped outside their locks: the id waits for a handler that takes the mutex,
        // and the queue pair sleeps.
        let mut control = self.control.lock();
        let mut ended = (control.attempt.take(), control.attachment.take());
        control.awaits_request = false;
        drop(control);
        if let (Some(attempt), _) = &mut ended {
            attempt.stop();
        }
        let route = self.route.lock().take();
        if let Some(Route::Wire(mut sender)) = route {
            operations::drain(&mut sender.queue);
        }
        drop(ended);
        self.stalled.store(false, Relaxed);
        self.last_sent.store(0, Relaxed);
        self.has_refused.store(false, Relaxed);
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
