// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! One try at connecting, from either side.

use super::{
    adapters::Adapter,
    link::{Link, LARGE_CHUNK},
    parking,
    peer::{Control, Name},
    reason::Reason,
    settings, Connection,
};
use kernel::{prelude::*, sync::Arc};
use os::{loan::Loan, net::Namespace};
use proto::rds::connect::{Ends, Terms, Version};
use rdma::{
    cm::{self, ConnectRequest, Event, Handshake, Id},
    device::Device,
    ChunkSize,
};
use rds::State;

/// The bits of a type of service that are its service level.
const SL_MASK: u8 = 0xf;

pub(super) struct Attempt {
    /// First, since it borrows from the id. The peer then hears of the end only when our QP can
    /// no longer take its packets.
    link: Option<Link>,
    id: Id,
    /// The one that the id holds.
    adapter: Arc<Adapter>,
    /// Ours. The version is the one proposed, and later the one agreed.
    pub(super) terms: Terms,
    pub(super) initiated: bool,
    /// The watchdog's rounds that have found it unfinished.
    pub(super) seconds: u32,
}

impl Attempt {
    pub(super) fn link(&self) -> Option<&Link> {
        self.link.as_ref()
    }

    pub(super) fn uses(&self, device: &Device) -> bool {
        self.adapter.device() == device
    }

    pub(super) fn stop(&mut self) {
        if let Some(link) = &mut self.link {
            link.stop();
        }
    }

    /// Makes the link, and offers it to the peer in a request, or in the reply to `theirs`.
    fn offer(
        &mut self,
        connection: &Connection,
        handshake: &mut Handshake<'_>,
        theirs: Option<&Terms>,
        chunk: &mut ChunkSize,
    ) -> Result {
        if self.link.is_some() {
            return Err(EALREADY);
        }
        let limits = &connection.transport().limits;
        let link = self.link.insert(Link::new(connection, handshake, *chunk)?);
        // A reply offers only what the request did.
        let with_credits = theirs.map_or(settings::FLOW_CONTROL.get() != 0, |it| it.credit != 0);
        let packing = limits.packing && theirs.is_none_or(|it| it.packed_frame.is_some());
        self.terms = link.terms(self.terms, with_credits, packing);
        if let Some(theirs) = theirs {
            link.start(
                connection,
                &self.terms,
                theirs,
                Some(self.id.notifier()),
                chunk,
            )?;
        }

        let data = ends(connection).encode(&self.terms);
        let (pair, param, data) = (link.pair(), &limits.reliability, data.as_slice());
        match theirs {
            Some(_) => handshake.accept(pair, param, data),
            None => handshake.connect(pair, param, data, Some(connection.tos() & SL_MASK)),
        }
    }
}

fn ends(connection: &Connection) -> Ends {
    Ends {
        local: connection.local().ip,
        remote: connection.remote().ip,
    }
}

/// Starts an attempt of our own, unless it is the peer's turn.
pub(super) fn initiate(connection: &Connection) {
    let mut control = connection.peer().control.lock();
    if control.yield_seconds != 0 {
        control.awaits_request = true;
        return;
    }
    drop(control);
    let start = || {
        let mut control = connection.peer().control.lock();
        let adapters = &connection.transport().adapters;
        let (adapter, _) = adapters.owner_of(connection.local()).ok_or(EADDRNOTAVAIL)?;
        let device = adapter.domain.device().clone();
        let id = Id::new(Namespace::initial(), device, Events(connection.lend()))?;
        let terms = Terms::plain(control.proposal, connection.tos());
        let attempt = control.attempt.insert(Attempt {
            link: None,
            id,
            adapter,
            terms,
            initiated: true,
            seconds: 0,
        });
        let port = ends(connection).listener_port();
        attempt
            .id
            .resolve_address(connection.local(), connection.remote(), port)
    };
    if let Err(error) = start() {
        Reason::Local(error).reset(connection);
    }
}

/// Starts an attempt for a peer's request. The caller has just made the connection's state
/// "connecting", under `control`.
pub(super) fn accept(
    connection: &Connection,
    control: &mut Control,
    request: ConnectRequest<'_>,
    theirs: &Terms,
) -> Result {
    let adapters = &connection.transport().adapters;
    let adapter = adapters.find(request.handshake().device()?)?;
    let (id, mut handshake) =
        request.adopt(adapter.domain.device().clone(), Events(connection.lend()))?;
    let attempt = control.attempt.insert(Attempt {
        link: None,
        id,
        adapter,
        terms: Terms::plain(theirs.version, theirs.tos),
        initiated: false,
        seconds: 0,
    });
    attempt.offer(connection, &mut handshake, Some(theirs), &mut control.chunk)
}

struct Events(Loan<Connection>);

impl Events {
    fn advance(
        &self,
        control: &mut Control,
        handshake: &mut Handshake<'_>,
        event: Event<'_>,
    ) -> Result<(), Reason> {
        let connection = &*self.0;
        // Without an attempt the id is being destroyed.
        let Some(attempt) = &mut control.attempt else {
            return Ok(());
        };
        match event {
            Event::Ended(ending) => {
                if ending.is_refusal() && attempt.initiated {
                    control.proposal = attempt.terms.version.after_rejection(connection.tos());
                }
                return Err(Reason::Ended(ending));
            }
            _ if connection.state() != State::Connecting => return Ok(()),
            Event::AddrResolved => {
                // The address may have moved, or be on two adapters.
                attempt.adapter = connection.transport().adapters.find(handshake.device()?)?;
                return Ok(
                    handshake.resolve_route(attempt.adapter.domain.device(), connection.tos())?
                );
            }
            Event::RouteResolved => {
                return Ok(attempt.offer(connection, handshake, None, &mut control.chunk)?)
            }
            Event::ConnectResponse(data) => {
                let theirs = ends(connection).conclude(data).map_err(Reason::BadReply)?;
                attempt.terms.version = theirs.version;
                let link = attempt.link.as_mut().ok_or(EINVAL)?;
                link.start(
                    connection,
                    &attempt.terms,
                    &theirs,
                    None,
                    &mut control.chunk,
                )?;
                handshake.establish(link.pair(), &connection.transport().limits.reliability)?;
            }
            Event::Established => {}
        }

        connection.transport().notice(format_args!(
            "{}: connected on {}, version {}",
            Name(connection),
            handshake.device()?.name(),
            attempt.terms.version
        ));
        let link = attempt.link.as_ref().ok_or(EINVAL)?;
        *connection.peer().path.lock() = link.describe(connection, handshake);
        let [_, their_gid] = handshake.gids();
        connection
            .peer()
            .whereabouts
            .lock()
            .note_path(their_gid, attempt.initiated);
        control.proposal = Version::V4_1;
        control.yield_seconds = 0;
        control.stray_seconds = None;
        control.chunk = LARGE_CHUNK;
        parking::connected(connection, control);
        Ok(())
    }
}

impl cm::EventHandler for Events {
    fn event(&self, handshake: &mut Handshake<'_>, event: Event<'_>) {
        let mut control = self.0.peer().control.lock();
        if let Err(reason) = self.advance(&mut control, handshake, event) {
            reason.reset(&self.0);
        }
    }
}
