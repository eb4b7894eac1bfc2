// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Deciding on a peer's request to connect.

use super::{
    addresses, attempt, counters::Counter, peer::Control, reason::Reason, Connection, Registered,
};
use core::mem::take;
use os::net::Namespace;
use os::{loan::Loan, net::Address};
use proto::rds::connect::{Ends, REJECTION};
use rdma::{
    cm::{self, ConnectRequest},
    gid::LocalGid,
};
use rds::{Origin, State};

/// When both ends connect at once, the one with the higher address leaves it to the other for so
/// long. The core tries again within a second.
const YIELD_SECONDS: u32 = 3;

/// An attempt of this age, while the peer's requests get through, is waiting for a timeout.
const STALLED_SECONDS: u32 = 2;

/// For how long we try to connect from an address's own adapter, where its keys are, before a
/// request that has reached another will do.
const STRAY_SECONDS: u32 = 5;

pub(super) struct Acceptor(pub(super) Loan<Registered>);

impl cm::Acceptor for Acceptor {
    const REJECTION: &'static [u8] = &REJECTION;

    fn request(&self, request: ConnectRequest<'_>) {
        let transport = &*self.0;
        let handshake = request.handshake();
        let Some((local, remote)) = handshake.addresses() else {
            return;
        };
        let Some(device) = handshake.device().ok().filter(|it| it.is_channel_adapter()) else {
            return;
        };
        let theirs = match (Ends { local, remote }).negotiate(request.private_data()) {
            Ok(theirs) => theirs,
            Err(refusal) => {
                transport.counters.count(Counter::BadConnectData);
                transport.warn(format_args!(
                    "rejected {remote}: bad connect data: {refusal}"
                ));
                return;
            }
        };
        let local = Address {
            ip: local,
            scope: handshake.scope(),
        };
        // On InfiniBand, a stale ARP entry brings requests for an address that has left.
        let Some(our_gid) = LocalGid::of(Namespace::initial(), local) else {
            return;
        };
        // And the former owner of one that has come may still be asking from it.
        let [_, their_gid] = handshake.gids();
        if LocalGid::of(
            Namespace::initial(),
            Address {
                ip: remote,
                ..local
            },
        )
        .is_some_and(|gid| gid.octets() != their_gid)
        {
            return;
        }
        let origin = Origin::Peer(their_gid);
        let connection = match transport.connection_for(local, remote, theirs.tos, origin) {
            Ok(connection) => connection,
            Err(error) => return transport.warn(format_args!("rejected {remote}: {error:?}")),
        };

        // A shutdown takes the mutex too, so it cannot miss the attempt.
        let mut control = connection.peer().control.lock();
        // By default, Linux answers ARP for any of its addresses on each port in the subnet.
        if !our_gid.is_on(device) && *control.stray_seconds.get_or_insert(STRAY_SECONDS) != 0 {
            control.yield_seconds = 0;
            return match connection.state() {
                State::Up => Reason::Stale.reset(connection),
                _ => connection.wake(),
            };
        }
        let awaited = connection.state() == State::Connecting && take(&mut control.awaits_request);
        if !awaited && !connection.begin_accepting() {
            return make_way(connection, &mut control);
        }
        let accept = |_| attempt::accept(connection, &mut control, request, &theirs);
        if let Err(error) = addresses::locate(connection).and_then(accept) {
            Reason::Local(error).reset(connection);
        }
    }
}

/// Deals with what is in the way of a request, which is rejected, so that the peer's next one is
/// not.
fn make_way(connection: &Connection, control: &mut Control) {
    let yields = connection.local().ip > connection.remote().ip;
    if yields {
        control.yield_seconds = YIELD_SECONDS;
    }
    match (connection.state(), &control.attempt) {
        (State::Connecting, Some(ours)) if ours.initiated => {
            connection.transport().counters.count(Counter::ConnectRaced);
            if yields || ours.seconds >= STALLED_SECONDS {
                Reason::Overtaken.reset(connection);
            }
        }
        // A peer that asks again has given up what it asked for before.
        (State::Connecting, Some(_)) | (State::Up, _) => Reason::Stale.reset(connection),
        (State::Connecting, None) | (State::Down | State::Closing, _) => {}
    }
}
