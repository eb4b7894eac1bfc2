// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Checking a peer's request to connect, and finding its connection.

use super::{
    addresses::{self, gid_of},
    connect,
    connection::Conn,
    counters::Counter,
    transport::Registered,
};
use os::{loan::Loan, net::Address};
use proto::rds::{
    connect::{Ends, REJECTION},
    connector::Answer,
};
use rdma::cm::{self, ConnectRequest};
use rds::Origin;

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
        let scope = handshake.scope();
        let local = Address { ip: local, scope };
        // On InfiniBand, a stale ARP entry brings requests for an address that has left.
        let Some(our_gid) = gid_of(local) else {
            return;
        };
        // And the former owner of one that has come may still be asking from it.
        let [_, their_gid] = handshake.gids();
        if gid_of(Address { ip: remote, scope }).is_some_and(|gid| gid.octets() != their_gid) {
            return;
        }
        let origin = Origin::Peer(their_gid);
        let conn = match transport.connection_for(local, remote, theirs.tos, origin) {
            Ok(connection) => Conn(connection),
            Err(error) => return transport.warn(format_args!("rejected {remote}: {error:?}")),
        };

        // A shutdown takes the mutex too, so it cannot miss the attempt.
        let mut control = conn.peer().control.lock();
        match control
            .connector
            .request(&conn, &theirs, !our_gid.is_on(device))
        {
            Answer::Reject(action) => conn.act(action),
            Answer::Accept => {
                let accept = |_| connect::accept(conn, &mut control, request, &theirs);
                conn.check(addresses::locate(conn).and_then(accept));
            }
        }
    }
}
