// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The kinds of packet that a fault can single out.

use super::mad::{class, Mad};
use crate::packet::{Body, Operation, Packet, Response, GENERAL_SERVICES_QP};

/// Where a MAD of a class with RMPP has the type of its segment, and then the flags.
const RMPP_TYPE_OFFSET: usize = 25;
const RMPP_ACK: u8 = 2;
const RMPP_ACTIVE: u8 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Traffic {
    #[default]
    All,
    /// Subnet management, on QP0
    Smp,
    /// All but subnet management, so that the manager sees nothing wrong
    NonSmp,
    /// General services, on QP1
    Gmp,
    /// Every other queue pair
    Data,
    /// A request to connect
    CmReq,
    /// The rejection of a request or of a reply
    CmRej,
    /// The reply to a request
    CmRep,
    /// The confirmation of a reply
    CmRtu,
    /// A request to disconnect
    CmDreq,
    /// The acknowledgement of RMPP segments
    RmppAck,
    /// Part of an RDMA WRITE
    Write,
    /// A NAK that ends the connection
    Refusal,
}

impl Traffic {
    pub fn includes(self, packet: &Packet) -> bool {
        let broad = match packet.destination_qp {
            _ if packet.route.management => Self::Smp,
            GENERAL_SERVICES_QP => Self::Gmp,
            _ => Self::Data,
        };
        match self {
            Self::All => true,
            Self::NonSmp => broad != Self::Smp,
            Self::Smp | Self::Gmp | Self::Data => self == broad,
            _ if broad == Self::Gmp => Self::of_mad(packet) == Some(self),
            _ => Self::of_body(packet.body) == Some(self),
        }
    }

    fn of_mad(packet: &Packet) -> Option<Self> {
        let mad = Mad::parse(packet)?;
        match (mad.class, mad.attribute.get()) {
            (class::CONNECTION, 0x10) => Some(Self::CmReq),
            (class::CONNECTION, 0x12) => Some(Self::CmRej),
            (class::CONNECTION, 0x13) => Some(Self::CmRep),
            (class::CONNECTION, 0x14) => Some(Self::CmRtu),
            (class::CONNECTION, 0x15) => Some(Self::CmDreq),
            (class::ADMINISTRATION | class::FIRST_WITH_OUI..=class::LAST_WITH_OUI, _) => {
                let [kind, flags] = *packet.payload.get(RMPP_TYPE_OFFSET..)?.first_chunk()?;
                (kind == RMPP_ACK && flags & RMPP_ACTIVE != 0).then_some(Self::RmppAck)
            }
            _ => None,
        }
    }

    fn of_body(body: Body) -> Option<Self> {
        match body {
            Body::Request(request) => {
                matches!(request.operation, Operation::Write { .. }).then_some(Self::Write)
            }
            Body::Response { response, .. } => {
                matches!(response, Response::Refused(_)).then_some(Self::Refusal)
            }
            Body::Datagram(_) => None,
        }
    }
}
