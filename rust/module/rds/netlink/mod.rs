// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The generic netlink family: showing connections, resetting one, and probing its spare path.

mod report;

use super::{connection::Conn, peer::Route, transport::Registered};
use kernel::prelude::*;
use os::{
    loan::Loan,
    netlink::{Dump, Handler, Kind, Operation, Request, Type},
};
use proto::rds::{
    connection::{Connection as _, State},
    netlink::{self, Command, Conn as Attribute},
    reset::{Cause, REQUEST_SECONDS},
    sender::AfterTick,
};

const ID: u16 = Attribute::Id as u16;
const FORCE: u16 = Attribute::Force as u16;

pub(super) struct Commands(pub(super) Loan<Registered>);

impl Handler for Commands {
    const NAME: &'static CStr = netlink::FAMILY;
    const VERSION: u8 = netlink::VERSION;
    const OPERATIONS: &'static [Operation] = &[
        Operation {
            command: Command::ConnGet as u8,
            kind: Kind::Dump,
            policy: &[],
        },
        Operation {
            command: Command::ConnReset as u8,
            kind: Kind::Admin,
            policy: &[(ID, Type::Uint), (FORCE, Type::Flag)],
        },
        Operation {
            command: Command::ConnProbe as u8,
            kind: Kind::Admin,
            policy: &[(ID, Type::Uint)],
        },
    ];

    fn dump(&self, _: u8, last_id: &mut u64, to: &mut Dump<'_>) -> Result {
        let done = *last_id;
        for connection in self.0.connections().skip_while(|it| it.id() <= done) {
            to.message(|to| report::connection(Conn(connection), to))?;
            *last_id = connection.id();
        }
        Ok(())
    }

    fn execute(&self, command: u8, request: &Request<'_>) -> Result {
        let id = request.uint(ID).ok_or(EINVAL)?;
        let found = self.0.connections().find(|it| it.id() == id);
        let conn = Conn(found.ok_or(ENOENT)?);
        if command == Command::ConnProbe as u8 {
            conn.with_link(|_, failover, _| failover.check_spare());
            self.0.steering.now();
        } else if request.flag(FORCE) {
            conn.restart(Cause::Requested);
        } else {
            request_reset(conn)?;
        }
        Ok(())
    }
}

/// Resets it once that fails no operation.
fn request_reset(conn: Conn<'_>) -> Result {
    if conn.state() != State::Up {
        conn.0.hurry();
        return Ok(());
    }
    let peer = conn.peer();
    let after = match &mut *peer.route.lock() {
        // Its operation would fail, and rds_rdma does not reconnect while it has a live MR.
        Some(Route::Wire(sender)) if !sender.pauses_peer() && peer.traffic.has_peer_used_rdma() => {
            return Err(EBUSY)
        }
        Some(Route::Wire(sender)) => sender.request_reset(&conn),
        Some(Route::Local(sender)) => {
            sender.request_ticks = REQUEST_SECONDS;
            Ok(AfterTick::Ping)
        }
        None => return Ok(()),
    };
    conn.follow(after);
    Ok(())
}
