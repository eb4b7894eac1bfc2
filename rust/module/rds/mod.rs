// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The RDS transport.
//!
//! The core's [`Connection`] lasts until the module is unloaded, and holds a [`peer::Peer`]. Each
//! try at connecting it is an [`attempt::Attempt`], which once it has a path gets a
//! [`link::Link`]: a queue pair with its [`sender::Sender`] and [`receiver::Receiver`].
//!
//! Between two addresses of this host it has a [`local::Attachment`] instead. [`route`] passes
//! the core's messages to the one or the other.
//!
//! Locks, outermost first: a CM id's handler mutex, a peer's `control`, the list of adapters or the
//! slots, an adapter's `pool`, a peer's `route`, its `whereabouts`, and then those that guard
//! nothing but data.

mod acceptor;
mod adapters;
mod addresses;
mod admission;
mod attempt;
mod buffers;
mod counters;
mod inbox;
mod ledger;
mod link;
mod local;
mod memory;
mod operations;
pub(crate) mod parameters;
mod parking;
pub(crate) mod payload;
mod peer;
mod reason;
mod receiver;
mod route;
mod sender;
mod settings;
mod status;
mod transport;
mod watchdog;

use crate::exp::Provider;
use acceptor::Acceptor;
use adapters::AdapterClient;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use kernel::{prelude::*, sync::Arc};
use os::{net::Namespace, sysctl, veto::Veto};
use proto::rds::connect::{PORT_V4, PORT_V6};
use rdma::{
    changes::AddressWatch,
    cm::{BoundPort, ConnParam, Listener},
    device,
};
use status::Status;
use transport::Transport;

type Connection = rds::Connection<Transport>;
type Registered = rds::Registered<Transport>;

/// What the module's parameters say.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) reliability: ConnParam,
    pub(crate) max_sgl: usize,
    /// In seconds, or 0 for none.
    pub(crate) peer_timeout: u32,
    pub(crate) connections: usize,
    pub(crate) packing: bool,
    pub(crate) local_delivery: bool,
    pub(crate) rendezvous_threshold: usize,
    /// The most small registrations on an adapter, and the most large ones.
    pub(crate) regions: [usize; 2],
}

/// The running transport. It stops in the order of its fields.
pub(crate) struct Service {
    _listeners: [Listener<Acceptor>; 2],
    _status: Status,
    _watchdog: watchdog::Watchdog,
    _addresses: AddressWatch<addresses::Follower>,
    /// Giving the adapters back shuts all connections down, side by side.
    _adapters: device::Registration,
    transport: rds::Registration<Transport>,
    _settings: sysctl::Table,
    /// `rds_rdma` would fail anyway, but take our sysctls with it, and the next time our slot.
    _veto: Veto,
}

fn reserve(any: IpAddr, port: u16) -> Result<BoundPort> {
    BoundPort::reserve(Namespace::initial(), any, port).map_err(|error| {
        if error != EADDRINUSE && error != EADDRNOTAVAIL {
            return error;
        }
        pr_err!("RDMA port {port} is in use. Unload rds_rdma, or load with rds=0\n");
        EBUSY
    })
}

impl Service {
    pub(crate) fn start(limits: Limits, provider: Option<Arc<Provider>>) -> Result<Self> {
        let explain =
            || pr_err!("rds_rdma cannot be loaded. Unload rust_ib, or load it with rds=0\n");
        let veto = Veto::new(c"rds_rdma", explain)?;
        // These are taken if rds_rdma is loaded.
        let port_v4 = reserve(Ipv4Addr::UNSPECIFIED.into(), PORT_V4)?;
        let port_v6 = reserve(Ipv6Addr::UNSPECIFIED.into(), PORT_V6)?;
        // The names are free, then, which leaves one cause of failure.
        let settings = settings::register().map_err(|_| ENOMEM)?;

        let transport = rds::Registration::new(Namespace::initial(), Transport::new(limits)?)?;
        let adapters = device::Registration::new(
            c"rust_ib_rds",
            AdapterClient {
                transport: transport.lend(),
                provider,
                gid_check: addresses::GidCheck::new(transport.lend())?,
            },
        )?;
        let addresses =
            AddressWatch::new(Namespace::initial(), addresses::Follower(transport.lend()))?;
        let status = Status::new(transport.lend())?;
        let watchdog = watchdog::start(transport.lend())?;
        let listeners = [
            port_v4.listen(Acceptor(transport.lend()))?,
            port_v6.listen(Acceptor(transport.lend()))?,
        ];
        Ok(Self {
            _listeners: listeners,
            _status: status,
            _watchdog: watchdog,
            _addresses: addresses,
            _adapters: adapters,
            transport,
            _settings: settings,
            _veto: veto,
        })
    }

    /// Lets sockets bind.
    pub(crate) fn publish(&mut self) -> Result {
        self.transport.publish()
    }
}
