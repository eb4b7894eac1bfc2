// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The tables of ports that no sweep needs, and that are read only once a query asks for them.

use crate::{
    smp_queue::{Answer, Failure, Purpose, Request, SmpQueue},
    subnet::{Guid, PortId, Subnet},
};
use mad_port::attribute::Data;
use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

/// No more than so many are read for one query.
pub const MOST_TABLES: usize = 1 << 17;
/// A sweep or a join waits for no more than so many.
const AT_A_TIME: usize = 128;
/// Long enough for a requester that gave up on a long query to ask again.
const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TableId {
    /// The GUID of the end port that answers for it.
    pub port: Guid,
    pub attribute: u16,
    pub modifier: u32,
}

#[derive(Default)]
pub struct PortTables {
    /// `None` for one whose node was silent.
    known: HashMap<TableId, Option<Data>>,
    wanted: VecDeque<TableId>,
    expiry: Option<Instant>,
}

impl PortTables {
    /// `None` if it has yet to be read.
    pub fn get(&self, id: &TableId) -> Option<Option<Data>> {
        self.known.get(id).copied()
    }

    /// One query's at a time. The others are asked for again afterwards.
    pub fn want(&mut self, ids: Vec<TableId>) {
        if self.wanted.is_empty() {
            self.wanted = ids.into();
        }
    }

    /// Returns false if there is nothing left to read.
    pub fn read(&mut self, subnet: &Subnet, smp_queue: &mut SmpQueue) -> bool {
        let count = self.wanted.len().min(AT_A_TIME);
        for id in self.wanted.drain(..count) {
            let port = subnet.by_port_guid.get(&id.port);
            if let Some((port, route)) = port.and_then(|&it| Some((it, subnet.route_to(it)?))) {
                let purpose = Purpose::PortTable(port);
                smp_queue.push(Request::get_by_id(
                    purpose,
                    route,
                    id.attribute,
                    id.modifier,
                ));
            } else {
                self.known.insert(id, None);
            }
        }
        count != 0
    }

    pub fn take(
        &mut self,
        subnet: &Subnet,
        port: PortId,
        request: &Request,
        answer: Answer,
        now: Instant,
    ) {
        let id = TableId {
            port: subnet[port].guid,
            attribute: request.attribute,
            modifier: request.modifier,
        };
        let table = match answer {
            Ok(data) => Some(data),
            // The port has no such table.
            Err(Failure::Status(_)) => Some([0; size_of::<Data>()]),
            Err(_) => {
                // Each of a dead switch's tables would otherwise wait out its own timeouts.
                let (dead, others) = self.wanted.drain(..).partition(|it| it.port == id.port);
                self.wanted = others;
                self.known
                    .extend(VecDeque::into_iter(dead).map(|it| (it, None)));
                None
            }
        };
        self.known.insert(id, table);
        self.expiry = Some(now + LIFETIME);
    }

    /// Only while no query is waiting for any.
    pub fn expire(&mut self, now: Instant) {
        if self.expiry.is_some_and(|it| it <= now) {
            *self = Self::default();
        }
    }
}
