// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Fetching work requests, deciding when each may start, and sending it.

use super::{Work, PACKETS_PER_ACK, WINDOW};
use crate::hca::counters::Side;
use crate::hca::cqe::Cqe;
use crate::hca::eq::QueueEvent;
use crate::hca::error::{Syndrome, WorkError};
use crate::hca::qp::context::{Service, State};
use crate::hca::qp::engine::{Engine, BURST};
use crate::hca::qp::wqe::{Action, Wqe, OWNER};
use crate::layout::LOW_24;
use crate::packet::{Body, Operation, Request};
use crate::pci::dma::DmaError;
use crate::strict::Pause;

impl Engine<'_> {
    /// Takes every descriptor that software has handed over. Their buffers are read later.
    pub fn fetch_sends(&mut self) {
        if matches!(self.qp.state, State::Init | State::ReadyToReceive) {
            return;
        }
        while self.qp.requester.queue.len() < self.qp.send_ring.entries() as usize {
            match self.fetch_descriptor() {
                Ok(Some(slot)) => self.enqueue(Wqe::parse(self.qp.service, &slot)),
                Ok(None) => return,
                Err(error) => return self.chip.halt(error),
            }
        }
    }

    fn fetch_descriptor(&self) -> Result<Option<Vec<u8>>, DmaError> {
        let (ring, index, dma) = (
            &self.qp.send_ring,
            self.qp.requester.fetched,
            &self.chip.memory.dma,
        );
        let posted = OWNER.is_set(dma.acquire(ring.address(index))?) == ring.lap(index);
        posted.then(|| ring.read(dma, index)).transpose()
    }

    fn enqueue(&mut self, mut wqe: Wqe) {
        let counters = &mut self.chip.counters;
        counters.send_requests += 1;
        let packets = match wqe.action {
            Action::Connected(Operation::Atomic(..)) if !self.chip.capabilities.atomics => {
                wqe.action =
                    Action::Fail(Syndrome::LocalOperation.because("atomics are not offered"));
                0
            }
            Action::Connected(_) => {
                counters.largest_send_list =
                    counters.largest_send_list.max(wqe.data.pointers() as u64);
                wqe.data.length().div_ceil(self.qp.context.mtu()).max(1)
            }
            Action::Datagram { .. } | Action::Raw { .. } => 1,
            Action::Register(_) | Action::Invalidate(_) | Action::Fail(_) => 0,
        };
        let requester = &mut self.qp.requester;
        let first_psn = requester.unassigned_psn;
        requester.unassigned_psn += packets as u64;
        requester.queue.push_back(Work {
            index: requester.fetched,
            wqe,
            first_psn,
            end_psn: requester.unassigned_psn,
            ready_at: self.chip.now + self.chip.strictness.pause(Pause::Send),
        });
        requester.fetched = requester.fetched.wrapping_add(1);
    }

    pub fn process_sends(&mut self) {
        let now = self.chip.now;
        if self.qp.requester.timeout_at.is_some_and(|at| at <= now) {
            self.retry("no acknowledgement came");
        }
        self.qp.requester.resume_at.take_if(|at| *at <= now);
        let mut steps = 0;
        while self.may_step() {
            if steps == BURST {
                self.qp.requester.resume_at = Some(now);
            } else if let Err(error) = self.step() {
                let requester = &mut self.qp.requester;
                requester.queue[requester.cursor].wqe.action = Action::Fail(error);
            }
            steps += 1;
        }
        let requester = &self.qp.requester;
        let idle = requester
            .queue
            .front()
            .is_none_or(|work| work.first_psn == requester.unsent_psn);
        match self.qp.state {
            State::SendError | State::Error => self.flush_sends(),
            State::Draining if idle => {
                self.qp.state = State::Drained;
                if self.qp.reports_drained {
                    self.chip.settle_cq(self.qp.context.send_cq());
                    self.raise(QueueEvent::SendQueueDrained);
                }
            }
            _ => {}
        }
    }

    /// Whether the request at the cursor can move on now. This holds all the ordering rules.
    fn may_step(&self) -> bool {
        let requester = &self.qp.requester;
        let Some(work) = requester.queue.get(requester.cursor) else {
            return false;
        };
        let has_started = work.first_psn < requester.unsent_psn;
        let is_running =
            self.qp.state == State::ReadyToSend || self.qp.state == State::Draining && has_started;
        if !is_running || requester.resume_at.is_some() || work.ready_at > self.chip.now {
            return false;
        }
        let reads_in_flight = || {
            requester
                .queue
                .range(..requester.cursor)
                .filter(|work| work.wqe.awaits_data())
                .count()
        };
        let packets_in_flight =
            requester.next_psn - requester.unacknowledged_psn.max(work.first_psn);
        match work.wqe.action {
            Action::Register(_) | Action::Invalidate(_) | Action::Fail(_) => requester.cursor == 0,
            _ if requester.cursor >= WINDOW || packets_in_flight >= WINDOW as u64 => false,
            _ if work.wqe.control.is_fenced() => reads_in_flight() == 0,
            _ => !work.wqe.awaits_data() || reads_in_flight() < self.qp.context.requester_depth(),
        }
    }

    /// Sends one packet of the request at the cursor, or carries it out if it is a local one.
    fn step(&mut self) -> Result<(), WorkError> {
        let domain = self.qp.context.domain();
        let refused = |fault| Syndrome::MemoryManagement.because(fault);
        match self.current().wqe.action.clone() {
            Action::Connected(operation) => self.send_request_packet(operation)?,
            Action::Datagram {
                destination,
                immediate,
            } => self.send_datagram(&destination, immediate)?,
            Action::Raw {
                management,
                keeps_source,
            } => self.send_raw(management, keeps_source)?,
            Action::Fail(error) => self.fail_oldest(&error),
            Action::Register(_) if !self.qp.context.may_fast_register() => {
                return Err(Syndrome::LocalOperation.because("the QP may not register memory"));
            }
            Action::Register(request) => {
                self.chip
                    .memory
                    .fast_register(domain, &request)
                    .map_err(refused)?;
                self.chip.counters.registrations += 1;
                self.complete_oldest();
            }
            Action::Invalidate(key) => {
                self.chip.memory.invalidate(domain, key).map_err(refused)?;
                self.chip.counters.invalidations += 1;
                self.complete_oldest();
            }
        }
        Ok(())
    }

    pub fn current(&self) -> &Work {
        &self.qp.requester.queue[self.qp.requester.cursor]
    }

    fn send_request_packet(&mut self, mut operation: Operation) -> Result<(), WorkError> {
        let (work, psn, mtu) = (
            self.current(),
            self.qp.requester.next_psn,
            self.qp.context.mtu(),
        );
        let position = psn - work.first_psn;
        let offset = position as usize * mtu;
        let (payload, packets) = match &mut operation {
            Operation::Read(source) | Operation::Atomic(source, _) => {
                // A READ that is repeated asks only for what is still missing.
                *source = source.part(offset, usize::MAX);
                (Vec::new(), work.end_psn - psn)
            }
            _ => (
                work.wqe
                    .data
                    .gather(&self.chip.memory, self.qp.context.domain(), offset, mtu)?,
                1,
            ),
        };
        let last = psn + packets == work.end_psn;
        let request = Request {
            psn: LOW_24.get(psn as u32),
            operation,
            first: position == 0,
            last,
            reliable: self.qp.service == Service::Reliable,
            wants_ack: last || (position + 1) % PACKETS_PER_ACK == 0,
            solicited: work.wqe.control.is_solicited(),
        };
        self.send_to_peer(Body::Request(request), payload);
        self.advance(packets);
        Ok(())
    }

    /// Moves the cursor past what has just been sent.
    pub fn advance(&mut self, packets: u64) {
        let end_psn = self.current().end_psn;
        let requester = &mut self.qp.requester;
        self.chip.counters.retransmissions += u64::from(requester.next_psn < requester.unsent_psn);
        requester.next_psn += packets;
        requester.unsent_psn = requester.unsent_psn.max(requester.next_psn);
        requester.cursor += usize::from(requester.next_psn == end_psn);
        if self.qp.service != Service::Reliable {
            self.acknowledge(self.qp.requester.next_psn);
        } else if requester.timeout_at.is_none() {
            self.restart_timeout();
        }
    }

    pub fn complete_oldest(&mut self) {
        let requester = &mut self.qp.requester;
        requester.cursor = requester.cursor.saturating_sub(1);
        if let Some(Work { index, wqe, .. }) = requester
            .queue
            .pop_front()
            .filter(|work| work.wqe.control.is_signaled())
        {
            let entry = Cqe::sent(
                self.qp.number,
                index,
                wqe.control.opcode(),
                wqe.data.length(),
            );
            self.chip.complete(self.qp.context.send_cq(), entry, false);
        }
    }

    /// Only a reliable connection loses its receive queue with its send queue.
    pub fn fail_oldest(&mut self, error: &WorkError) {
        if let Some(work) = self.qp.requester.queue.pop_front() {
            self.fail_request(Side::Send, work.index, error);
        }
        if self.qp.service == Service::Reliable {
            self.enter_error();
        } else {
            self.qp.state = State::SendError;
        }
    }

    pub fn flush_sends(&mut self) {
        for work in self.qp.requester.clear() {
            self.complete_in_error(Side::Send, work.index, Syndrome::Flushed);
        }
    }
}
