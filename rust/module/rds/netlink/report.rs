// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! One connection, as netlink attributes.

use crate::rds::{
    connection::Conn,
    health::{Health, Via, Wire},
    partners::FULL_MEMBER,
    paths::Paths,
    peer::Route,
    reason::Reason,
};
use core::net::IpAddr;
use kernel::prelude::*;
use os::{net::is_link_local, netlink::Attributes, text::Text};
use proto::rds::{
    history::Ending,
    netlink::{Conn as Attribute, Event, Feature, Path, State},
    Framing,
};
use rdma::device::Name;

fn address(to: &mut Attributes, kind: Attribute, ip: IpAddr) -> Result {
    match ip {
        IpAddr::V4(ip) => to.bytes(kind as u16, &ip.octets()),
        IpAddr::V6(ip) => to.bytes(kind as u16, &ip.octets()),
    }
}

fn ports(to: &mut Attributes, device: Option<Name>, port: u32, gids: [[u8; 16]; 2]) -> Result {
    if let Some(name) = device {
        to.string(Path::Device as u16, &Text::<128>::new(name))?;
    }
    to.uint(Path::Port as u16, port)?;
    to.bytes(Path::LocalGid as u16, &gids[0])?;
    to.bytes(Path::RemoteGid as u16, &gids[1])
}

fn wire(to: &mut Attributes, conn: Conn<'_>, wire: &Wire, framing: Option<Framing>) -> Result {
    let paths = Paths::of(conn);
    let mut adapters = conn.transport().adapters.each();
    let adapter = adapters.find(|it| it.device().identity() == wire.device);
    to.nest(Attribute::Path as u16, |to| {
        ports(
            to,
            adapter.map(|it| it.device().name()),
            wire.port,
            wire.gids,
        )?;
        // The bit in a path record may be the peer's.
        to.uint(Path::Pkey as u16, wire.pkey | FULL_MEMBER)?;
        to.uint(Path::Sl as u16, wire.sl)?;
        to.uint(Path::Qpn as u16, wire.qp_num)?;
        to.flag(
            Path::Away as u16,
            paths.as_ref().is_some_and(|it| it.is_away),
        )
    })?;

    let features = [
        (Feature::Packed, framing.is_some_and(Framing::packs)),
        (Feature::Paged, framing == Some(Framing::Paged)),
        (Feature::Credits, wire.has_credits),
        (Feature::Failover, paths.is_some()),
        (Feature::Mlx4Exp, wire.is_extended),
    ];
    let in_use = features.iter().filter(|it| it.1);
    to.uint(
        Attribute::Features as u16,
        in_use.map(|it| it.0 as u32).sum::<u32>(),
    )?;
    to.string(Attribute::Version as u16, &Text::<8>::new(wire.version))?;

    let Some(spare) = paths.and_then(|it| it.spare) else {
        return Ok(());
    };
    to.nest(Attribute::Spare as u16, |to| {
        ports(to, Some(spare.device), spare.port, spare.gids)?;
        let age = spare.answered_at.map(|it| os::millis().saturating_sub(it));
        age.map_or(Ok(()), |age| to.uint(Path::AnswerAge as u16, age))
    })
}

fn event(to: &mut Attributes, kind: Attribute, ending: &Ending<Reason>) -> Result {
    to.nest(kind as u16, |to| {
        to.uint(Event::Time as u16, ending.time.real)?;
        to.string(Event::Cause as u16, &ending.reason.text())?;
        (ending.outage).map_or(Ok(()), |outage| to.uint(Event::Outage as u16, outage))
    })
}

pub(super) fn connection(conn: Conn<'_>, to: &mut Attributes) -> Result {
    let (peer, local, remote) = (conn.peer(), conn.0.local(), conn.0.remote());
    // In this order, a request that has been met is never shown with the count from before.
    let (framing, is_requested) = match &*peer.route.lock() {
        Some(Route::Wire(sender)) => (Some(sender.framing()), sender.is_reset_requested()),
        Some(Route::Local(sender)) => (None, sender.request_ticks != 0),
        None => (None, false),
    };
    let Health { history, via } = *peer.health.lock();
    let state = match conn.0.state() {
        rds::State::Down => State::Down,
        rds::State::Connecting => State::Connecting,
        rds::State::Up if history.up_since().is_some() => State::Up,
        // Its reset is decided, or the copy is from just before it came up.
        rds::State::Up if history.pending().is_none() => State::Connecting,
        rds::State::Up | rds::State::Closing => State::Closing,
    };

    address(to, Attribute::Local, local.ip)?;
    address(to, Attribute::Remote, remote.ip)?;
    if is_link_local(local.ip) || is_link_local(remote.ip) {
        to.uint(Attribute::Ifindex as u16, local.scope)?;
    }
    let traffic = &peer.traffic;
    let numbers = [
        (Attribute::Id, conn.0.id()),
        (Attribute::Tos, conn.0.tos().into()),
        (Attribute::State, state as u64),
        (Attribute::TxMessages, traffic.tx_messages.get()),
        (Attribute::TxBytes, traffic.tx_bytes.get()),
        (Attribute::RxMessages, traffic.rx_messages.get()),
        (Attribute::RxBytes, traffic.rx_bytes.get()),
        (Attribute::RdmaWriteBytes, traffic.rdma_write_bytes.get()),
        (Attribute::RdmaReadBytes, traffic.rdma_read_bytes.get()),
        (Attribute::Resends, traffic.resends.get()),
        (Attribute::Resets, history.resets()),
        (Attribute::Failures, history.failures()),
    ];
    for (kind, number) in numbers {
        to.uint(kind as u16, number)?;
    }
    let is_parked = state == State::Down && !peer.charge.is_active() && !conn.0.has_unsent();
    to.flag(Attribute::Parked as u16, is_parked)?;
    to.flag(Attribute::ResetPending as u16, is_requested)?;

    if let Some((since, via)) = history.up_since().zip(via).filter(|_| state == State::Up) {
        to.uint(Attribute::Age as u16, os::millis().saturating_sub(since))?;
        match via {
            Via::Wire(it) => wire(to, conn, &it, framing)?,
            Via::Slot(slot) => to.uint(Attribute::Slot as u16, slot as u64)?,
        }
    }
    for reset in history.recent_resets() {
        event(to, Attribute::RecentReset, reset)?;
    }
    (history.last_failure()).map_or(Ok(()), |it| event(to, Attribute::LastFailure, it))
}
