// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! One try at connecting, from either side.

use super::{
    link::Link,
    peer::{Control, Name},
    reason::Reason,
    Connection,
};
use kernel::prelude::*;
use proto::rds::connect::{Ends, Version};
use rdma::{
    cm::{self, Event, Handshake, Id, Offer, Request},
    os::loan::Loan,
    rds::State,
};

pub(super) struct Attempt {
    /// First, since it borrows from the id. The peer then hears of the end only when our QP can
    /// no longer take its packets.
    link: Option<Link>,
    id: Id<Events>,
    /// What was proposed, and later what was agreed.
    pub(super) version: Version,
    pub(super) initiated: bool,
}

impl Attempt {
    pub(super) fn link(&self) -> Option<&Link> {
        self.link.as_ref()
    }

    /// Makes the link, and offers it to the peer by way of `send`.
    fn offer(
        &mut self,
        connection: &Connection,
        handshake: &mut Handshake<'_>,
        send: impl FnOnce(&mut Handshake<'_>, Offer<'_>) -> Result,
    ) -> Result {
        if self.link.is_some() {
            return Err(EALREADY);
        }
        let early_data = (!self.initiated).then(|| self.id.notifier());
        let link = self
            .link
            .insert(Link::new(connection, handshake, early_data)?);
        let data = ends(connection).encode(self.version, connection.tos());
        let offer = Offer {
            pair: link.pair(),
            reliability: connection.transport().limits.reliability,
            data: data.as_slice(),
        };
        send(handshake, offer)
    }
}

fn ends(connection: &Connection) -> Ends {
    Ends {
        local: connection.local().ip,
        remote: connection.remote().ip,
    }
}

/// Starts an attempt of our own.
pub(super) fn initiate(connection: &Connection) {
    let start = || {
        let id = Id::new(Events(connection.lend()))?;
        let mut control = connection.peer().control.lock();
        let version = control.proposal;
        let attempt = control.attempt.insert(Attempt {
            link: None,
            id,
            version,
            initiated: true,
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
    request: Request<'_>,
    version: Version,
) -> Result {
    let (id, mut handshake) = request.adopt(Events(connection.lend()))?;
    let attempt = control.attempt.insert(Attempt {
        link: None,
        id,
        version,
        initiated: false,
    });
    attempt.offer(connection, &mut handshake, |handshake, offer| {
        handshake.accept(offer)
    })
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
                    control.proposal = attempt.version.after_rejection(connection.tos());
                }
                return Err(Reason::Ended(ending));
            }
            _ if connection.state() != State::Connecting => return Ok(()),
            Event::AddressResolved => return Ok(handshake.resolve_route(connection.tos())?),
            Event::RouteResolved => {
                let tos = connection.tos();
                return Ok(
                    attempt.offer(connection, handshake, |to, offer| to.connect(offer, tos))?
                );
            }
            Event::Reply(data) => {
                attempt.version = ends(connection).conclude(data).map_err(Reason::BadReply)?;
                let link = attempt.link.as_ref().ok_or(EINVAL)?;
                handshake.confirm(link.pair(), connection.transport().limits.reliability)?;
            }
            Event::Established => {}
        }

        connection.transport().notice(format_args!(
            "{}: connected on {}, version {}",
            Name(connection),
            handshake.device()?.name(),
            attempt.version
        ));
        control.proposal = Version::V4_1;
        connection.connected();
        Ok(())
    }
}

impl cm::Handler for Events {
    fn event(&self, handshake: &mut Handshake<'_>, event: Event<'_>) {
        let mut control = self.0.peer().control.lock();
        if let Err(reason) = self.advance(&mut control, handshake, event) {
            reason.reset(&self.0);
        }
    }
}
