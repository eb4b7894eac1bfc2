// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A file's sends in progress. Each is held as the message that would report its timeout.

use super::message::{Body, Content, Message};
use kernel::{
    list::{List, ListArc},
    prelude::*,
};
use proto::mad::head::Common;

/// A prime, so that transactions spread in whichever bytes they are counted.
const BUCKETS: usize = 509;

/// Names a send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SendId {
    transaction: u64,
    serial: u32,
}

impl SendId {
    /// `common` is from the send or from its reply, which have one transaction.
    #[inline]
    pub(super) fn new(common: &Common, serial: u32) -> Self {
        Self {
            transaction: common.transaction.get(),
            serial,
        }
    }

    #[inline]
    fn bucket(self) -> usize {
        self.transaction as usize % BUCKETS
    }
}

/// Hashed by transaction, and oldest first.
pub(super) struct Sends(KVec<List<Message>>);

impl Sends {
    pub(super) fn new() -> Result<Self> {
        let mut buckets = KVec::with_capacity(BUCKETS, GFP_KERNEL)?;
        for _ in 0..BUCKETS {
            buckets.push(List::new(), GFP_KERNEL)?;
        }
        Ok(Self(buckets))
    }

    /// Whether the peer, or the MAD core, could not tell `new` from a send in progress.
    #[inline]
    pub(super) fn has_twin(&self, id: SendId, new: &Content) -> bool {
        let are_twins = |old: &Content| match (&old.body, &new.body) {
            (Body::TimedOut(first, _), Body::TimedOut(second, _)) => {
                (first.transaction, first.class) == (second.transaction, second.class)
                    && first.is_response() == second.is_response()
                    && (!first.is_response() || old.header.same_peer(&new.header))
            }
            _ => false,
        };
        let mut others = self.0.get(id.bucket()).into_iter().flatten();
        others.any(|old| are_twins(&old.content))
    }

    #[inline]
    pub(super) fn insert(&mut self, id: SendId, report: ListArc<Message>) {
        if let Some(bucket) = self.0.get_mut(id.bucket()) {
            bucket.push_back(report);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, id: SendId) -> Option<ListArc<Message>> {
        let mut cursor = self.0.get_mut(id.bucket())?.cursor_front();
        loop {
            let next = cursor.peek_next()?;
            match &next.content.body {
                Body::TimedOut(common, serial) if SendId::new(common, *serial) == id => {
                    return Some(next.remove())
                }
                _ => cursor.move_next(),
            };
        }
    }
}
