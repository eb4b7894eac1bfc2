// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Telling subscribers of events, with a window of reports that await their answers.

use super::{
    header::{method, SaHeader, QKEY},
    inform_info::Subscriptions,
    notice::{Event, NoticeRecord},
    query::Record,
};
use crate::subnet::{Guid, Subnet};
use mad_port::{Batch, UmadHeader};
use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};
use zerocopy::IntoBytes;

/// The kernel has no more unanswered at once, and would queue the rest without a bound.
const WINDOW: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(1);
const RETRIES: u32 = 3;
const MOST_EVENTS: usize = 1 << 16;
/// Of the reports that await no answer.
const MOST_AT_ONCE: usize = 128;

/// A port's GUID, and the number of one of its QPs.
type Subscriber = (Guid, u32);

#[derive(Default)]
pub struct Reports {
    /// Each with the time at which it happened.
    events: VecDeque<(Event, Instant)>,
    /// So many of them may go out, since the SA's answers agree with them by now.
    released: usize,
    /// Those that have yet to hear of one event.
    audience: VecDeque<(Subscriber, NoticeRecord)>,
    outstanding: Vec<(u32, Subscriber, Instant)>,
    pub sent: u64,
}

impl Reports {
    /// Returns false if there is no room for it.
    pub fn add(&mut self, event: Event, now: Instant) -> bool {
        let has_room = self.events.len() < MOST_EVENTS;
        self.events.extend(has_room.then_some((event, now)));
        has_room
    }

    /// Those that had happened by then.
    pub fn release(&mut self, until: Instant) {
        self.released = self
            .released
            .max(self.events.partition_point(|it| it.1 <= until));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.outstanding.iter().map(|it| it.2).min()
    }

    /// Takes an answer, or a report back that has had none.
    pub fn finish(&mut self, transaction: u32, is_answered: bool, all: &mut Subscriptions) {
        let Some(at) = self.outstanding.iter().position(|it| it.0 == transaction) else {
            return;
        };
        let (_, (guid, qpn), _) = self.outstanding.swap_remove(at);
        let own = all.get_mut(&guid).into_iter().flatten();
        own.filter(|it| it.address.qpn == qpn)
            .for_each(|it| it.is_silent = !is_answered);
    }

    fn next(&mut self, subnet: &Subnet, all: &Subscriptions) -> Option<(Subscriber, NoticeRecord)> {
        while self.audience.is_empty() {
            self.released = self.released.checked_sub(1)?;
            let (event, _) = self.events.pop_front()?;
            for (&guid, own) in all {
                let pkeys = subnet
                    .by_port_guid
                    .get(&guid)
                    .and_then(|&it| subnet[it].pkeys.as_ref());
                let wanting = own.iter().filter(|it| {
                    it.wants(&event)
                        && pkeys.is_some_and(|it| it.shared_with(&event.pkeys).is_some())
                });
                let reports = wanting.map(|it| ((guid, it.address.qpn.get()), event.notice));
                self.audience.extend(reports);
            }
        }
        self.audience.pop_front()
    }

    pub fn send(
        &mut self,
        subnet: &Subnet,
        all: &mut Subscriptions,
        now: Instant,
        out: &mut Batch,
    ) {
        // The kernel reports a timeout, but not a send that failed.
        while let Some(&(late, ..)) = self.outstanding.iter().find(|it| it.2 <= now) {
            self.finish(late, false, all);
        }
        while self.outstanding.len() < WINDOW && out.len() < MOST_AT_ONCE {
            let Some(((guid, qpn), notice)) = self.next(subnet, all) else {
                return;
            };
            let subscription = all
                .get(&guid)
                .into_iter()
                .flatten()
                .find(|it| it.address.qpn == qpn);
            let Some((subscription, &port)) = subscription.zip(subnet.by_port_guid.get(&guid))
            else {
                continue;
            };
            self.sent += 1;
            let (transaction, is_awaited) = (self.sent as u32, !subscription.is_silent);
            let umad_header = UmadHeader {
                lid: subnet[port].lid.into(),
                qkey: QKEY.into(),
                timeout_ms: TIMEOUT.as_millis() as u32 * u32::from(is_awaited),
                retries: RETRIES,
                ..subscription.address
            };
            let header = SaHeader::new(method::REPORT, NoticeRecord::ID, transaction);
            out.push(umad_header, &header.with(notice.as_bytes()));
            let deadline = now + TIMEOUT * (RETRIES + 2);
            self.outstanding
                .extend(is_awaited.then_some((transaction, (guid, qpn), deadline)));
        }
    }
}
