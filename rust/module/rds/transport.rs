// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What all connections share, and the entry points of the RDS core.

use super::{
    adapters::Adapters,
    attempt,
    counters::Counters,
    payload::{Budget, Payload},
    peer::Peer,
    sender, Connection, Limits, Registered,
};
use core::fmt;
use kernel::prelude::*;
use rdma::{
    address::Address,
    os::{instance::Instance, ratelimit::RateLimit},
    rds::Outgoing,
};

pub(super) struct Transport {
    pub(super) limits: Limits,
    pub(super) adapters: Adapters,
    pub(super) counters: Counters,
    pub(super) budget: Budget,
    notices: Pin<KBox<RateLimit>>,
    warnings: Pin<KBox<RateLimit>>,
}

impl Transport {
    pub(super) fn new(limits: Limits) -> Result<Self> {
        Ok(Self {
            limits,
            adapters: Adapters::new()?,
            counters: Counters::new()?,
            budget: Budget::new(),
            notices: KBox::pin_init(RateLimit::new(), GFP_KERNEL)?,
            warnings: KBox::pin_init(RateLimit::new(), GFP_KERNEL)?,
        })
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

impl rdma::rds::Transport for Transport {
    type Peer = Peer;
    type Payload = Payload;

    fn instance() -> &'static Instance<Registered> {
        static INSTANCE: Instance<Registered> = Instance::new();
        &INSTANCE
    }

    fn owns(&self, address: Address) -> bool {
        self.adapters.have(address)
    }

    fn new_peer() -> impl PinInit<Peer, Error> {
        Peer::new()
    }

    fn connect(connection: &Connection) {
        attempt::initiate(connection);
    }

    fn shutdown(connection: &Connection) {
        connection.peer().shut_down();
    }

    #[inline]
    fn transmit(connection: &Connection, message: &mut Outgoing<'_>) -> Result {
        sender::transmit(connection, message)
    }

    #[inline]
    fn flush(connection: &Connection) {
        sender::flush(connection);
    }

    fn counters(&self, mut each: impl FnMut(&CStr, u64)) {
        self.counters
            .totals()
            .for_each(|(name, value)| each(name, value));
    }
}

impl rdma::rds::Payload<Transport> for Payload {
    #[inline]
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces()
    }

    #[inline]
    fn release(&mut self, transport: &Transport) {
        self.refund(&transport.budget);
    }
}
