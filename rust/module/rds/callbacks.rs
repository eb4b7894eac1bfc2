// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The entry points of `rds.ko`.

use super::{
    client, connect,
    connection::Conn,
    counters::Limit,
    local,
    payload::Payload,
    peer::Peer,
    send_mrs,
    transport::{Connection, Registered, Transport},
    xmit,
};
use kernel::prelude::*;
use os::net::Address;
use rds::{
    FreedKey, Invalidation, LiveKey, Offered, OfferedPages, Origin, Outgoing, PathInfo, State,
};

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
        connect::start(Conn(connection));
    }

    fn shutdown(connection: &Connection) {
        connect::stop(Conn(connection));
    }

    #[inline]
    fn xmit(connection: &Connection, message: &mut Outgoing<'_>) -> Result {
        xmit::xmit(Conn(connection), message)
    }

    #[inline]
    fn xmit_path_complete(connection: &Connection) {
        xmit::complete(Conn(connection));
    }

    fn xmit_rdma(connection: &Connection, offered: Offered<'_>) {
        xmit::xmit_operation(Conn(connection), offered);
    }

    fn recv_path(connection: &Connection) {
        local::prepare_loopback(Conn(connection));
        send_mrs::adjust(Conn(connection));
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
        match client::for_keys(this, address, connection) {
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
        self.refund(Conn(connection).budgets());
    }
}
