// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Making the CM calls that the connector asks for.

use super::link::{draw_key, path_of};
use super::peer::{Peer, Reason};
use crate::model::calls::{self, Call};
use crate::model::cm::{self, ConnParam, Id};
use crate::model::fabric::{gid_of, port_of};
use crate::model::qp::Qp;
use crate::transport::{
    rq::Rq,
    sq::{Pair, Sq},
};
use proto::rds::connect::Terms;
use proto::rds::connection::{Connection, State};
use proto::rds::connector::{Answer, Attempt, Event, Role, Step, Wishes};
use proto::rds::failover::{self, Kind, Unproven, Way};
use proto::rds::inbox::Inbox;
use proto::rds::queue::RecvQueue;
use proto::rds::receiver::Receiver;
use proto::rds::remote::Change;
use proto::rds::reset::Cause;
use proto::rds::sender::{Config, Sender};
use proto::rds::sizing::Buffers;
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
        let key = || draw_key(self.clock());
        self.with_link(|_, _, partner| match change {
            Change::Resolved(gid) if is_outdated => partner.locate(gid, key),
            _ if is_outdated => partner.forget(key()),
            _ => {}
        });
        match change {
            _ if is_outdated => self.restart(Cause::Moved),
            Change::Removed if address == ends.local => self.restart(Cause::Moved),
            Change::Added if address == ends.local => self.connection.hurry(),
            _ => {}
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
        self.begin()
    }

    pub(super) fn begin(&self) -> Result<(), Call> {
        let machine = &self.connection.machine;
        let way = self.with_link(|now, failover, partner| failover.way(now, self, partner));
        let ports = match way {
            Way::Hold => {
                self.connector.borrow_mut().hold();
                self.this().steer_soon(0);
                return Ok(());
            }
            Way::Claim(pair) => {
                self.connector.borrow_mut().claim(self);
                let ports = self.with_link(|_, _, partner| partner.ports(pair));
                ports.map(|both| both.map(|it| port_of(it.gid)))
            }
            Way::ByAddress if self.connector.borrow_mut().initiate(self) => None,
            Way::ByAddress => return Ok(()),
        };
        self.connection.trace(format_args!("tries {way:?}"));
        self.call(calls::CREATE_ID)?;
        let port = ports.map_or(machine.port, |[ours, _]| ours);
        self.adopt(machine.cm.create_id(port, self.ends()));
        self.call(calls::RESOLVE_ADDR)?;
        match ports {
            Some([_, theirs]) => self.id().resolve_port(theirs),
            None => self.id().resolve_addr(),
        }
        Ok(())
    }

    fn seal(&self, id: &Id, call: &failover::Call) -> Option<Vec<u8>> {
        let sealed = self.with_link(|_, _, partner| partner.seal(call, path_of(id.ports())));
        sealed.map(Into::into)
    }

    pub fn take_call(&self, id: Rc<Id>, call: &Unproven, param: ConnParam) {
        let (machine, ends) = (&self.connection.machine, self.ends());
        if !machine.has(ends.local) || machine.has(ends.remote) {
            return id.reject();
        }
        let [ours, theirs] = id.ports();
        // The same bytes from another host, and with any one bit changed, prove nothing.
        let mut changed = param.private_data.clone();
        changed[self.clock().draw(0..=55) as usize] ^= 1 << self.clock().draw(0..=7);
        let forgeries = [(Some(*call), theirs ^ 1), (Unproven::of(&changed), theirs)];
        let opened = self.with_link(|_, _, partner| {
            for (call, from) in forgeries {
                let opened = call.and_then(|it| partner.open(&it, path_of([ours, from])));
                self.clock().note("a forged call");
                self.clock()
                    .require(opened.is_none(), format_args!("a forged call was believed"));
            }
            partner.open(call, path_of([ours, theirs]))
        });
        let Some(call) = opened else {
            return id.reject();
        };
        let is_new = call.kind != Kind::Probe
            && self.with_link(|now, failover, partner| {
                failover.admit(now, partner, &call, path_of(id.ports()))
            });
        self.this().steer_soon(0);
        match call.kind {
            Kind::Claim if is_new => return self.answer(id, &call.terms, param, Some(&call)),
            Kind::Plea | Kind::Complaint if is_new => {
                let action = self.connector.borrow_mut().note_plea(self);
                self.act(action);
            }
            _ => {}
        }
        id.reject_with(self.seal(&id, &call.answer()).unwrap_or_default());
    }

    pub fn request(&self, id: Rc<Id>, param: ConnParam) {
        let (machine, ends) = (&self.connection.machine, self.ends());
        let is_from_former_owner = machine.has(ends.remote) && id.remote_port.get() != machine.port;
        let gids = id.ports().map(gid_of);
        let is_refused = self.with_link(|now, it, partner| it.refuses(now, partner, gids));
        if !machine.has(ends.local) || is_from_former_owner || is_refused {
            return id.reject();
        }
        let theirs = ends
            .negotiate(&param.private_data)
            .expect("peers are sound");
        self.answer(id, &theirs, param, None);
    }

    fn answer(&self, id: Rc<Id>, theirs: &Terms, param: ConnParam, claim: Option<&failover::Call>) {
        self.is_in_use.set(true);
        let answer = self.connector.borrow_mut().request(self, theirs, false);
        if let Answer::Reject(action) = answer {
            self.act(action);
            return id.reject();
        }
        if let Err(call) = self.locate() {
            self.reset(call.into());
            return id.reject();
        }
        if let Some(claim) = claim {
            self.with_link(|now, failover, _| failover.accept(now, claim));
        }
        self.adopt(id);
        self.check(self.offer(Some((theirs, &param))));
    }

    /// Makes the QP, and sends a REQ or the REP to `request`.
    fn offer(&self, request: Option<(&Terms, &ConnParam)>) -> Result<(), Call> {
        let machine = &self.connection.machine;
        self.call(calls::CREATE_QP)?;
        let this = self.this.clone();
        let interrupt = move || this.upgrade().iter().for_each(Self::queue_poll);
        let qp = Qp::new(&machine.cm.fabric, self.id().port, interrupt);
        self.qp.replace(Some(qp.clone()));
        let wishes = Wishes {
            max_recv_wr: machine.settings.max_recv_wr,
            flow_control: machine.settings.flow_control,
            packing: machine.settings.packing,
            failover: machine.settings.failover && !self.remote.borrow().is_local(),
        };
        let theirs = request.map(|(theirs, _)| theirs);
        let attempt = self.connector.borrow_mut().offer(wishes, theirs);
        let terms = attempt.expect("it has begun").terms;
        let data = match self.with_link(|now, failover, _| failover.offer(now, self.ends(), terms))
        {
            None => Some(self.ends().encode(&terms).as_slice().into()),
            Some(call) => self.seal(&self.id(), &call),
        };
        let ours = ConnParam {
            private_data: data.ok_or("proving a call")?,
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
        let (gid, key) = (gid_of(self.id().remote_port.get()), || {
            draw_key(self.clock())
        });
        self.with_link(|_, failover, partner| {
            failover.meet(
                partner,
                (terms.fails_over && theirs.fails_over).then_some(gid),
                key,
            );
        });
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
        let inbox = Inbox::new(framing, is_local, None);
        self.receiver.replace(Some(Receiver::new(rq, inbox)));
        self.this().queue_poll();
        self.call(calls::MODIFY_QP)?;
        pair.qp.connect(param.qp.clone(), settings.path_retry);
        Ok(())
    }

    pub(super) fn cm_event(&self, cm_event: &cm::Event) -> Result<(), Reason> {
        let is_claim = self.with_link(|_, failover, _| failover.is_claiming());
        let event =
            match cm_event {
                cm::Event::AddrResolved if is_claim => Event::RouteResolved,
                cm::Event::AddrResolved => {
                    let gid = gid_of(self.id().remote_port.get());
                    self.address_changed(self.ends().remote, Change::Resolved(gid));
                    Event::AddrResolved
                }
                cm::Event::RouteResolved => Event::RouteResolved,
                cm::Event::ConnectResponse(param) if is_claim => {
                    let path = path_of(self.id().ports());
                    Event::Answer(self.with_link(|_, it, partner| {
                        it.conclude(partner, &param.private_data, path)
                    }))
                }
                cm::Event::ConnectResponse(param) => Event::Reply(&param.private_data),
                cm::Event::Established => Event::Established,
                cm::Event::Rejected(Some(_)) => Event::Rejected,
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
        self.with_remote(|it| it.note_path(gid, attempt.role == Role::Active && !is_claim));
        let gids = self.id().ports().map(gid_of);
        self.with_link(|_, failover, partner| failover.connected(gids, partner));
        if self.is_away() {
            self.clock().note("a failover");
        }
        connector.connected();
        self.connection.connect_complete();
        self.advertise();
        Ok(())
    }
}
