// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Following addresses as they move between ports and between hosts.
//!
//! The core's connection is to an address, and outlasts its moves. A move resets it, and
//! connecting again finds the new owner.

use super::{link::Link, reason::Reason, Connection, Registered};
use kernel::{prelude::*, static_lock_class};
use os::net::Namespace;
use os::{
    loan::{Lender, Loan},
    net::Address,
    work::{Deferred, Job},
};
use proto::rds::CONGESTION_MAP_SIZE;
use rdma::{
    changes::{Change, Observer},
    gid::LocalGid,
};
use rds::State;

/// For how long an address that has been added, and is not yet usable, is not sought elsewhere.
/// IPv6 looks for a duplicate first, which takes up to two seconds by default.
const TENTATIVE_SECONDS: u32 = 5;

/// What is known of where a connection's remote address is.
#[derive(Default)]
pub(super) struct Whereabouts {
    /// Whether this host has it. The core keeps one congestion map for an address, which this
    /// host's sockets then change.
    pub(super) is_local: bool,
    /// The same, for the sender whose sequence numbers the core remembers.
    was_local: bool,
    /// Whether that map holds what another host has said.
    has_foreign_map: bool,
    /// The seconds since this host added it, until it is found to be usable or is removed.
    tentative: Option<u32>,
    /// The GID that IPoIB last had for it.
    neighbour: Option<[u8; 16]>,
}

impl Whereabouts {
    fn set_local(&mut self, connection: &Connection, is_local: bool) {
        static UNCONGESTED: [u8; CONGESTION_MAP_SIZE] = [0; CONGESTION_MAP_SIZE];

        self.is_local = is_local;
        // Nothing else would ever clear the ports that were congested over there.
        if is_local && core::mem::take(&mut self.has_foreign_map) {
            connection.set_remote_congestion(&UNCONGESTED);
        }
    }

    /// Takes a map from the wire, unless it is a stale copy of the live one.
    pub(super) fn take_map(&mut self, connection: &Connection, map: &[u8; CONGESTION_MAP_SIZE]) {
        if !self.is_local {
            self.has_foreign_map = true;
            connection.set_remote_congestion(map);
        }
    }

    /// Notes the far end of a new link.
    pub(super) fn note_path(&mut self, gid: [u8; 16], is_from_neighbour: bool) {
        if is_from_neighbour || self.neighbour.is_none() {
            self.neighbour = Some(gid);
        }
    }
}

/// Finds out where the addresses are now. Returns whether this host has both, or fails if it has
/// lost its own. The connection must count as connecting, so that a later move resets it.
pub(super) fn locate(connection: &Connection) -> Result<bool> {
    let mut known = connection.peer().whereabouts.lock();
    known.set_local(
        connection,
        LocalGid::of(Namespace::initial(), connection.remote()).is_some(),
    );
    if known.is_local {
        known.tentative = None;
    }
    let is_coming = known
        .tentative
        .is_some_and(|seconds| seconds < TENTATIVE_SECONDS);
    if is_coming || LocalGid::of(Namespace::initial(), connection.local()).is_none() {
        return Err(EADDRNOTAVAIL);
    }
    Ok(known.is_local)
}

/// Counts a second. No notifier tells when a tentative address becomes usable.
pub(super) fn tick(connection: &Connection) -> Result<(), Reason> {
    let mut known = connection.peer().whereabouts.lock();
    let Some(seconds) = known.tentative else {
        return Ok(());
    };
    if LocalGid::of(Namespace::initial(), connection.remote()).is_none() {
        known.tentative = Some(seconds.saturating_add(1));
        return Ok(());
    }
    known.tentative = None;
    known.set_local(connection, true);
    Err(Reason::Moved)
}

/// Called before anything is delivered from the remote address. Another host counts its messages
/// apart, so the core must not take those that it resends for duplicates.
pub(super) fn expect_sender(connection: &Connection, is_local: bool) {
    let mut known = connection.peer().whereabouts.lock();
    if core::mem::replace(&mut known.was_local, is_local) != is_local {
        connection.forget_received();
    }
}

/// Whether `change` to the remote address ends what the connection has.
fn outdates(connection: &Connection, change: Change) -> bool {
    let mut known = connection.peer().whereabouts.lock();
    match change {
        Change::Added => {
            let is_new = !known.is_local;
            if is_new {
                known.tentative = Some(0);
            }
            known.set_local(connection, true);
            is_new
        }
        // Connecting again finds out whether another interface has it.
        Change::Removed => {
            known.tentative = None;
            known.is_local
        }
        // A former owner that runs rds_rdma keeps the connection, and acknowledges all that comes.
        Change::Resolved(gid) => {
            let has_changed = known.neighbour.replace(gid).is_some_and(|last| last != gid);
            let [_, far_end] = connection.peer().path.lock().gids;
            has_changed && !known.is_local && (connection.state() != State::Up || far_end != gid)
        }
    }
}

/// Resets within the call that moves an address, so that no later message takes the old way.
#[derive(Clone)]
pub(super) struct Follower(pub(super) Loan<Registered>);

impl Observer for Follower {
    fn changed(&self, address: Address, change: Change) {
        for connection in self.0.connections() {
            let is_outdated = connection.remote().is(address) && outdates(connection, change);
            if is_outdated || (change == Change::Removed && connection.local().is(address)) {
                Reason::Moved.reset(connection);
            }
        }
    }
}

/// Resets the links whose GID has left their adapter.
pub(super) struct GidCheck(Loan<Registered>);

impl GidCheck {
    pub(super) fn new(transport: Loan<Registered>) -> Result<Lender<Deferred<Self>>> {
        Deferred::new(Self(transport), c"GidCheck", static_lock_class!()).and_then(Lender::new)
    }
}

impl Job for GidCheck {
    fn run(&self) {
        for connection in self.0.connections() {
            let control = connection.peer().control.lock();
            if control.link().is_some_and(Link::has_lost_gid) {
                Reason::GidRemoved.reset(connection);
            }
        }
    }
}
