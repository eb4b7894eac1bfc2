// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The end that replies, and does the RDMA.

use super::{
    slots::Slots,
    work::{Rdma, Work, ERROR_REPLY, KEEPALIVE, SERVICE},
};
use crate::session::{send_hello, Handler, Session};
use anyhow::{ensure, Context, Result};
use cli::Finding;
use rds_traffic::{
    control::{Ancillary, Control, Received, FENCE, NOTIFY, WRITE},
    memory::iovec_of,
    peer::Peer,
    socket::is_timeout,
    sys::{RDS_RDMA_SUCCESS, RDS_RECVERR},
};
use std::collections::HashMap;

pub const HANDLER: Handler = Handler {
    cost: |parameters| Ok(Work::from_parameters(parameters)?.cost()),
    serve,
};

/// How many a waiting task sends within the server's timeout.
const KEEPALIVES: u64 = 4;

struct Server<'a> {
    peer: &'a Peer,
    work: Work,
    next: u64,
    /// The slot of each read in progress, by the number of its request.
    reads: HashMap<u64, usize>,
    slots: Slots,
}

impl Server<'_> {
    fn send(&self, message: &[u8], control: Option<Control>) -> Result<()> {
        Ok(self.peer.send_with(message, control.as_ref())?)
    }

    fn answer(&mut self, request: &[u8], received: &Received) -> Result<()> {
        let number = self.work.check(request)?;
        ensure!(
            number == self.next,
            "request {number} came in place of {}",
            self.next
        );
        self.next += 1;
        let Some(rdma) = self.work.rdma else {
            return self.send(request, None);
        };
        let cookie = received.cookie().context("a request has no cookie")?;
        if rdma == Rdma::Write {
            let local = [iovec_of(self.work.block(number))];
            return self.send(
                request,
                Some(Control::rdma(cookie, 0, &local, WRITE, number)),
            );
        }
        let slot = self
            .slots
            .take()
            .context("more requests came than were agreed")?;
        let local = [self.slots.iovec(slot)];
        self.reads.insert(number, slot);
        // Without the fence, rds_rdma may report a read before its data has come.
        self.send(
            &[],
            Some(Control::rdma(cookie, 0, &local, FENCE | NOTIFY, number)),
        )
    }

    fn finish_operation(&mut self, number: u64, status: i32) -> Result<()> {
        ensure!(
            status == RDS_RDMA_SUCCESS,
            "RDMA operation {number} failed with status {status}"
        );
        let slot = self.reads.remove(&number).context("a notice came twice")?;
        self.work.check_block(number, self.slots.bytes(slot))?;
        self.slots.give_back(slot);
        self.send(&self.work.message(number), None)
    }

    fn run(&mut self) -> Result<()> {
        loop {
            let received = self.peer.receive_with(self.work.size)?;
            for control in &received.controls {
                if let Ancillary::Status(it) = control {
                    self.finish_operation(it.user_token, it.status)?;
                }
            }
            match received.message.as_deref() {
                Some([]) => return Ok(()),
                Some(message) if message == KEEPALIVE => {}
                Some(request) => self.answer(request, &received)?,
                None => {}
            }
        }
    }
}

fn serve(session: Session) -> Result<()> {
    let Session { peer, parameters } = &session;
    let work = Work::from_parameters(parameters)?;
    let reads = if work.rdma == Some(Rdma::Read) {
        work.depth
    } else {
        0
    };
    let slots = Slots::new(reads, work.rdma_size)?;
    let reserved = work.reserve(&peer.socket);
    peer.socket.set_flag(RDS_RECVERR, true)?;
    let timeout = peer.socket.raw().read_timeout()?.unwrap_or_default();
    send_hello(peer, SERVICE, &[timeout.as_millis() as u64 / KEEPALIVES])?;
    let mut server = Server {
        peer,
        work,
        next: 0,
        reads: HashMap::new(),
        slots,
    };
    match reserved.and_then(|()| server.run()) {
        Err(error) if !is_timeout(&error) => {
            let text = format!("{error:#}");
            peer.send(&[&ERROR_REPLY.to_le_bytes(), text.as_bytes()].concat())?;
            // The answer to a ping may be behind requests, so this can fail though it has arrived.
            let _ = peer.flush();
            Err(Finding(text).into())
        }
        result => result,
    }
}
