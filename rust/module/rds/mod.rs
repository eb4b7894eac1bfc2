// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The RDS transport: the glue between the kernel and the state machines of [`proto::rds`].
//!
//! A connection of `rds.ko` lasts until the module is unloaded, and holds a [`peer::Peer`]. Each
//! try at connecting it has a CM id and, once there is a path, a [`qp::Qp`]. Between two addresses
//! of this host it has a [`local::state::Attachment`] instead.
//!
//! A file imports only from the rows below its own:
//!
//! | Files | Job |
//! | --- | --- |
//! | `callbacks`, `acceptor`, `client`, `watchdog`, `steering`, `survey`, `resolving`, `netlink`, `status` | calls from the kernel |
//! | `connect`, `probes`, `completions`, `xmit`, `addresses`, `local`, `send_mrs`, `paths` | running the state machines |
//! | `connection` | a connection as they see it |
//! | `peer`, `transport` | the state of one connection, and of all |
//! | the others | queues, adapters, memory and limits, with no knowledge of connections |
//!
//! Locks, outermost first: the probes, a CM id's handler mutex, a peer's `control`, the table of
//! partners, the list of adapters or the slots, the `batch` of an adapter's pool, the pool's other
//! mutexes or its registrar's, a peer's `route`, its `remote` or its `link`, and then those that
//! guard nothing but data.

mod acceptor;
mod adapters;
mod addresses;
mod admission;
mod callbacks;
mod client;
mod completions;
mod connect;
mod connection;
mod counters;
mod health;
mod ledger;
mod local;
mod memory;
mod message;
mod netlink;
mod news;
mod parameters;
mod partners;
mod paths;
pub(crate) mod payload;
mod peer;
mod probes;
mod qp;
mod queues;
mod reaper;
mod reason;
mod resolving;
mod send_mrs;
mod settings;
mod status;
mod steering;
mod survey;
mod traffic;
mod transport;
mod trigger;
mod watchdog;
mod xmit;

use crate::exp::Provider;
use acceptor::Acceptor;
use client::AdapterClient;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use kernel::{prelude::*, sync::Arc};
use netlink::Commands;
use os::{
    net::Namespace,
    netlink::Family,
    series::{EADDRINUSE, EADDRNOTAVAIL},
    sysctl,
    veto::Veto,
};
use proto::rds::connect::{PORT_V4, PORT_V6};
use rdma::{
    changes::AddressWatch,
    cm::{BoundPort, Listener},
    device,
};
use status::Status;
use transport::Transport;

/// The running transport. It stops in the order of its fields.
pub(crate) struct Service {
    /// Present once it is published.
    family: Option<Family<Commands>>,
    _listeners: [Listener<Acceptor>; 2],
    /// Present with failover.
    _native_listener: Option<Listener<Acceptor>>,
    _status: Status,
    _watchdog: watchdog::Watchdog,
    _addresses: AddressWatch<addresses::Follower>,
    _jobs: [trigger::Armed; 3],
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
    pub(crate) fn start(provider: Option<Arc<Provider>>) -> Result<Self> {
        let explain =
            || pr_err!("rds_rdma cannot be loaded. Unload rust_ib, or load it with rds=0\n");
        let veto = Veto::new(c"rds_rdma", explain)?;
        // These are taken if rds_rdma is loaded.
        let port_v4 = reserve(Ipv4Addr::UNSPECIFIED.into(), PORT_V4)?;
        let port_v6 = reserve(Ipv6Addr::UNSPECIFIED.into(), PORT_V6)?;
        // The names are free, then, which leaves one cause of failure.
        let settings = settings::register().map_err(|_| ENOMEM)?;

        let transport = rds::Registration::new(Namespace::initial(), Transport::new()?)?;
        let adapters = device::Registration::new(
            c"rust_ib_rds",
            AdapterClient {
                transport: transport.lend(),
                provider,
            },
        )?;
        let jobs = [
            survey::start(transport.lend())?,
            steering::start(transport.lend())?,
            resolving::start(transport.lend())?,
        ];
        let addresses =
            AddressWatch::new(Namespace::initial(), addresses::Follower(transport.lend()))?;
        let status = Status::new(transport.lend())?;
        let watchdog = watchdog::start(transport.lend())?;
        let listeners = [
            port_v4.listen(Acceptor(transport.lend()))?,
            port_v6.listen(Acceptor(transport.lend()))?,
        ];
        let listen = |port: BoundPort| port.listen(Acceptor(transport.lend()));
        let native = parameters::failover()
            .then(|| BoundPort::reserve_native(Namespace::initial(), PORT_V4).and_then(listen));
        Ok(Self {
            family: None,
            _native_listener: native.transpose()?,
            _listeners: listeners,
            _status: status,
            _watchdog: watchdog,
            _addresses: addresses,
            _jobs: jobs,
            _adapters: adapters,
            transport,
            _settings: settings,
            _veto: veto,
        })
    }

    /// Lets sockets bind, and programs ask about connections.
    pub(crate) fn publish(&mut self) -> Result {
        self.family = Some(Family::register(Commands(self.transport.lend()))?);
        self.transport.publish()
    }
}
