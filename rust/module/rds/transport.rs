// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What all connections share, and the entry points of the RDS core.

use super::{
    adapters::{self, Adapters},
    addresses,
    admission::Admission,
    attempt,
    counters::{Counters, Limit},
    local::{self, Slots},
    memory::Memory,
    parking,
    payload::{Budget, Payload},
    peer::Peer,
    reason::Reason,
    route, settings, Connection, Limits, Registered,
};
use core::fmt;
use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
};
use os::{net::Address, ratelimit::RateLimit};
use rds::{
    FreedKey, Invalidation, LiveKey, Offered, OfferedPages, Origin, Outgoing, PathInfo, State,
};

pub(super) struct Transport {
    pub(super) limits: Limits,
    pub(super) adapters: Adapters,
    pub(super) admission: Admission,
    pub(super) memory: Memory,
    pub(super) slots: Slots,
    pub(super) counters: Arc<Counters>,
    /// Whether a link has ever been on another adapter than its local address.
    pub(super) has_strays: Atomic<bool>,
    budget: Budget,
    notices: Pin<KBox<RateLimit>>,
    warnings: Pin<KBox<RateLimit>>,
}

/// What a message of `connection` is charged to.
#[inline]
pub(super) fn budgets(connection: &Connection) -> [&Budget; 2] {
    [&connection.transport().budget, &connection.peer().unread]
}

impl Transport {
    pub(super) fn new(limits: Limits) -> Result<Self> {
        let (adapters, counters) = (Adapters::new()?, Arc::new(Counters::new()?, GFP_KERNEL)?);
        Ok(Self {
            limits,
            memory: Memory::new(adapters.clone(), counters.clone())?,
            adapters,
            admission: Admission::new(limits.connections)?,
            slots: Slots::new()?,
            counters,
            has_strays: Atomic::new(false),
            budget: Budget::new(),
            notices: KBox::pin_init(RateLimit::new(), GFP_KERNEL)?,
            warnings: KBox::pin_init(RateLimit::new(), GFP_KERNEL)?,
        })
    }

    /// Whether unread messages leave room to begin another on `connection`. Any context.
    ///
    /// A connection's own count twice, so one that nobody reads leaves half to the others.
    #[inline]
    pub(super) fn admits_message(&self, connection: &Connection) -> bool {
        let [all, own] = budgets(connection).map(Budget::used);
        let has_room = all.saturating_add(own) < settings::receive_memory();
        if !has_room {
            self.counters.refuse(Limit::ReceiveMemory);
        }
        has_room
    }

    /// Logs an ordinary event, at a limited rate. Any context.
    pub(super) fn notice(&self, text: fmt::Arguments<'_>) {
        if self.notices.allows() {
            pr_info!("{text}\n");
        }
    }

    /// Logs bad input, at a limited rate that ordinary events do not use up. Any context.
    pub(super) fn warn(&self, text: fmt::Arguments<'_>) {
        if self.warnings.allows() {
            pr_warn!("{text}\n");
        }
    }
}

impl rds::Transport for Transport {
    type Peer = Peer;
    type Payload = Payload;

    fn laddr_check(&self, address: Address) -> bool {
        self.adapters.owner_of(address).is_some()
    }

    fn new_peer(origin: Origin) -> impl PinInit<Peer, Error> {
        Peer::new(origin)
    }

    fn admit(&self, peer: &Peer) -> Result {
        let admitted = self.admission.admit(&peer.charge);
        if admitted == Err(ENOSPC) {
            self.counters.refuse(Limit::Connections);
        }
        admitted
    }

    fn dismiss(&self, peer: &Peer) {
        self.admission.dismiss(&peer.charge);
    }

    fn connect(connection: &Connection) {
        if !parking::tries(connection) {
            return;
        }
        let attach = |is_local| {
            if is_local {
                local::attach(connection)
            } else {
                Ok(false)
            }
        };
        match addresses::locate(connection).and_then(attach) {
            Ok(true) => {}
            Ok(false) => attempt::initiate(connection),
            Err(error) => Reason::Local(error).reset(connection),
        }
    }

    fn shutdown(connection: &Connection) {
        connection.peer().shut_down();
    }

    #[inline]
    fn xmit(connection: &Connection, message: &mut Outgoing<'_>) -> Result {
        route::transmit(connection, message)
    }

    #[inline]
    fn xmit_path_complete(connection: &Connection) {
        route::flush(connection);
    }

    fn xmit_rdma(connection: &Connection, offered: Offered<'_>) {
        route::operate(connection, offered);
    }

    fn recv_path(connection: &Connection) {
        local::prepare_carrier(connection);
        connection.resume();
    }

    fn describe(connection: &Connection) -> PathInfo {
        match connection.state() {
            State::Up => *connection.peer().path.lock(),
            _ => PathInfo::default(),
        }
    }

    fn get_mr<'a>(
        this: &Registered,
        address: Address,
        connection: Option<&Connection>,
        pages: OfferedPages<'a>,
    ) -> Result<LiveKey, (Error, OfferedPages<'a>)> {
        match adapters::for_keys(this, address, connection) {
            Some((adapter, gid)) => this.memory.register(&adapter, &gid, pages),
            None => Err((ENODEV, pages)),
        }
    }

    fn sync_mr(&self, key: u32, for_device: bool) {
        self.memory.sync(key, for_device);
    }

    fn free_mr(&self, key: FreedKey, invalidation: Invalidation) {
        self.memory.free(key, invalidation);
    }

    fn flush_mrs(&self) {
        self.memory.flush();
    }

    fn counters(&self, mut each: impl FnMut(&CStr, u64)) {
        self.counters
            .totals()
            .for_each(|(name, value)| each(name, value));
    }
}

impl rds::Payload<Transport> for Payload {
    #[inline]
    fn read(&self, each: impl FnMut(&[u8]) -> Result) -> Result {
        self.read(each)
    }

    #[inline]
    fn release(&mut self, connection: &Connection) {
        self.refund(budgets(connection));
    }
}
