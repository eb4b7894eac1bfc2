// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A queue pair at work: what its two halves share, the error state, and its timers.

use std::time::Duration;

use super::context::{Service, State};
use super::pair::{FlushPoll, Qp};
use crate::fabric::port::count_violation;
use crate::fabric::{Fabric, PortId};
use crate::hca::chip::{Chip, Task};
use crate::hca::counters::Side;
use crate::hca::cqe::{Arrival, Cqe};
use crate::hca::eq::{Event, QueueEvent};
use crate::hca::error::{Fault, Syndrome, WorkError};
use crate::hca::receive::Receive;
use crate::packet::{Body, Packet, GENERAL_SERVICES_QP, SUBNET_QP};

/// How many packets a queue pair sends before those already sent move on.
pub const BURST: usize = 64;

const FIRST_FLUSH_POLL: Duration = Duration::from_micros(500);
const LONGEST_FLUSH_POLL: Duration = Duration::from_millis(50);

pub(super) struct Engine<'a> {
    pub qp: &'a mut Qp,
    pub chip: &'a mut Chip,
    pub fabric: &'a mut Fabric,
}

impl Engine<'_> {
    /// Does all that is due, and arranges to be called when more is.
    pub fn run(&mut self) {
        self.send_replies();
        self.process_sends();
        if let Some(poll) = self.qp.flush_poll.filter(|poll| poll.due <= self.chip.now) {
            self.flush_receives((poll.interval * 2).min(LONGEST_FLUSH_POLL));
        }
        let qp = &mut *self.qp;
        let deadlines = [
            qp.requester.next_due(self.chip.now),
            qp.responder.next_due(),
            qp.flush_poll.map(|poll| poll.due),
        ];
        self.chip.agenda.reschedule(
            &mut qp.ticket,
            deadlines.into_iter().flatten().min(),
            Task::Qp(qp.number),
        );
    }

    pub fn raise(&mut self, event: QueueEvent) {
        self.chip.raise(Event::Queue(event, self.qp.number));
    }

    pub fn is_connected(&self) -> bool {
        matches!(self.qp.service, Service::Reliable | Service::Unreliable)
    }

    pub fn pkey(&self) -> u16 {
        self.fabric[self.qp.port]
            .pkeys
            .get(self.qp.context.pkey_index())
            .map_or(0, |pkey| pkey.get())
    }

    /// Sends a packet to the other end of the connection.
    pub fn send_to_peer(&mut self, body: Body, payload: Vec<u8>) {
        let Qp { context, port, .. } = &*self.qp;
        if let Some(route) = context.route(&self.fabric[*port]) {
            let packet = Packet {
                route,
                pkey: self.pkey(),
                destination_qp: context.remote_qp(),
                body,
                payload,
            };
            self.fabric.send(*port, packet);
        }
    }

    /// Packets that are not for this queue pair vanish without a trace, as on the wire.
    pub fn take_packet(&mut self, port: PortId, packet: &Packet) {
        let is_special = packet.destination_qp <= GENERAL_SERVICES_QP;
        let fits = port == self.qp.port
            && !matches!(self.qp.state, State::Init | State::Error)
            && is_special == (self.qp.service == Service::Raw)
            && packet.route.management == (packet.destination_qp == SUBNET_QP)
            && (!self.is_connected() || packet.route.source == self.qp.context.remote_lid());
        let Some(pkey_index) = fits.then(|| self.partition_of(packet)).flatten() else {
            return;
        };
        match (packet.body, self.qp.service) {
            (Body::Datagram(datagram), Service::Datagram | Service::Raw) => {
                self.take_datagram(packet, datagram, pkey_index)
            }
            (Body::Request(request), Service::Reliable) if request.reliable => {
                self.take_reliable(packet, request)
            }
            (Body::Request(request), Service::Unreliable) if !request.reliable => {
                self.take_unreliable(packet, request)
            }
            (Body::Response { psn, response }, Service::Reliable) => {
                self.take_response(psn, response, &packet.payload)
            }
            _ => {}
        }
    }

    /// QP0 is in no partition, QP1 is in all of its port's, and any other is in one.
    fn partition_of(&mut self, packet: &Packet) -> Option<usize> {
        let own = self.qp.context.pkey_index();
        let port = &mut self.fabric[self.qp.port];
        let found = match packet.destination_qp {
            SUBNET_QP => Some(0),
            GENERAL_SERVICES_QP => port.index_admitting(packet.pkey),
            _ => port.admits(own, packet.pkey).then_some(own),
        };
        if found.is_none() {
            count_violation(&mut port.info.pkey_violations);
        }
        found
    }

    pub fn take_receive(&mut self) -> Option<Receive> {
        let domain = self.qp.context.domain();
        let taken = match (&mut self.qp.receive_queue, self.qp.context.srq()) {
            (Some(queue), _) => queue.take(&self.chip.memory.dma, domain),
            (None, Some(srq)) => self.chip.take_shared_receive(srq, domain),
            (None, None) => Ok(None),
        };
        let receive = taken.inspect_err(|error| self.chip.halt(error)).ok()??;
        self.chip.counters.receive_requests += 1;
        Some(receive)
    }

    /// Puts a whole message into the descriptor itself, if it was asked for and there is room.
    pub fn receive_inline(&mut self, receive: &Receive, message: &[u8]) -> Result<bool, WorkError> {
        let queue = self
            .qp
            .receive_queue
            .as_ref()
            .filter(|_| self.qp.context.receives_inline());
        let Some(queue) = queue.filter(|queue| (1..=queue.ring.stride()).contains(&message.len()))
        else {
            return Ok(false);
        };
        self.chip
            .memory
            .dma
            .write(queue.ring.address(receive.index), message)
            .map_err(Fault::from)?;
        self.chip.counters.inline_receives += 1;
        Ok(true)
    }

    pub fn complete_receive(&mut self, receive: &Receive, arrival: &Arrival, inline: bool) {
        let entry = Cqe::received(self.qp.number, receive.index, arrival, inline);
        self.chip
            .complete(self.qp.context.receive_cq(), entry, arrival.solicited);
    }

    pub fn complete_in_error(&mut self, side: Side, index: u32, syndrome: Syndrome) {
        let cq = if side == Side::Send {
            self.qp.context.send_cq()
        } else {
            self.qp.context.receive_cq()
        };
        self.chip.counters.count_error(side, syndrome);
        self.chip.complete(
            cq,
            Cqe::failed(self.qp.number, index, side == Side::Send, syndrome),
            true,
        );
    }

    pub fn fail_request(&mut self, side: Side, index: u32, error: &WorkError) {
        log::warn!(
            "{}: QP {:#x}: {side:?} {index} fails with {:?}: {}",
            self.chip.name,
            self.qp.number,
            error.syndrome,
            error.reason
        );
        self.complete_in_error(side, index, error.syndrome);
    }

    pub fn enter_error(&mut self) {
        if std::mem::replace(&mut self.qp.state, State::Error) == State::Error {
            return;
        }
        self.fetch_sends();
        self.flush_sends();
        if let Some(receive) = self.qp.responder.abandon() {
            self.complete_in_error(Side::Receive, receive.index, Syndrome::Flushed);
        }
        if self.qp.receive_queue.is_some() {
            self.flush_receives(FIRST_FLUSH_POLL);
        } else {
            self.chip.settle_cq(self.qp.context.receive_cq());
            self.raise(QueueEvent::LastReceiveReached);
        }
    }

    fn flush_receives(&mut self, mut interval: Duration) {
        // A consumer that posts again on every completion must not keep the model here.
        for _ in 0..self
            .qp
            .receive_queue
            .as_ref()
            .map_or(0, |queue| queue.ring.entries())
        {
            let Some(receive) = self.take_receive() else {
                break;
            };
            self.complete_in_error(Side::Receive, receive.index, Syndrome::Flushed);
            interval = FIRST_FLUSH_POLL;
        }
        self.qp.flush_poll = Some(FlushPoll {
            due: self.chip.now + interval,
            interval,
        });
    }
}
