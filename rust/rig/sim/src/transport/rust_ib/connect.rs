// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Making the CM calls that the connector asks for.

use super::peer::{Peer, Reason};
use crate::model::calls::{self, Call};
use crate::model::cm::{self, ConnParam, Id};
use crate::model::fabric::gid_of;
use crate::model::qp::Qp;
use crate::transport::{
    rq::Rq,
    sq::{Pair, Sq},
};
use proto::rds::connect::Terms;
use proto::rds::connection::{Connection, State};
use proto::rds::connector::{Answer, Attempt, Event, Role, Step, Wishes};
use proto::rds::inbox::Inbox;
use proto::rds::queue::RecvQueue;
use proto::rds::receiver::Receiver;
use proto::rds::remote::Change;
use proto::rds::reset::Cause;
use proto::rds::sender::{Config, Sender};
use proto::rds::sizing::Buffers;
use proto::rds::CONGESTION_MAP_SIZE;
use std::rc::Rc;

impl Peer {
    fn locate(&self) -> Result<(), Call> {
        let (machine, ends) = (&self.connection.machine, self.ends());
        let may_try = self.with_remote(|it| it.locate(machine.has(ends.remote)));
        match may_try && machine.has(ends.local) && machine.has_adapter.get() {
            true => Ok(()),
            false => Err("finding the address"),
        }
    }

    /// Takes the news of a change to `address`.
    pub fn address_changed(&self, address: std::net::IpAddr, change: Change) {
        let is_up = self.state() == State::Up;
        let far_end = is_up.then(|| gid_of(self.id().remote_port.get()));
        let ends = self.ends();
        let is_outdated = self.is_in_use.get()
            && address == ends.remote
            && self.with_remote(|it| it.change(change, far_end));
        if is_outdated || (address == ends.local && change == Change::Removed) {
            self.reset(Reason::Protocol(Cause::Moved));
        }
    }

    pub fn adapter_removed(&self) {
        self.reset(Reason::Protocol(Cause::AdapterRemoved));
    }

    fn adopt(&self, id: Rc<Id>) {
        let this = self.this.clone();
        id.set_handler(move |event| {
            let this = this.upgrade().expect("it owns the id");
            this.check(this.cm_event(&event));
        });
        self.id.replace(Some(id));
    }

    pub(super) fn initiate(&self) -> Result<(), Call> {
        self.locate()?;
        if !self.connector.borrow_mut().initiate(self) {
            return Ok(());
        }
        let machine = &self.connection.machine;
        self.call(calls::CREATE_ID)?;
        self.adopt(machine.cm.create_id(machine.port, self.ends()));
        self.call(calls::RESOLVE_ADDR)?;
        self.id().resolve_addr();
        Ok(())
    }

    pub fn request(&self, id: Rc<Id>, param: ConnParam) {
        let (machine, ends) = (&self.connection.machine, self.ends());
        let is_from_former_owner = machine.has(ends.remote) && id.remote_port.get() != machine.port;
        if !machine.has(ends.local) || is_from_former_owner {
            return id.reject();
        }
        let theirs = ends
            .negotiate(&param.private_data)
            .expect("peers are sound");
        self.is_in_use.set(true);
        let answer = self.connector.borrow_mut().request(self, &theirs, false);
        if let Answer::Reject(action) = answer {
            self.act(action);
            return id.reject();
        }
        if let Err(call) = self.locate() {
            self.reset(call.into());
            return id.reject();
        }
        self.adopt(id);
        self.check(self.offer(Some((&theirs, &param))));
    }

    /// Makes the QP, and sends a REQ or the REP to `request`.
    fn offer(&self, request: Option<(&Terms, &ConnParam)>) -> Result<(), Call> {
        let machine = &self.connection.machine;
        self.call(calls::CREATE_QP)?;
        let this = self.this.clone();
        let interrupt = move || this.upgrade().iter().for_each(Self::queue_poll);
        let qp = Qp::new(&machine.cm.fabric, machine.port, interrupt);
        self.qp.replace(Some(qp.clone()));
        let wishes = Wishes {
            max_recv_wr: machine.settings.max_recv_wr,
            flow_control: machine.settings.flow_control,
            packing: machine.settings.packing,
        };
        let theirs = request.map(|(theirs, _)| theirs);
        let attempt = self.connector.borrow_mut().offer(wishes, theirs);
        let ours = ConnParam {
            private_data: self
                .ends()
                .encode(&attempt.expect("it has begun").terms)
                .as_slice()
                .into(),
            qp: Rc::downgrade(&qp),
            retry_count: machine.settings.path_retry,
        };
        match request {
            Some((theirs, param)) => {
                self.start(theirs, param)?;
                self.call(calls::ACCEPT).map(|()| self.id().accept(ours))
            }
            None => self.call(calls::CONNECT).map(|()| self.id().connect(ours)),
        }
    }

    fn start(&self, theirs: &Terms, param: &ConnParam) -> Result<(), Call> {
        let machine = &self.connection.machine;
        let settings = &machine.settings;
        let Attempt { terms, chunk, .. } =
            *self.connector.borrow().attempt().expect("it has begun");
        let (framing, _) = terms.framing(theirs);
        self.call(calls::ALLOC_BUFFERS)
            .inspect_err(|_| self.connector.borrow_mut().note_no_memory())?;
        let pair = Pair {
            qp: self.qp.borrow().clone().expect("it has been offered"),
            calls: machine.calls.clone(),
            sends_completed: Rc::default(),
        };
        let mut rq = Rq::new(
            pair.clone(),
            Buffers::to_receive(framing, chunk, settings.max_recv_wr),
            chunk,
        );
        rq.refill()?;
        let buffers = Buffers::to_send(chunk, settings.max_send_wr);
        let sq = Sq::new(
            pair.clone(),
            settings.max_send_wr,
            settings.max_sgl,
            buffers,
        );
        let config = Config {
            ours: terms,
            theirs: *theirs,
            generation: self.generation,
            max_send_wr: settings.max_send_wr,
            max_unsignaled_wr: settings.max_unsignaled_wr,
            buffer_size: buffers.size,
            has_mrs: true,
        };
        self.sender.replace(Some(Sender::new(sq, &config)));
        let is_local = self.remote.borrow().is_local();
        let inbox = Inbox::new(framing, is_local, Box::new([0; CONGESTION_MAP_SIZE]));
        self.receiver.replace(Some(Receiver::new(rq, inbox)));
        self.this().queue_poll();
        self.call(calls::MODIFY_QP)?;
        pair.qp.connect(param.qp.clone(), settings.path_retry);
        Ok(())
    }

    pub(super) fn cm_event(&self, cm_event: &cm::Event) -> Result<(), Reason> {
        let event = match cm_event {
            cm::Event::AddrResolved => {
                let gid = gid_of(self.id().remote_port.get());
                self.address_changed(self.ends().remote, Change::Resolved(gid));
                Event::AddrResolved
            }
            cm::Event::RouteResolved => Event::RouteResolved,
            cm::Event::ConnectResponse(param) => Event::Reply(&param.private_data),
            cm::Event::Established => Event::Established,
            cm::Event::Rejected { by_consumer: true } => Event::Rejected,
            _ => Event::Ended,
        };
        let step = self.connector.borrow_mut().event(self, event);
        match (step, cm_event) {
            (Step::Wait, _) => return Ok(()),
            (Step::End, _) => return Err(Reason::Cm),
            (Step::Reset(cause), _) => return Err(Reason::Protocol(cause)),
            (Step::ResolveRoute, _) => {
                return Ok(self
                    .call(calls::RESOLVE_ROUTE)
                    .map(|()| self.id().resolve_route())?);
            }
            (Step::Connect, _) => return Ok(self.offer(None)?),
            (Step::Confirm(theirs), cm::Event::ConnectResponse(param)) => {
                self.start(&theirs, param)?;
                self.call(calls::ACCEPT)?;
                self.id().confirm();
            }
            (Step::Confirm(_), _) => unreachable!("only a reply is confirmed"),
            (Step::Complete, _) => {}
        }
        let mut connector = self.connector.borrow_mut();
        let attempt = *connector.attempt().expect("it has begun");
        self.connection.trace(format_args!("up: {attempt:?}"));
        let gid = gid_of(self.id().remote_port.get());
        self.with_remote(|it| it.note_path(gid, attempt.role == Role::Active));
        connector.connected();
        self.connection.connect_complete();
        Ok(())
    }
}
