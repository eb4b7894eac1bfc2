// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The end that replies, and does the RDMA.

use super::{slots::Slots, Rdma, Work, COMPLAINT, SERVICE};
use crate::session::{greet, Handler, Session};
use anyhow::{ensure, Context, Result};
use cli::Finding;
use rds_check::{
    control::{kind, option, Control, Received, FENCE, NOTIFY, SUCCESS, WRITE},
    socket::{is_timeout, SOL_RDS},
};
use std::collections::HashMap;

pub const HANDLER: Handler = Handler {
    cost: |terms| Ok(Work::from_terms(terms)?.cost()),
    serve,
};

struct Server<'a> {
    session: &'a Session,
    work: Work,
    next: u64,
    /// The slot of each read in progress, by the number of its request.
    reads: HashMap<u64, usize>,
    slots: Slots,
}

impl Server<'_> {
    fn send(&self, message: &[u8], control: Option<Control>) -> Result<()> {
        let Session { socket, remote, .. } = self.session;
        Ok(socket.send_with(message, control.as_ref(), *remote, 0)?)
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
        let cookie = received
            .control(kind::RDMA_DEST)
            .context("a request has no cookie")?[0];
        if rdma == Rdma::Write {
            let block = self.work.block(number);
            let local = [[block.as_ptr() as u64, block.len() as u64]];
            return self.send(
                request,
                Some(Control::rdma(cookie, 0, &local, WRITE, number)),
            );
        }
        let slot = self
            .slots
            .take()
            .context("more requests came than were agreed")?;
        let local = [self.slots.vector(slot)];
        self.reads.insert(number, slot);
        // Without the fence, rds_rdma may report a read before its data has come.
        self.send(
            &[],
            Some(Control::rdma(cookie, 0, &local, FENCE | NOTIFY, number)),
        )
    }

    fn finish_operation(&mut self, number: u64, status: i32) -> Result<()> {
        ensure!(
            status == SUCCESS,
            "RDMA operation {number} failed with status {status}"
        );
        let slot = self.reads.remove(&number).context("a notice came twice")?;
        self.work.check_block(number, self.slots.bytes(slot))?;
        self.slots.give_back(slot);
        self.send(&self.work.message(number), None)
    }

    fn run(&mut self) -> Result<()> {
        loop {
            let received = self.session.socket.receive_with(self.work.size)?;
            for control in &received.controls {
                if let (kind::RDMA_STATUS, &[number, status]) = (control.kind, &control.words[..]) {
                    self.finish_operation(number, status as i32)?;
                }
            }
            match received.message.as_deref() {
                Some([]) => return Ok(()),
                Some(request) => self.answer(request, &received)?,
                None => {}
            }
        }
    }
}

fn serve(session: Session) -> Result<()> {
    let Session {
        socket,
        remote,
        terms,
    } = &session;
    let work = Work::from_terms(terms)?;
    let reads = if work.rdma == Some(Rdma::Read) {
        work.depth
    } else {
        0
    };
    let slots = Slots::new(reads, work.rdma_size)?;
    let reserved = work.reserve(socket);
    socket.set_option(SOL_RDS, option::RECVERR, &1i32.to_ne_bytes())?;
    greet(socket, *remote, SERVICE, &[])?;
    let mut server = Server {
        session: &session,
        work,
        next: 0,
        reads: HashMap::new(),
        slots,
    };
    match reserved.and_then(|()| server.run()) {
        Err(error) if !is_timeout(&error) => {
            let text = format!("{error:#}");
            socket.send(
                &[&COMPLAINT.to_le_bytes(), text.as_bytes()].concat(),
                *remote,
            )?;
            // The answer to a ping may be behind requests, so this can fail though it has arrived.
            let _ = socket.ping(*remote);
            Err(Finding(text).into())
        }
        result => result,
    }
}
