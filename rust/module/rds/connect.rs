// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Making the CM calls that the connector asks for.

use super::{
    addresses,
    completions::Completions,
    connection::Conn,
    local,
    peer::{Attempt, Call, Control, Route},
    qp::Qp,
    reason::Reason,
    settings,
    transport::Connection,
};
use kernel::{prelude::*, static_lock_class, sync::atomic::Relaxed};
use os::{loan::Loan, net::Namespace, work::Deferred};
use proto::rds::{
    connect::Terms,
    connection::Connection as _,
    connector::{Connector, Event, Role, Step, Wishes},
    queue::RecvQueue,
    sender::{Config, Sender},
};
use rdma::{
    cm::{self, ConnectRequest, Handshake, Id},
    cq::Poller,
};

/// The bits of a type of service that are its service level.
const SL_MASK: u8 = 0xf;

/// Answers `rds.ko`'s call to connect.
pub(super) fn start(conn: Conn<'_>) {
    let mut control = conn.peer().control.lock();
    let is_congested = || conn.0.remote_congestion().any(|word| word != 0);
    if !control.connector.tries(&conn, is_congested) {
        conn.transport()
            .admission
            .set_active(&conn.peer().charge, false);
        return conn.0.park();
    }
    drop(control);
    conn.check(addresses::locate(conn).and_then(|is_local| {
        match is_local && local::attach(conn)? {
            true => Ok(()),
            false => initiate(conn),
        }
    }));
}

fn initiate(conn: Conn<'_>) -> Result {
    let mut control = conn.peer().control.lock();
    if !control.connector.initiate(&conn) {
        return Ok(());
    }
    let (local, remote) = (conn.0.local(), conn.0.remote());
    let (adapter, _) = conn
        .transport()
        .adapters
        .owner_of(local)
        .ok_or(EADDRNOTAVAIL)?;
    let device = adapter.domain.device().clone();
    let id = Id::new(Namespace::initial(), device, Events(conn.0.lend()))?;
    let attempt = control.attempt.insert(Attempt {
        qp: None,
        id,
        adapter,
    });
    attempt
        .id
        .resolve_address(local, remote, conn.ends().listener_port())
}

/// Replies to a request that the connector has accepted.
pub(super) fn accept(
    conn: Conn<'_>,
    control: &mut Control,
    request: ConnectRequest<'_>,
    theirs: &Terms,
) -> Result {
    let adapter = conn
        .transport()
        .adapters
        .find(request.handshake().device()?)?;
    let device = adapter.domain.device().clone();
    let (id, mut handshake) = request.adopt(device, Events(conn.0.lend()))?;
    let attempt = control.attempt.insert(Attempt {
        qp: None,
        id,
        adapter,
    });
    let call = Call(take_first_frame, conn.0.lend());
    let call = Deferred::new(call, c"first_frame", static_lock_class!())?;
    *conn.peer().on_first_frame.lock() = Some(call);
    offer(
        conn,
        &mut control.connector,
        attempt,
        &mut handshake,
        Some(theirs),
    )
}

/// Lets the first frame stand for an RTU that is late or lost.
///
/// The CM is not told, and gets its RTU by resending the REP. After `rdma_notify` only a work item
/// would cancel that REP, and not if the connection had ended first. Destroying the id would then
/// wait for over a minute, until the REP had used up its retries.
fn take_first_frame(connection: &Connection) {
    let conn = Conn(connection);
    let mut control = conn.peer().control.lock();
    if control.connector.event(&conn, Event::Established) == Step::Complete {
        conn.check(complete(conn, &mut control));
    }
}

/// Makes the QP, and offers it to the peer in a REQ, or in the REP to `theirs`.
fn offer(
    conn: Conn<'_>,
    connector: &mut Connector,
    attempt: &mut Attempt,
    handshake: &mut Handshake<'_>,
    theirs: Option<&Terms>,
) -> Result {
    if attempt.qp.is_some() {
        return Err(EALREADY);
    }
    if conn.peer().remote.lock().is_local() {
        conn.peer().was_wired.store(true, Relaxed);
    }
    let (transport, limits) = (conn.transport(), &conn.transport().limits);
    let adapter = transport.adapters.find(handshake.device()?)?;
    let owner = transport.adapters.owner_of(conn.0.local());
    if owner.is_none_or(|(owner, _)| owner.device() != adapter.device()) {
        transport.has_strays.store(true, Relaxed);
    }
    let qp = attempt.qp.insert(Qp::new(adapter, handshake, limits)?);
    let wishes = Wishes {
        max_recv_wr: qp.pair.cap().max_recv_wr,
        flow_control: settings::FLOW_CONTROL.get() != 0,
        packing: limits.packing,
    };
    let ours = connector.offer(wishes, theirs).ok_or(EINVAL)?;
    let data = conn.ends().encode(&ours.terms);
    let (data, param) = (data.as_slice(), &limits.conn_param);
    match theirs {
        Some(theirs) => {
            start_queues(conn, connector, qp, theirs)?;
            handshake.accept(&qp.pair, param, data)?;
        }
        None => handshake.connect(&qp.pair, param, data, Some(conn.tos() & SL_MASK))?,
    }
    qp.path.sl = handshake.service_level();
    Ok(())
}

/// Posts the receives, so that the peer need not wait for them, and starts sending and receiving.
fn start_queues(conn: Conn<'_>, connector: &mut Connector, qp: &mut Qp, theirs: &Terms) -> Result {
    let ours = *connector.attempt().ok_or(EINVAL)?;
    let (framing, _) = ours.terms.framing(theirs);
    let allocated = qp.allocate(framing, ours.chunk, &conn.transport().counters);
    let (sq, mut rq) = allocated.inspect_err(|_| connector.note_no_memory())?;
    rq.refill()?;
    let config = Config {
        ours: ours.terms,
        theirs: *theirs,
        generation: conn.peer().generation,
        max_send_wr: qp.pair.cap().max_send_wr,
        max_unsignaled_wr: settings::MAX_UNSIGNALED_WR.get(),
        buffer_size: ours.chunk.bytes(),
        has_mrs: qp.adapter.has_send_mrs(),
    };
    let completions = Completions::new(conn, rq, framing)?;
    *conn.peer().route.lock() = Some(Route::Wire(Sender::new(sq, &config)));
    qp.poller = Some(Poller::start(qp.pair.completions().clone(), completions)?);
    Ok(())
}

fn complete(conn: Conn<'_>, control: &mut Control) -> Result {
    let (attempt, qp) = control
        .connector
        .attempt()
        .zip(control.qp())
        .ok_or(EINVAL)?;
    conn.transport().notice(format_args!(
        "{conn}: connected on {}, version {}",
        qp.adapter.device().name(),
        attempt.terms.version
    ));
    *conn.peer().path.lock() = qp.path;
    let [_, their_gid] = qp.path.gids;
    conn.with_remote(|remote| remote.note_path(their_gid, attempt.role == Role::Active));
    conn.connected(control);
    Ok(())
}

fn advance(
    conn: Conn<'_>,
    control: &mut Control,
    handshake: &mut Handshake<'_>,
    cm_event: cm::Event<'_>,
) -> Result<(), Reason> {
    let (event, end) = match cm_event {
        cm::Event::AddrResolved => (Event::AddrResolved, None),
        cm::Event::RouteResolved => (Event::RouteResolved, None),
        cm::Event::ConnectResponse(data) => (Event::Reply(data), None),
        cm::Event::Established => (Event::Established, None),
        cm::Event::Ended(ending) if ending.is_refusal() => (Event::Rejected, Some(ending)),
        cm::Event::Ended(ending) => (Event::Ended, Some(ending)),
    };
    let (connector, Some(attempt)) = (&mut control.connector, &mut control.attempt) else {
        return Ok(());
    };
    match connector.event(&conn, event) {
        Step::Wait => {}
        Step::End => return Err(Reason::Ended(end.ok_or(EINVAL)?)),
        Step::Reset(cause) => return Err(cause.into()),
        Step::ResolveRoute => {
            // The address may have moved, or be on two adapters.
            attempt.adapter = conn.transport().adapters.find(handshake.device()?)?;
            handshake.resolve_route(attempt.adapter.domain.device(), conn.tos())?;
        }
        Step::Connect => offer(conn, connector, attempt, handshake, None)?,
        Step::Confirm(theirs) => {
            let qp = attempt.qp.as_mut().ok_or(EINVAL)?;
            start_queues(conn, connector, qp, &theirs)?;
            handshake.establish(&qp.pair, &conn.transport().limits.conn_param)?;
            complete(conn, control)?;
        }
        Step::Complete => complete(conn, control)?,
    }
    Ok(())
}

struct Events(Loan<Connection>);

impl cm::EventHandler for Events {
    fn event(&self, handshake: &mut Handshake<'_>, event: cm::Event<'_>) {
        let conn = Conn(&self.0);
        let mut control = conn.peer().control.lock();
        conn.check(advance(conn, &mut control, handshake, event));
    }
}
