// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A message on its way out, as the state machines see it.

use kernel::page::PAGE_SIZE;
use os::span::PageSpan;
use proto::rds::{
    connection::{Message, RdmaOp, PROBE_PORT},
    header::HEADER_SIZE,
    FRAGMENT_SIZE,
};
use rds::Outgoing;

kernel::static_assert!(PROBE_PORT == rds::PROBE_PORT);

pub(super) struct Xmit<'a, 'b>(pub(super) &'b mut Outgoing<'a>);

impl<'a> Message for Xmit<'a, '_> {
    type Span = PageSpan<'a>;

    #[inline]
    fn header(&self) -> [u8; HEADER_SIZE] {
        self.0.header()
    }

    #[inline]
    fn wants_ack(&self) -> bool {
        self.0.wants_ack()
    }

    #[inline]
    fn is_retransmission(&self) -> bool {
        self.0.is_retransmission()
    }

    #[inline]
    fn is_congestion_map(&self) -> bool {
        self.0.is_congestion_map()
    }

    #[inline]
    fn rdma_cookie(&self) -> Option<u64> {
        self.0.rdma_cookie()
    }

    #[inline]
    fn rdma_op(&self) -> Option<RdmaOp> {
        self.0.rdma_info().map(|op| RdmaOp {
            rkey: op.key,
            bytes: op.bytes,
            is_write: op.is_write,
            is_fenced: op.is_fenced,
            notifies: op.notifies,
        })
    }

    #[inline]
    fn is_fresh(&self) -> bool {
        self.0.is_fresh()
    }

    #[inline]
    fn remaining(&self) -> usize {
        self.0.remaining()
    }

    #[inline]
    fn whole_pages(&self) -> usize {
        match PAGE_SIZE == FRAGMENT_SIZE {
            true => self.0.whole_pages(),
            false => 0,
        }
    }

    #[inline(always)]
    fn take_pages(&mut self, most: usize) -> impl ExactSizeIterator<Item = PageSpan<'a>> {
        self.0.take_pages(most)
    }

    #[inline(always)]
    fn take(&mut self, most: usize) -> Option<(PageSpan<'a>, usize)> {
        self.0.take(most).map(|span| (span, span.length()))
    }
}
