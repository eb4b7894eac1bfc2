// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the adapter does with its SRQs, which takes its memory and its EQs.

use super::{Receive, ReceiveQueue, Srq, SrqContext, SRQ_LOG_ENTRIES, SRQ_LOG_STRIDE};
use crate::hca::capabilities::LOG_MAX_QUEUE_ENTRIES;
use crate::hca::chip::Chip;
use crate::hca::eq::{Event, QueueEvent};
use crate::hca::error::{CommandResult, Status};
use crate::hca::icm::Table;
use crate::hca::mpt::Domain;
use crate::hca::mtt::{Buffer, Ring};
use crate::hca::scatter::UNIT_SHIFT;
use crate::layout::U16;
use crate::pci::dma::DmaError;

impl Chip {
    pub fn check_receive_size(&self, log_entries: u8, log_stride: u8) -> CommandResult {
        let too_wide =
            1 << (log_stride - UNIT_SHIFT) > u32::from(self.capabilities.max_receive_entries);
        Status::ExceedsLimit.when(
            log_entries > LOG_MAX_QUEUE_ENTRIES || too_wide,
            "the receive queue is too large",
        )
    }

    pub fn create_srq(&mut self, number: u32, context: SrqContext) -> CommandResult {
        self.memory.icm.entry(Table::Srq, number)?;
        Status::BadResourceState.when(self.srqs.exists(number), "the SRQ exists")?;
        let log_entries = SRQ_LOG_ENTRIES.byte(context.log_entries_and_number);
        let log_stride = SRQ_LOG_STRIDE.byte(context.log_stride) + UNIT_SHIFT;
        self.check_receive_size(log_entries, log_stride)?;
        let buffer = Buffer::new(&self.memory, context.pages, 1 << (log_entries + log_stride))?;
        let queue = ReceiveQueue::new(
            Ring::new(buffer, 0, log_entries, log_stride),
            context.posted_record.get(),
        );
        self.srqs.0.insert(
            number,
            Srq {
                context,
                queue,
                head: 0,
            },
        );
        Ok(())
    }

    /// Takes a shared receive for a queue pair that works in `domain`.
    pub fn take_shared_receive(
        &mut self,
        number: u32,
        domain: Domain,
    ) -> Result<Option<Receive>, DmaError> {
        let Some(srq) = self.srqs.0.get_mut(&number) else {
            return Ok(None);
        };
        let Some((mut receive, remaining)) = srq.take(&self.memory.dma)? else {
            return Ok(None);
        };
        receive.domain.may_use_reserved_lkey = domain.may_use_reserved_lkey;
        if remaining < srq.context.limit.get() {
            srq.context.limit = U16::ZERO;
            self.raise(Event::Queue(QueueEvent::SrqLimit, number));
        }
        Ok(Some(receive))
    }
}
