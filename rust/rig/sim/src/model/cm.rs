// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! rdma_cm and ib_cm with their timers, after `cma.c` and `cm.c` in `drivers/infiniband/core`.

use super::fabric::{Fabric, PORTS};
use super::qp::Qp;
use crate::clock::{Time, MILLISECOND, SECOND};
use proto::rds::connect::Ends;
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

/// `ib_send_cm_req`: `CMA_CM_RESPONSE_TIMEOUT` and two packet lifetimes of 16.
pub const REQ_TIMEOUT: Time = (4096 + 2 * 256) * MILLISECOND;
/// `cm_req_handler`: the first of those alone.
const REP_TIMEOUT: Time = 4096 * MILLISECOND;
/// `CMA_MAX_CM_RETRIES`
const RETRIES: u32 = 15;
/// The longest that a REQ or a REP waits for its answer.
pub const SERIES: Time = REQ_TIMEOUT * (RETRIES as Time + 1);

/// ARP asks each second, until `rdma_resolve_addr` has had its five.
const ARP: (Time, u32) = (SECOND, 4);
/// `send_mad` in `sa_query.c` splits the five seconds of `rdma_resolve_route` into ten retries.
const SA_QUERY: (Time, u32) = (500 * MILLISECOND, 10);

/// What a REQ or a REP carries.
#[derive(Clone, Debug)]
pub struct ConnParam {
    pub private_data: Vec<u8>,
    pub qp: Weak<Qp>,
    pub retry_count: u8,
}

#[derive(Clone, Debug)]
pub enum Event {
    AddrResolved,
    RouteResolved,
    ConnectResponse(ConnParam),
    Established,
    /// With the consumer's data, unless the CM has rejected.
    Rejected(Option<Vec<u8>>),
    Disconnected,
    /// `ADDR_ERROR`, `ROUTE_ERROR` or `UNREACHABLE`
    TimedOut,
}

#[derive(Clone)]
enum Mad {
    Req(Ends, ConnParam),
    Rep(ConnParam),
    Rtu,
    Rej(Option<Vec<u8>>),
    Dreq,
}

impl Mad {
    fn name(&self) -> &'static str {
        match self {
            Self::Req(..) => "REQ",
            Self::Rep(_) => "REP",
            Self::Rtu => "RTU",
            Self::Rej(_) => "REJ",
            Self::Dreq => "DREQ",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Idle,
    ReqSent,
    ReqRcvd,
    RepSent,
    RepRcvd,
    Established,
    Ended,
}

type Handler = Rc<dyn Fn(Event)>;

/// Takes the id of a REQ, and either keeps it or rejects.
type Listener = Box<dyn Fn(Rc<Id>, ConnParam)>;

#[derive(Default)]
struct Agent {
    ids: RefCell<Vec<Weak<Id>>>,
    listener: RefCell<Option<Listener>>,
    busy_until: Cell<Time>,
}

/// The CMs of all ports.
pub struct Cm {
    pub fabric: Rc<Fabric>,
    agents: [Agent; PORTS],
    last_number: Cell<u64>,
}

pub struct Id {
    cm: Rc<Cm>,
    pub port: usize,
    /// The communication ID. None is used twice.
    number: u64,
    pub ends: Ends,
    pub remote_port: Cell<usize>,
    remote_number: Cell<Option<u64>>,
    state: Cell<State>,
    /// Whether a REQ or a REP is being retried. That holds a reference to the id.
    is_retrying: Cell<bool>,
    handler: RefCell<Option<Handler>>,
    /// Set while its destruction waits for that reference.
    destroyed: RefCell<Option<Box<dyn FnOnce()>>>,
}

impl Cm {
    pub fn new(fabric: &Rc<Fabric>) -> Rc<Self> {
        Rc::new(Self {
            fabric: fabric.clone(),
            agents: Default::default(),
            last_number: Cell::new(0),
        })
    }

    pub fn listen(&self, port: usize, listener: Option<Listener>) {
        self.agents[port].listener.replace(listener);
    }

    pub fn create_id(self: &Rc<Self>, port: usize, ends: Ends) -> Rc<Id> {
        self.last_number.set(self.last_number.get() + 1);
        let id = Rc::new(Id {
            cm: self.clone(),
            port,
            number: self.last_number.get(),
            ends,
            remote_port: Cell::new(port),
            remote_number: Cell::new(None),
            state: Cell::new(State::Idle),
            is_retrying: Cell::new(false),
            handler: RefCell::default(),
            destroyed: RefCell::default(),
        });
        let mut ids = self.agents[port].ids.borrow_mut();
        ids.retain(|id| id.strong_count() != 0);
        ids.push(Rc::downgrade(&id));
        id
    }

    /// `cm.wq` runs one item at a time on each CPU, so a MAD seldom overtakes another.
    fn queue_work(self: &Rc<Self>, port: usize, work: impl FnOnce(&Rc<Self>) + 'static) {
        let (clock, busy_until) = (&self.fabric.clock, &self.agents[port].busy_until);
        let mut due = clock.now() + clock.latency();
        if !clock.one_in(16) {
            due = due.max(busy_until.get());
            busy_until.set(due);
        }
        clock.after(due - clock.now(), self, work);
    }

    fn receive(self: &Rc<Self>, [from, port]: [usize; 2], sender: u64, to: Option<u64>, mad: Mad) {
        let clock = &self.fabric.clock;
        clock.trace(format_args!("port {port}: {} of id {sender}", mad.name()));
        let is_meant = |id: &Rc<Id>| match to {
            Some(number) => id.number == number,
            // `cm_find_remote_id`, from which `cm_remove_remote` takes an id that has ended.
            None => id.remote_number.get() == Some(sender) && id.state.get() != State::Ended,
        };
        let agent = &self.agents[port];
        let found = agent
            .ids
            .borrow()
            .iter()
            .filter_map(Weak::upgrade)
            .find(is_meant);
        match (found, mad) {
            (Some(id), mad) => id.receive(sender, mad),
            (None, Mad::Req(Ends { local, remote }, theirs)) => {
                let (local, remote) = (remote, local);
                let id = self.create_id(port, Ends { local, remote });
                id.remote_port.set(from);
                id.remote_number.set(Some(sender));
                id.state.set(State::ReqRcvd);
                match &*agent.listener.borrow() {
                    Some(listener) => listener(id, theirs),
                    // `cm_match_req`
                    None => id.send(Mad::Rej(None)),
                }
            }
            (None, _) => {}
        }
    }
}

impl Id {
    pub fn ports(&self) -> [usize; 2] {
        [self.port, self.remote_port.get()]
    }

    pub fn set_handler(&self, handler: impl Fn(Event) + 'static) {
        self.handler.replace(Some(Rc::new(handler)));
    }

    fn report(&self, event: Event) {
        let handler = self.handler.borrow().clone();
        if let Some(handler) = handler {
            handler(event);
        }
    }

    fn send(&self, mad: Mad) {
        let ports = self.ports();
        let (sender, to) = (self.number, self.remote_number.get());
        self.cm.fabric.send(ports, &self.cm, move |cm| {
            cm.queue_work(ports[1], move |cm| cm.receive(ports, sender, to, mad));
        });
    }

    /// `ib_cancel_mad`, and the reference that it gives back.
    fn stop_retrying(&self) {
        self.is_retrying.set(false);
        if let Some(destroyed) = self.destroyed.take() {
            destroyed();
        }
    }

    fn send_with_retries(self: &Rc<Self>, mad: Mad, timeout: Time, retries: u32) {
        self.is_retrying.set(true);
        self.send(mad.clone());
        self.cm
            .fabric
            .clock
            .after(timeout, self, move |id| match retries {
                _ if !id.is_retrying.get() => {}
                1.. => id.send_with_retries(mad, timeout, retries - 1),
                // `cm_process_send_error`
                0 => {
                    id.stop_retrying();
                    if matches!(id.state.get(), State::ReqSent | State::RepSent) {
                        id.end(Event::TimedOut);
                    }
                }
            });
    }

    /// Asks until a question and its answer both get through the ports.
    fn query(self: &Rc<Self>, ports: Vec<usize>, (period, retries): (Time, u32), answer: Event) {
        let fabric = &self.cm.fabric;
        let is_answered = ports.iter().all(|&port| fabric.passes(port));
        let delay = if is_answered {
            fabric.clock.latency()
        } else {
            period
        };
        fabric.clock.after(delay, self, move |id| {
            if !is_answered && retries != 0 {
                return id.query(ports, (period, retries - 1), answer);
            }
            id.report(if is_answered { answer } else { Event::TimedOut });
        });
    }

    pub fn resolve_addr(self: &Rc<Self>) {
        let fabric = &self.cm.fabric;
        let remote_port = fabric.neighbours.borrow()[&self.ends.remote];
        self.remote_port.set(remote_port);
        let is_cached = fabric.clock.one_in(2);
        let ports = if is_cached {
            vec![]
        } else {
            vec![self.port, remote_port]
        };
        self.query(ports, ARP, Event::AddrResolved);
    }

    /// `cma_resolve_ib_addr`, which asks nobody. Nor does `rdma_set_ib_path` after it.
    pub fn resolve_port(self: &Rc<Self>, remote_port: usize) {
        self.remote_port.set(remote_port);
        self.query(vec![], ARP, Event::AddrResolved);
    }

    pub fn resolve_route(self: &Rc<Self>) {
        let ports = if self.cm.fabric.has_sa {
            vec![self.port]
        } else {
            vec![]
        };
        self.query(ports, SA_QUERY, Event::RouteResolved);
    }

    pub fn connect(self: &Rc<Self>, ours: ConnParam) {
        self.state.set(State::ReqSent);
        self.send_with_retries(Mad::Req(self.ends, ours), REQ_TIMEOUT, RETRIES);
    }

    pub fn accept(self: &Rc<Self>, ours: ConnParam) {
        self.state.set(State::RepSent);
        self.send_with_retries(Mad::Rep(ours), REP_TIMEOUT, RETRIES);
    }

    /// Sends the RTU.
    pub fn confirm(&self) {
        self.state.set(State::Established);
        self.send(Mad::Rtu);
    }

    pub fn reject(&self) {
        self.reject_with(Vec::new());
    }

    pub fn reject_with(&self, data: Vec<u8>) {
        self.state.set(State::Ended);
        self.send(Mad::Rej(Some(data)));
    }

    /// `rdma_notify`. `cm_establish` changes the state at once, and leaves it to a work item to
    /// cancel the REP. `cm_establish_handler` does not if the state has changed again, and nothing
    /// else does in an established id.
    pub fn notify(self: &Rc<Self>) {
        if self.state.get() != State::RepSent {
            return;
        }
        self.state.set(State::Established);
        let id = Rc::downgrade(self);
        self.cm.queue_work(self.port, move |_| {
            if let Some(id) = id
                .upgrade()
                .filter(|id| id.state.get() == State::Established)
            {
                id.stop_retrying();
                id.report(Event::Established);
            }
        });
    }

    fn end(&self, event: Event) {
        self.state.set(State::Ended);
        self.report(event);
    }

    fn receive(&self, sender: u64, mad: Mad) {
        let state = self.state.get();
        match (mad, state) {
            // `cm_rep_handler`
            (Mad::Rep(theirs), State::ReqSent) => {
                self.stop_retrying();
                self.remote_number.set(Some(sender));
                self.state.set(State::RepRcvd);
                self.report(Event::ConnectResponse(theirs));
            }
            // `cm_dup_rep_handler`
            (Mad::Rep(_), State::Established) if self.remote_number.get() == Some(sender) => {
                self.send(Mad::Rtu);
            }
            // `cm_rtu_handler`
            (Mad::Rtu, State::RepSent) => {
                self.stop_retrying();
                self.state.set(State::Established);
                self.report(Event::Established);
            }
            // `cm_rej_handler`
            (Mad::Rej(data), State::ReqSent | State::RepSent) => {
                self.stop_retrying();
                self.end(Event::Rejected(data));
            }
            (Mad::Rej(data), State::ReqRcvd | State::RepRcvd | State::Established)
                if self.remote_number.get() == Some(sender) =>
            {
                self.end(Event::Rejected(data));
            }
            // `cm_dreq_handler`
            (Mad::Dreq, State::RepSent | State::Established) => {
                if state == State::RepSent {
                    self.stop_retrying();
                }
                self.end(Event::Disconnected);
            }
            _ => {}
        }
    }

    /// `cm_destroy_id`, which sends its last MAD only once. It calls `destroyed` when the last
    /// reference is back.
    pub fn destroy(self: Rc<Self>, destroyed: impl FnOnce() + 'static) {
        self.handler.take();
        let state = self.state.replace(State::Ended);
        match state {
            State::ReqSent => self.send(Mad::Rej(None)),
            State::ReqRcvd | State::RepSent | State::RepRcvd => self.reject(),
            State::Established => self.send(Mad::Dreq),
            State::Idle | State::Ended => {}
        }
        self.destroyed.replace(Some(Box::new(destroyed)));
        if !self.is_retrying.get() || matches!(state, State::ReqSent | State::RepSent) {
            self.stop_retrying();
        }
    }
}
