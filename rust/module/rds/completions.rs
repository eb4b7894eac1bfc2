// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The completion handler of a QP to a peer, which runs in softirq context.

use super::{
    connection::Conn,
    queues::{FailedWc, Rq},
    transport::{Connection, Transport},
};
use kernel::prelude::*;
use os::loan::Loan;
use proto::rds::{
    inbox::Inbox,
    receiver::{Failure, Next, Receiver, Shared},
    reset::Cause,
    sizing::Chunk,
    Framing, CONGESTION_MAP_SIZE,
};
use rdma::cq;
use rds::Incoming;

pub(super) struct Completions {
    receiver: Receiver<Rq, Incoming<Transport>, KVBox<[u8; CONGESTION_MAP_SIZE]>>,
    connection: Loan<Connection>,
}

impl Completions {
    pub(super) fn new(conn: Conn<'_>, queue: Rq, framing: Framing, chunk: Chunk) -> Result<Self> {
        // No frame of these has room for a whole map.
        let needs_map = framing == Framing::Single || chunk == Chunk::Small;
        let map = needs_map
            .then(|| KVBox::init(pin_init::init_zeroed(), GFP_KERNEL))
            .transpose()?;
        let is_local = conn.peer().remote.lock().is_local();
        Ok(Self {
            receiver: Receiver::new(queue, Inbox::new(framing, is_local, map)),
            connection: conn.0.lend(),
        })
    }
}

#[cold]
fn fail(conn: Conn<'_>, failure: Failure<Error, FailedWc>) {
    match failure {
        Failure::Local(error) => conn.reset(error),
        Failure::BadFrame(violation) => conn.reset(Cause::BadFrame(violation)),
        Failure::Completion(FailedWc(error)) => {
            conn.with_sender(|sender| sender.queue().set_status(error));
            conn.reset(error);
        }
        Failure::Refusal(_) => {
            conn.report(Cause::Refusal.into());
        }
    }
}

impl cq::CompletionHandler for Completions {
    fn poll(&mut self) -> cq::Next {
        let conn = Conn(&self.connection);
        match self.receiver.poll(&conn) {
            Ok(Next::OnCompletion) => cq::Next::OnCompletion,
            Ok(Next::OnCompletionOrTick) => cq::Next::OnCompletionOrTick,
            Ok(Next::Soon) => cq::Next::Soon,
            Ok(Next::Never) => cq::Next::Never,
            Err(failure) => {
                fail(conn, failure);
                cq::Next::Never
            }
        }
    }
}
