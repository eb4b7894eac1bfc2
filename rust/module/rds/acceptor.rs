// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Deciding on a peer's request to connect.

use super::{attempt, counters::Counter, reason::Reason, Registered};
use proto::rds::connect::{Ends, REJECTION};
use rdma::{
    address::Address,
    cm::{self, Request},
    os::loan::Loan,
    rds::State,
};

pub(super) struct Acceptor(pub(super) Loan<Registered>);

impl cm::Acceptor for Acceptor {
    const REJECTION: &'static [u8] = &REJECTION;

    fn request(&self, request: Request<'_>) {
        let transport = &*self.0;
        let handshake = request.handshake();
        let Some((local, remote)) = handshake.addresses() else {
            return;
        };
        if !handshake
            .device()
            .is_ok_and(|device| device.is_channel_adapter())
        {
            return;
        }
        let theirs = match (Ends { local, remote }).negotiate(request.data()) {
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
        let connection = match transport.connection_for(local, remote, theirs.tos) {
            Ok(connection) => connection,
            Err(error) => return transport.warn(format_args!("rejected {remote}: {error:?}")),
        };

        // A shutdown takes the mutex too, so it cannot miss the attempt.
        let mut control = connection.peer().control.lock();
        if connection.begin_accepting() {
            if let Err(error) = attempt::accept(connection, &mut control, request, &theirs) {
                Reason::Local(error).reset(connection);
            }
            return;
        }
        // The request is rejected, and the core's random back-off lets one side get in first.
        match connection.state() {
            State::Up => Reason::Stale.reset(connection),
            State::Connecting => transport.counters.count(Counter::ConnectRaced),
            State::Down | State::Closing => {}
        }
    }
}
