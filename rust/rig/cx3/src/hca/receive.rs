// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Receive queues, both a queue pair's own and shared ones (SRQs).
//!
//! Posting a receive touches no register: the driver only advances a counter in its memory.

mod operations;

use std::collections::HashMap;

use super::error::{CommandResult, Status};
use super::mpt::Domain;
use super::mtt::{PageList, Ring};
use super::scatter::ScatterList;
use crate::layout::{layout, overlay, Field, U16, U32, U64};
use crate::pci::dma::{Dma, DmaError};

const SRQ_LOG_ENTRIES: Field = Field::bits(27, 24);
const SRQ_LOG_STRIDE: Field = Field::bits(2, 0);

/// A receive descriptor that the adapter has taken for a message.
pub struct Receive {
    pub index: u32,
    pub buffers: ScatterList,
    pub domain: Domain,
}

pub struct ReceiveQueue {
    pub ring: Ring,
    posted_record: u64,
    taken: u16,
}

impl ReceiveQueue {
    pub fn new(ring: Ring, posted_record: u64) -> Self {
        Self {
            ring,
            posted_record,
            taken: 0,
        }
    }

    fn available(&self, dma: &Dma) -> Result<u16, DmaError> {
        Ok((dma.acquire(self.posted_record)? as u16).wrapping_sub(self.taken))
    }

    pub fn take(&mut self, dma: &Dma, domain: Domain) -> Result<Option<Receive>, DmaError> {
        if self.available(dma)? == 0 {
            return Ok(None);
        }
        let index = self.taken.into();
        let buffers = ScatterList::of_receive(&self.ring.read(dma, index)?);
        self.taken = self.taken.wrapping_add(1);
        Ok(Some(Receive {
            index,
            buffers,
            domain,
        }))
    }
}

layout! {
    pub struct SrqContext: 48 bytes {
        log_entries_and_number: U32,
        log_stride: u8,
        _reserved: [u8; 11],
        pages: PageList,
        domain: U32,
        limit: U16,
        _counters: [u8; 10],
        posted_record: U64,
    }
}

layout! {
    /// The start of a shared descriptor. They complete out of order, so they form a list.
    struct Link: 16 bytes {
        _reserved: U16,
        next: U16,
        _reserved2: [U32; 3],
    }
}

struct Srq {
    context: SrqContext,
    queue: ReceiveQueue,
    head: u32,
}

impl Srq {
    /// Also returns how many receives remain.
    fn take(&mut self, dma: &Dma) -> Result<Option<(Receive, u16)>, DmaError> {
        let Some(remaining) = self.queue.available(dma)?.checked_sub(1) else {
            return Ok(None);
        };
        let descriptor = self.queue.ring.read(dma, self.head)?;
        let receive = Receive {
            index: self.head,
            buffers: ScatterList::of_receive(&descriptor[size_of::<Link>()..]),
            domain: Domain {
                number: self.context.domain.get(),
                may_use_reserved_lkey: false,
            },
        };
        self.head = overlay::<Link>(descriptor.as_slice()).next.get().into();
        self.queue.taken = self.queue.taken.wrapping_add(1);
        Ok(Some((receive, remaining)))
    }
}

#[derive(Default)]
pub struct SharedReceiveQueues(HashMap<u32, Srq>);

impl SharedReceiveQueues {
    pub fn exists(&self, number: u32) -> bool {
        self.0.contains_key(&number)
    }

    pub fn context(&mut self, number: u32) -> CommandResult<&mut SrqContext> {
        let srq = self
            .0
            .get_mut(&number)
            .ok_or_else(|| Status::BadResourceState.because("there is no such SRQ"))?;
        Ok(&mut srq.context)
    }

    /// Asks for one event when fewer than `limit` receives remain.
    pub fn arm(&mut self, number: u32, limit: u16) -> CommandResult {
        self.context(number)?.limit.set(limit);
        Ok(())
    }

    pub fn destroy(&mut self, number: u32) -> CommandResult {
        self.context(number)?;
        self.0.remove(&number);
        Ok(())
    }
}
