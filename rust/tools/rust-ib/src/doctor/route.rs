// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Asking the kernel for a route, as `ip route get` does.

use netlink_packet_core::{NetlinkMessage, NetlinkPayload, NLM_F_REQUEST};
use netlink_packet_route::{
    route::{RouteAddress, RouteAttribute, RouteMessage},
    AddressFamily, RouteNetlinkMessage,
};
use netlink_sys::{protocols::NETLINK_ROUTE, Socket};
use std::net::Ipv4Addr;

/// The index of the interface by which a packet would leave, if there is a route.
pub fn exit(from: Ipv4Addr, to: Ipv4Addr) -> Option<u32> {
    let mut route = RouteMessage::default();
    route.header.address_family = AddressFamily::Inet;
    route.header.source_prefix_length = Ipv4Addr::BITS as u8;
    route.header.destination_prefix_length = Ipv4Addr::BITS as u8;
    route.attributes = vec![
        RouteAttribute::Source(RouteAddress::Inet(from)),
        RouteAttribute::Destination(RouteAddress::Inet(to)),
    ];
    let mut request = NetlinkMessage::from(RouteNetlinkMessage::GetRoute(route));
    request.header.flags = NLM_F_REQUEST;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);

    let socket = Socket::new(NETLINK_ROUTE).ok()?;
    socket.send(&bytes, 0).ok()?;
    let reply = NetlinkMessage::deserialize(&socket.recv_from_full().ok()?.0).ok()?;
    let NetlinkPayload::InnerMessage(RouteNetlinkMessage::NewRoute(route)) = reply.payload else {
        return None;
    };
    route.attributes.into_iter().find_map(|it| match it {
        RouteAttribute::Oif(index) => Some(index),
        _ => None,
    })
}
