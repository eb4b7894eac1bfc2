// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Following the ports, polling failover, and sending its probes.

use super::link::{path_of, ports_of};
use super::peer::{Bug, Peer, Reason};
use crate::clock::{Work, MILLISECOND};
use crate::model::calls;
use crate::model::cm::{ConnParam, Event};
use crate::model::fabric::port_of;
use proto::rds::connection::{Connection, State};
use proto::rds::failover::{Order, Pair, Round, HASTY_INTERVAL, POLL_INTERVAL, PROBE_LIFETIME};
use proto::rds::receiver::Shared;
use proto::rds::reset::Cause;
use std::rc::{Rc, Weak};

impl Peer {
    /// Takes the news that `port` has gone down or come up. It may have changed again since.
    pub fn port_changed(self: &Rc<Self>, port: usize, went_down: bool) {
        let machine = &self.connection.machine;
        self.with_link(|_, _, partner| partner.set_ours(ports_of(machine)));
        let uses_it = self.id.borrow().as_ref().is_some_and(|id| id.port == port);
        match (uses_it, !went_down && machine.is_active(port), self.state()) {
            (true, false, _) => self.restart(Cause::PortDown),
            (true, true, State::Connecting) => self.restart(Cause::Rerouted),
            _ => {}
        }
        self.steer_soon(0);
    }

    pub(super) fn steer_soon(self: &Rc<Self>, delay: u64) {
        if delay == 0 {
            self.steering.cancel();
        }
        let delay = delay * MILLISECOND;
        Work::queue(self.clock(), delay, self, |it| &it.steering, Self::steer);
    }

    pub(super) fn advertise(&self) {
        if self.with_link(|_, failover, partner| failover.take_news(partner)) {
            self.with_sender(|sender| sender.advertise(self))
                .inspect(|&sent| self.check(sent));
        }
    }

    fn steer(self: &Rc<Self>) {
        if self.state() == State::Up {
            self.advertise();
        }
        if !self.with_link(|_, _, partner| partner.has_choice()) {
            return;
        }
        let now = self.with_link(|now, _, _| now);
        let is_silent = (self.state() == State::Up)
            .then(|| self.with_sender(|sender| sender.is_silent(&**self, now)))
            .flatten()
            .unwrap_or(Ok(false));
        self.check(is_silent.map(drop));
        let orders = self.with_link(|now, failover, partner| {
            let connection = (&**self, &*self.connector.borrow());
            failover.poll(now, connection, partner, is_silent == Ok(true))
        });
        match orders.order {
            Order::Wait => {}
            Order::Resume => self.check(self.begin()),
            Order::Hurry => self.connection.hurry(),
            Order::Reset(cause) => self.restart(cause),
            Order::Pause if self.bug == Some(Bug::SkipPause) => self.leave_path(Cause::Returning),
            Order::Pause => {
                self.connection.trace(format_args!("pauses"));
                self.clock().note("a pause");
                self.with_sender(|sender| sender.pause(&**self))
                    .inspect(|&sent| self.check(sent));
            }
        }
        if let Some(round) = orders.round {
            round.pairs.each().for_each(|pair| self.probe(round, pair));
        }
        self.steer_soon(match orders.is_hasty {
            true => HASTY_INTERVAL,
            false => POLL_INTERVAL,
        });
    }

    fn probe(self: &Rc<Self>, round: Round, pair: Pair) {
        let machine = &self.connection.machine;
        let ports = self.with_link(|_, _, partner| partner.ports(pair));
        let ports = ports.expect("it is callable").map(|it| port_of(it.gid));
        let call = round.call(&**self);
        let data = self.with_link(|_, _, partner| partner.seal(&call, path_of(ports)));
        let may_call = machine.has_adapter.get() && machine.has(call.ends.local);
        if !may_call || self.call(calls::CREATE_ID).is_err() {
            return;
        }
        self.connection
            .trace(format_args!("sends {round:?} on {ports:?}"));
        let id = machine.cm.create_id(ports[0], self.ends());
        let (this, weak_id) = (self.this.clone(), Rc::downgrade(&id));
        id.set_handler(
            move |event| match (event, this.upgrade(), weak_id.upgrade()) {
                (Event::AddrResolved, _, Some(id)) => id.connect(ConnParam {
                    private_data: data.expect("it has a choice").into(),
                    qp: Weak::new(),
                    retry_count: 0,
                }),
                (Event::Rejected(Some(data)), Some(this), _) => this.take_answer(&data, ports),
                _ => {}
            },
        );
        id.resolve_port(ports[1]);
        self.probes.borrow_mut().push_back(id);
        self.clock()
            .after(PROBE_LIFETIME * MILLISECOND, self, |it| {
                let oldest = it.probes.borrow_mut().pop_front();
                oldest.expect("each has a timer").destroy(|| {});
            });
    }

    fn take_answer(self: &Rc<Self>, data: &[u8], ports: [usize; 2]) {
        let path = path_of(ports);
        self.with_link(|now, failover, partner| failover.note_answer(now, partner, data, path));
        self.steer_soon(0);
    }

    /// Resets it, and spares it the delay that `rds.ko` would add.
    pub(super) fn restart(&self, cause: Cause) {
        self.reset(Reason::Protocol(cause));
        self.connection.hurry();
    }
}
