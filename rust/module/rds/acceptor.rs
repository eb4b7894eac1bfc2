// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Checking a peer's request to connect, and finding its connection.

use super::{
    addresses::{self, gid_of},
    connect,
    connection::Conn,
    counters::Counter,
    partners::path_of,
    transport::Registered,
};
use os::{loan::Loan, net::Address};
use proto::rds::{
    connect::{Ends, Terms, REJECTION},
    connector::Answer,
    failover::{Call, Kind, Unproven},
};
use rdma::cm::{self, ConnectRequest};
use rds::Origin;

pub(super) struct Acceptor(pub(super) Loan<Registered>);

impl cm::Acceptor for Acceptor {
    const REJECTION: &'static [u8] = &REJECTION;

    fn request(&self, request: ConnectRequest<'_>) {
        match Unproven::of(request.private_data()) {
            Some(call) => take_call(&self.0, request, &call),
            None => take_request(&self.0, request),
        };
    }
}

fn connection_for<'a>(
    transport: &'a Registered,
    request: &ConnectRequest<'_>,
    [local, remote]: [Address; 2],
    tos: u8,
) -> Option<Conn<'a>> {
    let [_, their_gid] = request.handshake().gids();
    let found = transport.connection_for(local, remote.ip, tos, Origin::Peer(their_gid));
    let warn = |error: &_| transport.warn(format_args!("rejected {}: {error:?}", remote.ip));
    found.inspect_err(warn).ok().map(Conn)
}

/// Takes a request by address. Here and below, `None` means that it has not reached its connection.
fn take_request(transport: &Registered, request: ConnectRequest<'_>) -> Option<()> {
    let handshake = request.handshake();
    let (local, remote) = handshake.addresses()?;
    let device = handshake
        .device()
        .ok()
        .filter(|it| it.is_channel_adapter())?;
    let theirs = (Ends { local, remote }).negotiate(request.private_data());
    let theirs = theirs.inspect_err(|refusal| {
        transport.counters.count(Counter::BadConnectData);
        transport.warn(format_args!(
            "rejected {remote}: bad connect data: {refusal}"
        ));
    });
    let (theirs, scope, gids) = (theirs.ok()?, handshake.scope(), handshake.gids());
    let ends @ [local, remote] = [local, remote].map(|ip| Address { ip, scope });
    // On InfiniBand, a stale ARP entry brings requests for an address that has left.
    let is_stray = !gid_of(local)?.is_on(device);
    // And the former owner of one that has come may still be asking from it.
    if gid_of(remote).is_some_and(|gid| gid.octets() != gids[1]) {
        return None;
    }
    let conn = connection_for(transport, &request, ends, theirs.tos)?;
    if conn.with_link(|now, it, known| it.refuses(now, &known.partner, gids)) != Some(true) {
        answer(conn, request, &theirs, is_stray, None);
    }
    Some(())
}

/// Takes a request between two ports.
fn take_call(transport: &Registered, request: ConnectRequest<'_>, call: &Unproven) -> Option<()> {
    let handshake = request.handshake();
    let record = handshake.path()?;
    let (path, [our_gid, _]) = (path_of(&record), record.gids);
    let adapter = transport.adapters.find(handshake.device().ok()?).ok()?;
    let endpoint = adapter.endpoint(handshake.port(), our_gid)?;
    let shared = transport
        .partners
        .find(call.ends(), &endpoint, record.terms.pkey);
    let opened = shared.and_then(|shared| {
        let known = shared.lock();
        let call = known.partner.open(call, path)?;
        Some((call, known.partner.seal(&call.answer(), path)?, known.scope))
    });
    // It is not logged: a peer that knew this host before a reboot sends them in good faith.
    let Some((call, reply, scope)) = opened else {
        transport.counters.count(Counter::Unproven);
        return None;
    };
    let ends @ [local, remote] =
        [call.ends.local, call.ends.remote].map(|ip| Address { ip, scope });
    if gid_of(local).is_none() || gid_of(remote).is_some() {
        return None;
    }
    if matches!(call.kind, Kind::Plea | Kind::Complaint | Kind::Claim) {
        let conn = connection_for(transport, &request, ends, call.terms.tos)?;
        let mut control = conn.peer().control.lock();
        conn.link_up().ok()?;
        let is_new =
            conn.with_link(|now, it, known| it.admit(now, &mut known.partner, &call, path))?;
        match call.kind {
            Kind::Claim if is_new => {
                drop(control);
                answer(conn, request, &call.terms, false, Some(&call));
                transport.steering.now();
                return Some(());
            }
            _ if is_new => conn.act(control.connector.note_plea(&conn)),
            _ => {}
        }
        drop(control);
        transport.steering.now();
    }
    request.reject(&reply);
    Some(())
}

fn answer(
    conn: Conn<'_>,
    request: ConnectRequest<'_>,
    theirs: &Terms,
    is_stray: bool,
    claim: Option<&Call>,
) {
    // A shutdown takes the mutex too, so it cannot miss the attempt.
    let mut control = conn.peer().control.lock();
    match control.connector.request(&conn, theirs, is_stray) {
        Answer::Reject(action) => conn.act(action),
        Answer::Accept => {
            let accept = |_| connect::accept(conn, &mut control, request, theirs, claim);
            conn.check(addresses::locate(conn).and_then(accept));
        }
    }
}
