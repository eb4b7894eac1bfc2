// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Carrying out requests, and sending their replies.

use super::{Answer, Reply};
use crate::hca::counters::Side;
use crate::hca::cqe::{Arrival, ReceiveKind};
use crate::hca::eq::QueueEvent;
use crate::hca::error::{Fault, Syndrome, WorkError};
use crate::hca::mpt::Access;
use crate::hca::qp::context::State;
use crate::hca::qp::engine::{Engine, BURST};
use crate::hca::receive::Receive;
use crate::layout::{overlay, LOW_24};
use crate::packet::{Atomic, Body, Operation, Packet, Refusal, Request, Response, Span, Trailer};
use crate::strict::Pause;

/// Half of all sequence numbers lie ahead of the expected one, and the rest behind.
const AHEAD: u32 = 1 << 23;

fn distance(from: u32, to: u32) -> u32 {
    LOW_24.get(to.wrapping_sub(from))
}

/// Why a request was not carried out.
enum Failure {
    NoReceive,
    Invalid(&'static str),
    Forbidden(Fault),
    /// The receive that it took is at fault.
    Receive(WorkError),
}

impl Engine<'_> {
    pub fn take_reliable(&mut self, packet: &Packet, request: Request) {
        let responder = &mut self.qp.responder;
        let expected = responder.expected_psn;
        match distance(expected, request.psn) {
            _ if responder.refusing => {}
            0 => match self.execute(packet, request) {
                Ok(None) => {}
                Ok(Some(answer)) => self.reply(expected, answer),
                Err(failure) => self.reject(expected, failure),
            },
            AHEAD.. => self.answer_again(request),
            _ if responder.awaits_resend => {}
            _ => {
                responder.awaits_resend = true;
                self.chip.counters.sequence_naks_sent += 1;
                self.reply(expected, Answer::Plain(Response::OutOfSequence));
            }
        }
    }

    /// Without acknowledgements, a message that misses a packet or a check is dropped whole.
    pub fn take_unreliable(&mut self, packet: &Packet, request: Request) {
        let responder = &mut self.qp.responder;
        if std::mem::replace(&mut responder.expected_psn, request.psn) != request.psn {
            responder.received = None;
        }
        match self.execute(packet, request) {
            Ok(_) => {}
            Err(Failure::Receive(error)) => {
                self.fail_current_receive(&error);
                self.enter_error();
            }
            Err(_) => self.qp.responder.received = None,
        }
    }

    fn execute(&mut self, packet: &Packet, request: Request) -> Result<Option<Answer>, Failure> {
        if self.qp.state == State::ReadyToReceive
            && !std::mem::replace(&mut self.qp.responder.established, true)
        {
            self.raise(QueueEvent::Established);
        }
        let (mtu, length) = (self.qp.context.mtu(), packet.payload.len());
        if length > mtu || length < mtu && !request.last {
            return Err(Failure::Invalid("the two ends disagree on the MTU"));
        }
        let mut answer = request.wants_ack.then_some(Answer::Plain(Response::Ack));
        let mut packets = 1;
        match request.operation {
            Operation::Send(trailer) => self.take_send(packet, request, trailer)?,
            Operation::Write { target, immediate } => {
                self.take_write(packet, request, target, immediate)?
            }
            Operation::Read(source) => {
                self.admit_read_or_atomic(source, Access::RemoteRead)?;
                self.chip.counters.reads += 1;
                packets = source.length.div_ceil(mtu).max(1) as u32;
                answer = Some(Answer::Read(source));
            }
            Operation::Atomic(target, atomic) => {
                answer = Some(Answer::Atomic(self.take_atomic(
                    request.psn,
                    target,
                    atomic,
                )?))
            }
        }
        let responder = &mut self.qp.responder;
        responder.received = (!request.last).then(|| responder.received.unwrap_or(0) + length);
        responder.expected_psn = LOW_24.get(request.psn + packets);
        responder.awaits_resend = false;
        Ok(answer)
    }

    /// Where in its message a packet belongs.
    fn offset_of(&mut self, request: Request) -> Result<usize, Failure> {
        let received = &mut self.qp.responder.received;
        if request.first {
            *received = Some(0);
        }
        received.ok_or(Failure::Invalid("a message lacks its first packet"))
    }

    /// The receive of the current message. It stays with the responder in case that fails.
    fn current_receive(&mut self) -> Result<Receive, Failure> {
        let receive = self
            .qp
            .responder
            .receive
            .take()
            .or_else(|| self.take_receive());
        receive.ok_or(Failure::NoReceive)
    }

    fn take_send(
        &mut self,
        packet: &Packet,
        request: Request,
        trailer: Trailer,
    ) -> Result<(), Failure> {
        let offset = self.offset_of(request)?;
        let receive = self.current_receive()?;
        let outcome = self.fill(&receive, packet, request, offset);
        self.qp.responder.receive = Some(receive);
        let inline = outcome.map_err(Failure::Receive)?;
        if !request.last {
            return Ok(());
        }
        let (kind, detail) = match trailer {
            Trailer::None => (ReceiveKind::Send, 0),
            Trailer::Immediate(data) => (ReceiveKind::SendWithImmediate, data),
            Trailer::Invalidate(key) => {
                self.chip
                    .memory
                    .invalidate(self.qp.context.domain(), key)
                    .map_err(Failure::Forbidden)?;
                self.chip.counters.invalidations += 1;
                (ReceiveKind::SendWithInvalidate, key)
            }
        };
        self.finish_message(packet, request, (kind, detail), inline);
        Ok(())
    }

    /// Returns whether the data went inline.
    fn fill(
        &mut self,
        receive: &Receive,
        packet: &Packet,
        request: Request,
        offset: usize,
    ) -> Result<bool, WorkError> {
        if request.first && request.last && self.receive_inline(receive, &packet.payload)? {
            return Ok(true);
        }
        let largest = &mut self.chip.counters.largest_receive_list;
        *largest = (*largest).max(receive.buffers.pointers() as u64);
        receive
            .buffers
            .scatter(&self.chip.memory, receive.domain, offset, &packet.payload)?;
        Ok(false)
    }

    fn finish_message(
        &mut self,
        packet: &Packet,
        request: Request,
        (kind, detail): (ReceiveKind, u32),
        inline: bool,
    ) {
        let arrival = Arrival {
            kind,
            detail,
            length: self.qp.responder.received.unwrap_or(0) + packet.payload.len(),
            source_qp: self.qp.context.remote_qp(),
            source_lid: packet.route.source,
            service_level: packet.route.service_level,
            path_bits: self.fabric[self.qp.port].path_bits(packet.route.destination),
            has_global_header: false,
            solicited: request.solicited,
        };
        if let Some(receive) = self.qp.responder.receive.take() {
            self.complete_receive(&receive, &arrival, inline);
        }
    }

    fn take_write(
        &mut self,
        packet: &Packet,
        request: Request,
        target: Span,
        immediate: Option<u32>,
    ) -> Result<(), Failure> {
        let offset = self.offset_of(request)?;
        if offset + packet.payload.len() > target.length {
            return Err(Failure::Invalid("a WRITE is longer than it declared"));
        }
        self.admit(target, Access::RemoteWrite)?;
        let immediate = immediate.filter(|_| request.last);
        if immediate.is_some() {
            self.qp.responder.receive = Some(self.current_receive()?);
        }
        let piece = target.part(offset, usize::MAX);
        self.chip
            .memory
            .write(
                self.qp.context.domain(),
                piece,
                Access::RemoteWrite,
                &packet.payload,
            )
            .map_err(Failure::Forbidden)?;
        self.chip.counters.writes += u64::from(request.last);
        if let Some(data) = immediate {
            self.finish_message(
                packet,
                request,
                (ReceiveKind::WriteWithImmediate, data),
                false,
            );
        }
        Ok(())
    }

    /// Memory holds the value in the host's byte order, and the result goes back the same way.
    fn take_atomic(&mut self, psn: u32, target: Span, atomic: Atomic) -> Result<u64, Failure> {
        if target.address % Atomic::BYTES as u64 != 0 {
            return Err(Failure::Invalid("an atomic is not aligned"));
        }
        self.admit_read_or_atomic(target, Access::Atomic)?;
        let (memory, domain) = (&self.chip.memory, self.qp.context.domain());
        let mut bytes = Vec::new();
        memory
            .read(domain, target, Access::Atomic, &mut bytes)
            .map_err(Failure::Forbidden)?;
        let old = u64::from_le_bytes(overlay(bytes.as_slice()));
        memory
            .write(
                domain,
                target,
                Access::Atomic,
                &atomic.apply(old).to_le_bytes(),
            )
            .map_err(Failure::Forbidden)?;
        self.chip.counters.atomics += 1;
        let results = &mut self.qp.responder.atomic_results;
        results.push_front((psn, old));
        results.truncate(self.qp.context.responder_depth());
        Ok(old)
    }

    /// Checks the whole of a remote operation before any part of it takes effect.
    fn admit(&self, span: Span, access: Access) -> Result<(), Failure> {
        if !self.qp.context.allows(access) {
            return Err(Failure::Invalid("the QP does not allow this operation"));
        }
        self.chip
            .memory
            .check(self.qp.context.domain(), span, access)
            .map_err(Failure::Forbidden)?;
        Ok(())
    }

    fn admit_read_or_atomic(&self, span: Span, access: Access) -> Result<(), Failure> {
        let replies = self.qp.responder.replies.iter();
        let unanswered = replies
            .filter(|reply| matches!(reply.answer, Answer::Read(_) | Answer::Atomic(_)))
            .count();
        if unanswered >= self.qp.context.responder_depth() {
            return Err(Failure::Invalid(
                "more READs and atomics are outstanding than the QP has room for",
            ));
        }
        self.admit(span, access)
    }

    /// The requester has gone back, so it will repeat whatever follows this request too.
    fn answer_again(&mut self, request: Request) {
        let responder = &mut self.qp.responder;
        responder
            .replies
            .retain(|reply| distance(request.psn, reply.psn) >= AHEAD);
        responder.awaits_resend = false;
        let answer = match request.operation {
            Operation::Read(source) => Some(Answer::Read(source)),
            Operation::Atomic(..) => {
                let saved = responder
                    .atomic_results
                    .iter()
                    .find(|(psn, _)| *psn == request.psn);
                saved.map(|&(_, old)| Answer::Atomic(old))
            }
            _ => request.wants_ack.then_some(Answer::Plain(Response::Ack)),
        };
        if let Some(answer) = answer {
            self.reply(request.psn, answer);
        }
    }

    fn reject(&mut self, psn: u32, failure: Failure) {
        let answer = match failure {
            Failure::NoReceive => {
                self.qp.responder.awaits_resend = true;
                self.chip.counters.rnr_naks_sent += 1;
                return self.reply(
                    psn,
                    Answer::Plain(Response::NotReady {
                        timer: self.qp.context.rnr_timer(),
                    }),
                );
            }
            Failure::Invalid(reason) => self.refusal(Refusal::InvalidRequest, reason),
            Failure::Forbidden(fault) => self.refusal(Refusal::Access, &fault.to_string()),
            Failure::Receive(error) => {
                self.fail_current_receive(&error);
                let too_long = error.syndrome == Syndrome::LocalLength;
                Answer::Refusal(
                    if too_long {
                        Refusal::InvalidRequest
                    } else {
                        Refusal::Operation
                    },
                    None,
                )
            }
        };
        self.qp.responder.refusing = true;
        self.reply(psn, answer);
    }

    fn refusal(&mut self, refusal: Refusal, reason: &str) -> Answer {
        log::warn!(
            "{}: QP {:#x} refuses a request: {reason}",
            self.chip.name,
            self.qp.number
        );
        let (syndrome, event) = match refusal {
            Refusal::Access => (Syndrome::RemoteAccess, QueueEvent::AccessViolation),
            _ => (Syndrome::RemoteInvalidRequest, QueueEvent::InvalidRequest),
        };
        self.chip.counters.count_error(Side::Receive, syndrome);
        Answer::Refusal(refusal, Some(event))
    }

    fn fail_current_receive(&mut self, error: &WorkError) {
        if let Some(receive) = self.qp.responder.receive.take() {
            self.fail_request(Side::Receive, receive.index, error);
        }
    }

    fn reply(&mut self, psn: u32, answer: Answer) {
        let mut due = self.chip.now;
        if let Answer::Read(_) | Answer::Atomic(_) = answer {
            due += self.chip.strictness.pause(Pause::Read);
        }
        self.qp
            .responder
            .replies
            .push_back(Reply { due, psn, answer });
    }

    pub fn send_replies(&mut self) {
        for _ in 0..BURST {
            let replies = &mut self.qp.responder.replies;
            let Some(&reply) = replies.front().filter(|reply| reply.due <= self.chip.now) else {
                return;
            };
            replies.pop_front();
            let body = |response| Body::Response {
                psn: reply.psn,
                response,
            };
            match reply.answer {
                Answer::Plain(response) => self.send_to_peer(body(response), Vec::new()),
                Answer::Atomic(old) => {
                    self.send_to_peer(body(Response::Data), old.to_le_bytes().to_vec())
                }
                Answer::Read(source) => self.send_read_packet(reply, source),
                Answer::Refusal(refusal, event) => {
                    self.send_to_peer(body(Response::Refused(refusal)), Vec::new());
                    if let Some(event) = event {
                        self.raise(event);
                    }
                    self.enter_error();
                }
            }
        }
    }

    /// The region may have been invalidated since the request was admitted.
    fn send_read_packet(&mut self, reply: Reply, source: Span) {
        let (mtu, mut data) = (self.qp.context.mtu(), Vec::new());
        let rest = match self.chip.memory.read(
            self.qp.context.domain(),
            source.part(0, mtu),
            Access::RemoteRead,
            &mut data,
        ) {
            Err(fault) => Reply {
                answer: self.refusal(Refusal::Access, &fault.to_string()),
                ..reply
            },
            Ok(()) => {
                self.send_to_peer(
                    Body::Response {
                        psn: reply.psn,
                        response: Response::Data,
                    },
                    data,
                );
                if source.length <= mtu {
                    return;
                }
                Reply {
                    psn: LOW_24.get(reply.psn + 1),
                    answer: Answer::Read(source.part(mtu, usize::MAX)),
                    ..reply
                }
            }
        };
        self.qp.responder.replies.push_front(rest);
    }
}
