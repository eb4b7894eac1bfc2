// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What failover can tell an administrator of a connection's paths.

use super::connection::Conn;
use proto::rds::failover::Millis;
use rdma::{
    device::Name,
    gid::{LocalGid, Place},
};

/// The path that it would try if its own failed.
pub(super) struct Spare {
    pub(super) device: Name,
    pub(super) port: u32,
    pub(super) gids: [[u8; 16]; 2],
    /// When the peer last answered a probe on it.
    pub(super) answered_at: Option<Millis>,
}

pub(super) struct Paths {
    /// Whether it has left the ports that have its addresses.
    pub(super) is_away: bool,
    pub(super) spare: Option<Spare>,
}

impl Paths {
    /// `None` unless its ends have agreed on failover.
    pub(super) fn of(conn: Conn<'_>) -> Option<Self> {
        let (is_away, ports, answered_at) = conn.with_link(|_, failover, known| {
            let partner = &known.partner;
            failover.is_agreed(partner).then(|| {
                let ports = failover.spare(partner).and_then(|it| partner.ports(it));
                (
                    failover.is_away(partner),
                    ports,
                    failover.spare_answered_at(partner),
                )
            })
        })??;
        let spare = ports.and_then(|ports| {
            let gids @ [ours, _] = ports.map(|it| it.gid);
            let adapter = conn.transport().adapters.with_gid(ours).ok()?;
            let place = LocalGid::of_path(ours, Default::default()).place_on(adapter.device());
            Some(Spare {
                device: adapter.device().name(),
                port: place.map_or(0, Place::port),
                gids,
                answered_at,
            })
        });
        Some(Self { is_away, spare })
    }
}
