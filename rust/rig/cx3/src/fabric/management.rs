// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Hands management datagrams to a node's agents, and sends their answers back.

use super::directed::{self, Hop};
use super::mad::{class, method, Mad, Status};
use super::{Fabric, PortId};
use crate::packet::{Body, Packet, GENERAL_SERVICES_QP, PERMISSIVE_LID};

impl Fabric {
    /// Lets the agents of `port`'s node handle a datagram. Not every datagram has an answer.
    pub fn serve(&mut self, port: PortId, request: &Mad, check_key: bool) -> Option<Mad> {
        let counters = &mut self.nodes[port.node].counters;
        match request.method {
            method::GET | method::SET => {}
            method::TRAP_REPRESS => {
                counters.traps_repressed += 1;
                return None;
            }
            method::GET_RESPONSE if request.class == class::ADMINISTRATION => {
                counters.queries_answered += 1;
                return None;
            }
            _ => return None,
        }
        let outcome = match request.class {
            _ if request.base_version != Mad::VERSION => Err(Status::BadVersion),
            class::SUBNET | class::SUBNET_DIRECTED | class::PERFORMANCE
                if request.class_version != Mad::VERSION =>
            {
                Err(Status::BadVersion)
            }
            class::SUBNET | class::SUBNET_DIRECTED => {
                self.serve_subnet(port, request, check_key)?
            }
            class::PERFORMANCE => self.serve_performance(port, request),
            _ => Err(Status::UnsupportedAttribute),
        };
        if let Err(status) = outcome {
            log::info!(
                "{}: class {:#x}, method {}, attribute {:#x}, modifier {:#x}: {status:?}",
                self.nodes[port.node].record.name,
                request.class,
                request.method,
                request.attribute,
                request.modifier,
            );
        }
        Some(request.response(outcome))
    }

    /// The port that a request names. To an adapter, zero means the one it came in by.
    pub(super) fn selected_port(&self, arrival: PortId, number: u8) -> Result<PortId, Status> {
        match number {
            0 => Ok(self.end_port(arrival)),
            _ => self
                .physical_port(arrival.node, number)
                .ok_or(Status::InvalidValue),
        }
    }

    /// Handles a packet for a node that has no host behind it.
    pub(super) fn manage(&mut self, port: PortId, packet: &Packet) {
        let (Body::Datagram(datagram), Some(request)) = (packet.body, Mad::parse(packet)) else {
            return;
        };
        if packet.destination_qp > GENERAL_SERVICES_QP
            || packet.route.management != request.is_subnet_management()
        {
            return;
        }
        let Some(pkey) = self.answering_pkey(port, packet) else {
            return;
        };
        if request.class == class::SUBNET_DIRECTED {
            self.follow_route(port, packet, request);
        } else if let Some(response) = self.serve(port, &request, true) {
            let mut reply = response.packet(packet.route.destination, packet.route.source);
            reply.pkey = pkey;
            reply.destination_qp = datagram.source_qp;
            reply.route.service_level = packet.route.service_level;
            self.send(port, reply);
        }
    }

    fn follow_route(&mut self, port: PortId, packet: &Packet, mut mad: Mad) {
        let own_lid = self[self.end_port(port)].lid();
        let mut hop = directed::advance(&mut mad, port.number);
        if let Hop::Agent = hop {
            let Some(response) = self.serve(port, &mad, true) else {
                return;
            };
            mad = response;
            mad.status |= Mad::RETURNING;
            hop = match packet.route.destination {
                PERMISSIVE_LID => directed::advance(&mut mad, port.number),
                _ => Hop::Lid(packet.route.source),
            };
        } else if self.nodes[port.node].switch.is_none() {
            return;
        }
        match hop {
            Hop::Port(number) => {
                if let Some(exit) = self.physical_port(port.node, number) {
                    self.transmit(exit, mad.packet(PERMISSIVE_LID, PERMISSIVE_LID), 0);
                }
            }
            Hop::Lid(lid) => self.send(port, mad.packet(own_lid, lid)),
            Hop::Agent | Hop::Discard => {}
        }
    }
}
