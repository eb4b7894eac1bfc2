// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The state of one queue pair.

use std::time::Duration;

use super::context::{QpContext, QpMailbox, Service, State, Transition};
use super::requester::Requester;
use super::responder::Responder;
use crate::agenda::{Ticket, Time};
use crate::fabric::{Fabric, PortId};
use crate::hca::capabilities::LOG_MAX_QUEUE_ENTRIES;
use crate::hca::chip::Chip;
use crate::hca::error::{CommandResult, Status};
use crate::hca::mtt::{Buffer, Ring};
use crate::hca::receive::ReceiveQueue;
use crate::layout::LOW_24;

/// A receive posted in the error state must be flushed too, and nothing announces it.
#[derive(Clone, Copy)]
pub struct FlushPoll {
    pub due: Time,
    pub interval: Duration,
}

pub(super) struct Qp {
    pub number: u32,
    pub context: QpContext,
    pub service: Service,
    pub state: State,
    pub port: PortId,
    pub send_ring: Ring,
    /// Absent if receives come from a shared queue.
    pub receive_queue: Option<ReceiveQueue>,
    pub requester: Requester,
    pub responder: Responder,
    pub reports_drained: bool,
    pub flush_poll: Option<FlushPoll>,
    pub ticket: Option<Ticket>,
}

impl Qp {
    pub fn new(chip: &Chip, number: u32, context: QpContext) -> CommandResult<Self> {
        let service = context
            .service()
            .ok_or_else(|| Status::BadParameter.because("that service is not offered"))?;
        let has_queues = chip.cqs.exists(context.send_cq())
            && chip.cqs.exists(context.receive_cq())
            && context.srq().is_none_or(|srq| chip.srqs.exists(srq));
        Status::BadResource.when(!has_queues, "it names a CQ or an SRQ that does not exist")?;
        let (send, receive) = (context.send_shape(), context.receive_shape());
        Status::ExceedsLimit.when(
            send.log_entries > LOG_MAX_QUEUE_ENTRIES,
            "the send queue is too large",
        )?;
        if let Some(receive) = receive {
            chip.check_receive_size(receive.log_entries, receive.log_stride)?;
        }

        // The two queues share a buffer, and the one with the wider entries comes first.
        let receive_bytes = receive.map_or(0, |receive| receive.bytes());
        let receive_first = receive.is_some_and(|receive| receive.log_stride > send.log_stride);
        let (send_offset, receive_offset) = if receive_first {
            (receive_bytes, 0)
        } else {
            (0, send.bytes())
        };
        let buffer = Buffer::new(&chip.memory, context.pages, send.bytes() + receive_bytes)?;
        let receive_ring = receive.map(|shape| {
            Ring::new(
                buffer.clone(),
                receive_offset,
                shape.log_entries,
                shape.log_stride,
            )
        });
        Ok(Self {
            number,
            context,
            service,
            state: State::Init,
            port: PortId {
                node: chip.node,
                number: 1,
            },
            send_ring: Ring::new(buffer, send_offset, send.log_entries, send.log_stride),
            receive_queue: receive_ring
                .map(|ring| ReceiveQueue::new(ring, context.posted_record.get())),
            requester: Requester::default(),
            responder: Responder::default(),
            reports_drained: false,
            flush_poll: None,
            ticket: None,
        })
    }

    pub fn modify(
        &mut self,
        chip: &Chip,
        fabric: &Fabric,
        transition: Transition,
        mailbox: &QpMailbox,
    ) -> CommandResult {
        let context = self.context.updated(transition, mailbox)?;
        let port = fabric.physical_port(chip.node, context.port());
        let port = port.ok_or_else(|| Status::BadParameter.because("there is no such port"))?;
        let has_no_gid = context.route(&fabric[port]).is_none();
        Status::BadParameter.when(has_no_gid, "the GID index is beyond its table")?;
        let too_deep = context.responder_depth() > 1 << chip.memory.icm.config.log_reads();
        Status::BadParameter.when(too_deep, "there is no room to answer that many READs")?;
        match transition {
            Transition::InitToReceive => {
                self.responder.expected_psn = LOW_24.get(context.rnr_timer_and_receive_psn)
            }
            Transition::ReceiveToSend => {
                self.requester = Requester::starting_at(LOW_24.get(context.send_psn))
            }
            _ => {}
        }
        self.context = context;
        self.port = port;
        self.state = transition.states().1;
        Ok(())
    }
}
