// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Three hosts and two addresses. The first address stays on host 0, and the second may move.

use crate::clock::{Clock, Time};
use crate::guarantees::Guarantees;
use crate::model::calls::Calls;
use crate::model::cm::{Cm, ConnParam, Id};
use crate::model::fabric::{gid_of, Fabric, HOSTS};
use crate::model::machine::{Machine, Settings};
use crate::model::rds_ko::{self, CongestionMap, Connection, Transport};
use crate::socket::Socket;
use crate::transport::{rds_rdma, rust_ib};
use proto::rds::connect::Ends;
use proto::rds::failover::Unproven;
use proto::rds::remote::Change;
use std::cell::{Cell, RefCell};
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;

#[derive(Clone)]
enum Peer {
    RustIb(Rc<rust_ib::Peer>),
    RdsRdma(Rc<rds_rdma::Peer>),
}

/// One boot of a host, with a socket and a connection from each address to the other.
pub struct Host {
    pub machine: Rc<Machine>,
    pub sockets: [Rc<Socket>; 2],
    peers: [Peer; 2],
}

impl Host {
    pub fn rust_ib(&self) -> impl Iterator<Item = &Rc<rust_ib::Peer>> {
        self.peers.iter().filter_map(|peer| match peer {
            Peer::RustIb(peer) => Some(peer),
            Peer::RdsRdma(_) => None,
        })
    }

    fn announce(&self, address: IpAddr, change: Change) {
        self.rust_ib()
            .for_each(|peer| peer.address_changed(address, change));
    }
}

pub struct Cluster {
    pub clock: Rc<Clock>,
    pub cm: Rc<Cm>,
    pub guarantees: Rc<Guarantees>,
    pub settings: [Settings; HOSTS],
    bug: Option<rust_ib::Bug>,
    addresses: [IpAddr; 2],
    /// The host that has the second address, or will once that is no longer tentative.
    owner: Cell<usize>,
    hosts: RefCell<[Option<Rc<Host>>; HOSTS]>,
    last_socket: Cell<u16>,
}

impl Cluster {
    pub fn new(
        clock: &Rc<Clock>,
        settings: [Settings; HOSTS],
        bug: Option<rust_ib::Bug>,
    ) -> Rc<Self> {
        // The order of the addresses decides who yields.
        let addresses = clock
            .pick(&[[1, 2], [2, 1]])
            .map(|it| Ipv4Addr::new(192, 0, 2, it).into());
        let fabric = Fabric::new(clock);
        fabric
            .neighbours
            .replace(addresses.into_iter().zip(0..).collect());
        let greets = |it: &Settings| !it.runs_rds_rdma && it.packing && !it.flow_control;
        let this = Rc::new(Self {
            clock: clock.clone(),
            cm: Cm::new(&fabric),
            guarantees: Guarantees::new(clock, settings.iter().all(greets)),
            settings,
            bug,
            addresses,
            owner: Cell::new(1),
            hosts: RefCell::default(),
            last_socket: Cell::new(100),
        });
        (0..HOSTS).for_each(|port| this.boot(port));
        this
    }

    pub fn host(&self, port: usize) -> Option<Rc<Host>> {
        self.hosts.borrow()[port].clone()
    }

    pub fn hosts(&self) -> impl Iterator<Item = Rc<Host>> + '_ {
        (0..HOSTS).filter_map(|port| self.host(port))
    }

    /// The host of the first address, or of the second.
    pub fn owner_of(&self, side: usize) -> usize {
        [0, self.owner.get()][side]
    }

    /// The socket of that address on that host.
    pub fn socket(&self, side: usize) -> Option<Rc<Socket>> {
        Some(self.host(self.owner_of(side))?.sockets[side].clone())
    }

    pub fn boot(&self, port: usize) {
        let owned = (0..2).filter(|&side| self.owner_of(side) == port);
        let machine = Rc::new(Machine {
            clock: self.clock.clone(),
            cm: self.cm.clone(),
            port,
            settings: self.settings[port],
            calls: Calls::new(&self.clock),
            has_adapter: Cell::new(true),
            addresses: RefCell::new(owned.map(|side| self.addresses[side]).collect()),
        });
        let maps: [Rc<CongestionMap>; 2] = Default::default();
        let [first, second] = [0, 1].map(|side| {
            let (local, remote) = (self.addresses[side], self.addresses[1 - side]);
            let maps = [&maps[side], &maps[1 - side]];
            self.open(&Connection::new(&machine, Ends { local, remote }, maps))
        });
        let host = Rc::new(Host {
            machine,
            sockets: [first.0, second.0],
            peers: [first.1, second.1],
        });
        for each in host.machine.ports() {
            let (listener, first_address) = (Rc::downgrade(&host), self.addresses[0]);
            let listener = move |id: Rc<Id>, param: ConnParam| {
                let host = listener.upgrade().expect("it stops listening when it goes");
                let call = Unproven::of(&param.private_data);
                match (
                    &host.peers[usize::from(id.ends.local != first_address)],
                    call,
                ) {
                    _ if !host.machine.has_adapter.get() => {}
                    (Peer::RustIb(peer), Some(call)) => peer.take_call(id, &call, param),
                    (Peer::RustIb(peer), None) => peer.request(id, param),
                    (Peer::RdsRdma(peer), _) => peer.request(id, param),
                }
            };
            self.cm.listen(each, Some(Box::new(listener)));
        }
        self.hosts.borrow_mut()[port] = Some(host);
    }

    fn open(&self, connection: &Rc<Connection>) -> (Rc<Socket>, Peer) {
        self.last_socket.set(self.last_socket.get() + 1);
        let socket = Socket::new(self.last_socket.get(), connection, &self.guarantees);
        let peer = match connection.machine.settings.runs_rds_rdma {
            true => Peer::RdsRdma(rds_rdma::Peer::new(connection)),
            false => Peer::RustIb(rust_ib::Peer::new(connection, self.bug)),
        };
        let transport: Rc<dyn Transport> = match peer.clone() {
            Peer::RustIb(peer) => peer,
            Peer::RdsRdma(peer) => peer,
        };
        let user: Rc<dyn rds_ko::Socket> = socket.clone();
        connection
            .transport
            .get_or_init(|| Rc::downgrade(&transport));
        connection.socket.get_or_init(|| Rc::downgrade(&user));
        (socket, peer)
    }

    /// The host goes without a word. Its CM rejects for want of a listener until it has booted.
    pub fn crash(&self, port: usize) {
        self.guarantees.has_new_senders.set(true);
        self.cm.listen(port, None);
        self.cm.listen(port + HOSTS, None);
        self.hosts.borrow_mut()[port] = None;
    }

    /// Moves the second address. It is tentative for `delay`, and then its new owner announces it.
    pub fn move_address(self: &Rc<Self>, to: usize, delay: Time) {
        let address = self.addresses[1];
        if let Some(old) = self.host(self.owner.replace(to)) {
            old.machine
                .addresses
                .borrow_mut()
                .retain(|&it| it != address);
            old.announce(address, Change::Removed);
        }
        self.guarantees.has_new_senders.set(true);
        self.guarantees.last_move.set(Some(self.clock.now()));
        self.host(to)
            .inspect(|new| new.announce(address, Change::Added));
        self.clock.after(delay, self, move |this| {
            if this.owner.get() != to {
                return;
            }
            this.host(to)
                .inspect(|new| new.machine.addresses.borrow_mut().push(address));
            this.cm.fabric.neighbours.borrow_mut().insert(address, to);
            for other in this.hosts().filter(|host| host.machine.port != to) {
                other.announce(address, Change::Resolved(gid_of(to)));
            }
        });
    }
}
