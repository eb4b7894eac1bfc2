// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Our directed-route requests: a window of them on the wire, their timeouts and their retries.

use crate::{
    settings::Settings,
    subnet::{Guid, NodeId, PortId},
};
use mad_port::{
    attribute::{Attribute, Data},
    smp::{method, Smp},
    Batch, Route,
};
use std::{
    collections::VecDeque,
    fmt, mem,
    time::{Duration, Instant},
};
use zerocopy::IntoBytes;

/// A node drops the SMPs that it has no room for. OpenSM never has more than this on the wire.
const MOST_PER_NODE: usize = 4;

/// Who takes the answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Discovery(Question),
    /// A light sweep's look at a switch, at an end port, or out of a port without a neighbour.
    LightSwitch,
    LightPort(PortId),
    LightProbe,
    RemoteSm(Guid),
    Poll,
    Handover,
    Acknowledgement,
    Port(PortId),
    PKeys(PortId),
    Aliases(PortId),
    /// A table that the SA has been asked for, by the end port that answers for it.
    PortTable(PortId),
    Fdr10(PortId),
    VlTables(PortId),
    /// Clearing a switch's note of the links that we took down, and then a look at its other ports.
    Retrained(NodeId),
    Unchanged(PortId),
    Switch(NodeId),
    Table(NodeId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Question {
    /// Who is behind this port, or who are we?
    Neighbour(Option<PortId>),
    Description(NodeId),
    Switch(NodeId),
    ClearChange(NodeId),
    Port(PortId),
}

#[derive(Clone, Copy)]
pub struct Request {
    pub purpose: Purpose,
    pub route: Route,
    pub attribute: u16,
    pub modifier: u32,
    pub is_set: bool,
    pub data: Data,
}

impl Request {
    pub fn get<A: Attribute>(purpose: Purpose, route: Route, modifier: u32) -> Self {
        Self::get_by_id(purpose, route, A::ID, modifier)
    }

    pub fn get_by_id(purpose: Purpose, route: Route, attribute: u16, modifier: u32) -> Self {
        Self {
            purpose,
            route,
            attribute,
            modifier,
            is_set: false,
            data: [0; 64],
        }
    }

    pub fn set<A: Attribute>(purpose: Purpose, route: Route, modifier: u32, value: &A) -> Self {
        Self {
            is_set: true,
            data: value.to_data(),
            ..Self::get::<A>(purpose, route, modifier)
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.is_set { "Set" } else { "Get" };
        write!(
            f,
            "{verb} {:#x}/{:#x} at route {}",
            self.attribute, self.modifier, self.route
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    Silence,
    Status(u16),
    /// The answer is about something else.
    Malformed,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Silence => f.write_str("no answer"),
            Self::Status(status) => write!(f, "status {status:#06x}"),
            Self::Malformed => f.write_str("a malformed answer"),
        }
    }
}

pub type Answer = Result<Data, Failure>;

struct OutstandingSmp {
    request: Request,
    transaction: u32,
    deadline: Instant,
    retries: u8,
}

pub struct SmpQueue {
    agent: u32,
    m_key: u64,
    timeout: Duration,
    retries: u8,
    most: usize,
    /// It halves at a timeout, since switches drop the SMPs that they have no room for.
    window: usize,
    answers_in_a_row: usize,
    queue: VecDeque<Request>,
    /// The requests whose turn came while their node was busy, by node. These go first, so there
    /// are never more lists than the window has busy nodes.
    held: Vec<VecDeque<Request>>,
    outstanding: Vec<OutstandingSmp>,
    again: Vec<OutstandingSmp>,
    finished: VecDeque<(Request, Answer)>,
    pub sent: u64,
    pub timeouts: u64,
}

impl SmpQueue {
    pub fn new(agent: u32, settings: &Settings) -> Self {
        Self {
            agent,
            m_key: settings.m_key,
            timeout: settings.timeout,
            retries: settings.retries,
            most: settings.window,
            window: settings.window,
            answers_in_a_row: 0,
            queue: VecDeque::new(),
            held: Vec::new(),
            outstanding: Vec::new(),
            again: Vec::new(),
            finished: VecDeque::new(),
            sent: 0,
            timeouts: 0,
        }
    }

    pub fn push(&mut self, request: Request) {
        self.queue.push_back(request);
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
            && self.held.is_empty()
            && self.outstanding.is_empty()
            && self.again.is_empty()
            && self.finished.is_empty()
    }

    /// Forgets every request. An answer that is still to come will match none.
    pub fn clear(&mut self) {
        (self.queue, self.outstanding, self.again, self.finished) = Default::default();
        self.held.clear();
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.outstanding.iter().map(|it| it.deadline).min()
    }

    pub fn next_finished(&mut self) -> Option<(Request, Answer)> {
        self.finished.pop_front()
    }

    fn is_busy(&self, route: Route) -> bool {
        let to_node = self
            .outstanding
            .iter()
            .filter(|it| it.request.route == route);
        to_node.count() >= MOST_PER_NODE
    }

    /// The first request for a node that is not busy. Each node gets its own in order.
    fn next_request(&mut self) -> Option<Request> {
        if let Some(at) = self.held.iter().position(|it| !self.is_busy(it[0].route)) {
            let request = self.held[at].pop_front();
            self.held.retain(|it| !it.is_empty());
            return request;
        }
        loop {
            let Some(request) = self.queue.pop_front() else {
                // A cold start queues tens of thousands.
                self.queue.shrink_to(self.most);
                return None;
            };
            match self.held.iter().position(|it| it[0].route == request.route) {
                Some(at) => self.held[at].push_back(request),
                None if self.is_busy(request.route) => self.held.push([request].into()),
                None => return Some(request),
            }
        }
    }

    /// Fills the window with the requests that are still wanted.
    pub fn send(&mut self, now: Instant, out: &mut Batch, is_wanted: impl Fn(&Request) -> bool) {
        while self.outstanding.len() < self.window {
            let (request, retries) = match self.again.pop() {
                Some(smp) => (smp.request, smp.retries),
                None => match self.next_request() {
                    Some(request) if is_wanted(&request) => (request, self.retries),
                    Some(_) => continue,
                    None => return,
                },
            };
            self.sent += 1;
            let transaction = self.sent as u32;
            let method = if request.is_set {
                method::SET
            } else {
                method::GET
            };
            let mut smp =
                Smp::directed(&request.route, method, request.attribute, request.modifier);
            smp.header.transaction.set(transaction.into());
            smp.m_key.set(self.m_key);
            smp.data = request.data;
            out.push(
                Batch::directed(self.agent, self.timeout.as_millis() as u32),
                smp.as_bytes(),
            );
            // The kernel reports a timeout, but not a send that failed.
            let deadline = now + 2 * self.timeout;
            self.outstanding.push(OutstandingSmp {
                request,
                transaction,
                deadline,
                retries,
            });
        }
    }

    fn take_outstanding(&mut self, transaction: u64) -> Option<OutstandingSmp> {
        let at = self
            .outstanding
            .iter()
            .position(|it| it.transaction == transaction as u32)?;
        Some(self.outstanding.swap_remove(at))
    }

    pub fn answered(&mut self, smp: &Smp) {
        let Some(OutstandingSmp { request, .. }) =
            self.take_outstanding(smp.header.transaction.get())
        else {
            return;
        };
        self.answers_in_a_row += 1;
        if self.answers_in_a_row > 4 * self.window {
            (self.window, self.answers_in_a_row) = (self.most.min(self.window + 1), 0);
        }
        let answer = match smp.status() {
            0 if smp.header.attribute.get() == request.attribute => Ok(smp.data),
            0 => Err(Failure::Malformed),
            status => Err(Failure::Status(status)),
        };
        self.finished.push_back((request, answer));
    }

    pub fn timed_out(&mut self, transaction: u64) {
        let Some(mut smp) = self.take_outstanding(transaction) else {
            return;
        };
        self.timeouts += 1;
        // A second silence is the node's, and says nothing of buffers.
        if smp.retries == self.retries {
            (self.window, self.answers_in_a_row) =
                (self.window.div_ceil(2).max(self.most.div_ceil(4)), 0);
        }
        if let Some(retries) = smp.retries.checked_sub(1) {
            smp.retries = retries;
            return self.again.push(smp);
        }
        let failed = smp.request;
        self.finished.push_back((failed, Err(Failure::Silence)));
        // A manager that has gone says nothing of its node.
        if failed.attribute == crate::attributes::SmInfo::ID {
            return;
        }
        // Each of a dead switch's blocks would otherwise wait out its own timeouts.
        let held = mem::take(&mut self.held).into_iter().flatten();
        for request in held.chain(mem::take(&mut self.queue)) {
            match request.route == failed.route {
                true => self.finished.push_back((request, Err(Failure::Silence))),
                false => self.queue.push_back(request),
            }
        }
    }

    pub fn expire(&mut self, now: Instant) {
        while let Some(late) = self.outstanding.iter().find(|it| it.deadline <= now) {
            self.timed_out(late.transaction.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use mad_port::attribute::NodeInfo;
    use zerocopy::FromBytes;

    #[test]
    fn a_silent_node_costs_its_retries_once_and_holds_nobody_up() {
        let mut smp_queue = SmpQueue::new(0, &Settings::of("--window 2 --retries 1"));
        let [dead, alive] = [1, 2].map(|port| Route::through(&[port]).unwrap());
        for route in [dead; 50].into_iter().chain([alive]) {
            smp_queue.push(Request::get::<NodeInfo>(Purpose::LightProbe, route, 0));
        }
        let (mut now, mut answers) = (Instant::now(), Vec::new());
        while !smp_queue.is_idle() {
            let mut out = Batch::default();
            smp_queue.send(now, &mut out, |_| true);
            assert!(out.len() <= 2);
            for smp in out
                .iter()
                .map(|(_, mad)| Smp::read_from_bytes(mad).unwrap())
            {
                if smp.initial_path[1] == 2 {
                    smp_queue.answered(&smp.response(0, [7; 64]));
                }
            }
            now += Duration::from_secs(1);
            smp_queue.expire(now);
            answers.extend(std::iter::from_fn(|| smp_queue.next_finished()).map(|it| it.1));
        }
        assert_eq!((answers.len(), smp_queue.sent), (51, 5));
        assert_eq!(Vec::from_iter(answers.into_iter().flatten()), [[7; 64]]);
    }

    #[test]
    fn a_node_gets_four_at_a_time_and_in_order_while_others_fill_the_window() {
        let mut smp_queue = SmpQueue::new(0, &Settings::of("--window 10"));
        for (port, modifier) in (0..60).map(|it| (it / 20, it % 20)) {
            let route = Route::through(&[port]).unwrap();
            let request = Request::get::<NodeInfo>(Purpose::LightProbe, route, modifier.into());
            smp_queue.push(request);
        }
        let (mut on_wire, mut arrived) = (Vec::new(), [vec![], vec![], vec![]]);
        let mut random = fastrand::Rng::with_seed(0);
        while !smp_queue.is_idle() {
            let mut out = Batch::default();
            smp_queue.send(Instant::now(), &mut out, |_| true);
            for smp in out.iter().flat_map(|it| Smp::read_from_bytes(it.1)) {
                arrived[usize::from(smp.initial_path[1])].push(smp.header.modifier.get());
                on_wire.push(smp);
            }
            let loads = [0, 1, 2].map(|port| {
                let to_node = on_wire.iter().filter(|it| it.initial_path[1] == port);
                to_node.count()
            });
            assert!(loads.iter().all(|&it| it <= 4), "{loads:?}");
            assert!(smp_queue.sent > 10 || loads == [4, 4, 2], "{loads:?}");
            let smp = on_wire.swap_remove(random.usize(..on_wire.len()));
            smp_queue.answered(&smp.response(0, [0; 64]));
            smp_queue.next_finished().unwrap().1.unwrap();
        }
        assert_eq!(arrived, [(); 3].map(|()| Vec::from_iter(0..20)));
    }
}
