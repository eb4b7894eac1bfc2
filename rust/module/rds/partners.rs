// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What failover knows of each pair of addresses, and which of this host's ports it may use.

use super::adapters::Adapters;
use core::net::IpAddr;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    static_lock_class,
    sync::{Arc, Mutex},
};
use os::{
    lock::SpinLockBh,
    net::{Address, Namespace},
};
use proto::rds::{
    connect::Ends,
    failover::{Pair, Partner, Path, Ports},
    note::{Key, Port},
};
use rdma::{
    cm::{PathRecord, PathTerms},
    port::Endpoint,
};

/// The bit of a P_Key that tells a full member from a limited one.
pub(super) const FULL_MEMBER: u16 = 0x8000;

/// What a connection never leaves.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Partition {
    Pkey(u16),
    Vlan(u16),
}

impl Partition {
    fn of(endpoint: &Endpoint, pkey: Option<u16>) -> Option<Self> {
        match endpoint.interface {
            Some(interface) => Some(Self::Vlan(interface.vlan)),
            None => pkey.map(|pkey| Self::Pkey(pkey & !FULL_MEMBER)),
        }
    }
}

pub(super) struct Known {
    pub(super) partner: Partner,
    /// Those of the last path that was found by address. Other paths take them over, since the
    /// fault that calls for one may also have cut off the SA.
    pub(super) terms: Option<PathTerms>,
    /// That of the local address.
    pub(super) scope: u32,
}

impl Known {
    pub(super) fn record(&self, pair: Pair) -> Option<PathRecord> {
        let (ports, mut terms) = self.partner.ports(pair).zip(self.terms)?;
        let mtus = ports.iter().map(|port| port.mtu).filter(|&mtu| mtu != 0);
        terms.mtu = mtus.fold(terms.mtu, u8::min);
        Some(PathRecord {
            gids: ports.map(|port| port.gid),
            lids: ports.map(|port| port.lid),
            terms,
        })
    }
}

pub(super) type Shared = Arc<SpinLockBh<Known>>;

/// What a proof is bound to.
pub(super) fn path_of(&PathRecord { gids, lids, .. }: &PathRecord) -> Path {
    Path { gids, lids }
}

pub(super) fn random_key() -> Key {
    (u128::from(os::random()) << 64 | u128::from(os::random())).to_ne_bytes()
}

/// An entry lasts as long as the module, like the connections that it serves.
type Table = RBTree<(IpAddr, IpAddr, Partition), Shared>;

pub(super) struct Partners {
    table: Pin<KBox<Mutex<Table>>>,
    adapters: Adapters,
}

impl Partners {
    pub(super) fn new(adapters: Adapters) -> Result<Self> {
        let table = KBox::pin_init(new_mutex!(Table::new()), GFP_KERNEL)?;
        Ok(Self { table, adapters })
    }

    /// The ports in the partition of `address`: its own, those on the same adapter, and the rest.
    fn ports_of(&self, address: Address) -> Option<(Partition, Ports)> {
        let (owner, gid) = self.adapters.owner_of(address)?;
        let port = gid.place_on(owner.device())?.port();
        let home = owner.endpoint(port, gid.octets())?;
        let partition = Partition::of(&home, gid.pkey())?;

        let mut ports = Ports::default();
        let mut add = |endpoint: Endpoint, is_on_home_adapter| {
            // Under a RoCE bond several ports have one GID, and rdma_cm could not tell them apart.
            let is_known = ports.iter().flatten().any(|it| it.gid == endpoint.gid);
            if let Some(place) = ports.iter_mut().find(|it| it.is_none() && !is_known) {
                *place = Some(Port {
                    gid: endpoint.gid,
                    lid: endpoint.lid,
                    mtu: endpoint.mtu,
                    is_active: endpoint.is_active,
                    is_on_home_adapter,
                });
            }
        };
        add(home, true);
        let others = self
            .adapters
            .each()
            .filter(|it| it.device() != owner.device());
        for adapter in Iterator::chain(core::iter::once(owner.clone()), others) {
            let is_home = adapter.device() == owner.device();
            let is_member = |it: &Endpoint| match partition {
                _ if Partition::of(it, gid.pkey()) != Some(partition) => false,
                Partition::Pkey(pkey) => adapter.device().pkey_index(it.port, pkey).is_some(),
                // Untagged ports need not be on one network, unless their addresses say so.
                Partition::Vlan(_) => it.is_in_subnet_of(Namespace::initial(), address.ip),
            };
            let mut last = None;
            for endpoint in adapter.endpoints.lock().iter().copied().filter(is_member) {
                let is_new = last.replace(endpoint.port) != Some(endpoint.port);
                if is_new && !(is_home && endpoint.port == port) {
                    add(endpoint, is_home);
                }
            }
        }
        Some((partition, ports))
    }

    /// The entry for two addresses with this host's ports as they are now, if `local` is on one.
    pub(super) fn refresh(&self, local: Address, remote: IpAddr) -> Result<Option<Shared>> {
        // Held throughout, so that older news cannot overwrite newer.
        let mut table = self.table.lock();
        let Some((partition, ports)) = self.ports_of(local) else {
            return Ok(None);
        };
        let key = (local.ip, remote, partition);
        let shared = match table.get(&key) {
            Some(shared) => shared.clone(),
            None => {
                let known = Known {
                    partner: Partner::new(os::siphash, random_key()),
                    terms: None,
                    scope: local.scope,
                };
                let known = SpinLockBh::new(known, c"Known", static_lock_class!());
                let shared = Arc::pin_init(known, GFP_KERNEL)?;
                table.try_create_and_insert(key, shared.clone(), GFP_KERNEL)?;
                shared
            }
        };
        shared.lock().partner.set_ours(ports);
        Ok(Some(shared))
    }

    /// The entry for the addresses that a call names, in the partition in which it has come.
    pub(super) fn find(&self, ends: Ends, endpoint: &Endpoint, pkey: u16) -> Option<Shared> {
        let key = (
            ends.local,
            ends.remote,
            Partition::of(endpoint, Some(pkey))?,
        );
        self.table.lock().get(&key).cloned()
    }
}
