// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Where a connection's addresses are, as the kernel's tables and notifiers tell.

use super::{connection::Conn, partners::random_key, transport::Registered};
use kernel::{prelude::*, sync::atomic::Relaxed};
use os::{
    loan::Loan,
    net::{Address, Namespace},
    series::EADDRNOTAVAIL,
};
use proto::rds::{failover::Millis, remote, reset::Cause};
use rdma::{
    changes::{Change, Observer},
    gid::LocalGid,
};
use rds::State;

/// How long rdma_cm has to notice an ARP reply.
const RESOLVED_WITHIN: Millis = 100;

/// The GID of an address that this host can use.
pub(super) fn gid_of(address: Address) -> Option<LocalGid> {
    LocalGid::of(Namespace::initial(), address)
}

/// Finds out where the addresses are now. Returns whether this host has both, or fails if it has
/// lost its own. The connection must count as connecting, so that a later move resets it.
pub(super) fn locate(conn: Conn<'_>) -> Result<bool> {
    let is_local = conn.with_remote(|remote| {
        let may_try = remote.locate(gid_of(conn.0.remote()).is_some());
        match may_try && gid_of(conn.0.local()).is_some() {
            true => Ok(remote.is_local()),
            false => Err(EADDRNOTAVAIL),
        }
    })?;
    conn.link_up().map(|()| is_local)
}

/// Whether `change` to the remote address ends what the connection has.
fn outdates(conn: Conn<'_>, change: Change) -> bool {
    let change = match change {
        Change::Added => remote::Change::Added,
        Change::Removed => remote::Change::Removed,
        Change::Resolved(gid) => remote::Change::Resolved(gid),
    };
    conn.with_remote(|remote| {
        let [_, far_end] = conn.peer().path.lock().gids;
        remote.change(change, (conn.0.state() == State::Up).then_some(far_end))
    })
}

/// Resets within the call that moves an address, so that no later message takes the old way.
#[derive(Clone)]
pub(super) struct Follower(pub(super) Loan<Registered>);

impl Observer for Follower {
    fn changed(&self, address: Address, change: Change) {
        for conn in self.0.connections().map(Conn) {
            let is_outdated = conn.0.remote().is(address) && outdates(conn, change);
            if is_outdated {
                conn.with_link(|_, _, known| match change {
                    Change::Resolved(gid) => known.partner.locate(gid, random_key),
                    _ => known.partner.forget(random_key()),
                });
            }
            match change {
                _ if is_outdated => conn.restart(Cause::Moved),
                Change::Removed if conn.0.local().is(address) => conn.restart(Cause::Moved),
                Change::Added if conn.0.local().is(address) => conn.0.hurry(),
                Change::Resolved(_)
                    if conn.0.remote().is(address) && conn.0.state() == State::Connecting =>
                {
                    conn.peer().has_neighbour.store(true, Relaxed);
                    self.0.resolving.within(RESOLVED_WITHIN);
                }
                _ => {}
            }
        }
    }

    fn relinked(&self) {
        self.0.survey.now();
    }
}
