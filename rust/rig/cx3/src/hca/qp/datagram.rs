// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Unreliable datagrams, and the raw ones of QP0 and QP1, whose headers the driver writes.

use super::engine::Engine;
use super::wqe::Destination;
use crate::fabric::port::{count_violation, State};
use crate::hca::counters::Side;
use crate::hca::cqe::{Arrival, ReceiveKind};
use crate::hca::error::{Syndrome, WorkError};
use crate::hca::receive::Receive;
use crate::layout::{layout, take, Field, IntoBytes, HIGH_NIBBLE, LOW_24, U16, U32};
use crate::packet::{Body, Datagram, GlobalHeader, Packet, Route};

/// A Q_Key with this bit stands for the sending queue pair's own.
const OWN_QKEY: Field = Field::bit(31);
const VECTOR_SERVICE_LEVEL: Field = Field::bits(31, 28);
const MAX_PAYLOAD: usize = 4096;
const CRC_BYTES: usize = 4;
/// Every receive starts with room for a global header, whether or not the packet has one.
const HEADER_SLOT: usize = size_of::<GlobalHeader>();

const NEXT_HEADER: Field = Field::bits(1, 0);
const NEXT_IS_GLOBAL: u32 = 3;
const SOLICITED: Field = Field::bit(7);
const SEND_ONLY: u8 = 0x64;
const SEND_ONLY_WITH_IMMEDIATE: u8 = 0x65;

layout! {
    struct LocalHeader: 8 bytes {
        _vl: u8,
        service_level_and_next: u8,
        destination: U16,
        _length: U16,
        source: U16,
    }
}

layout! {
    /// The base transport header, and the datagram header that follows it.
    struct TransportHeaders: 20 bytes {
        opcode: u8,
        flags: u8,
        pkey: U16,
        destination_qp: U32,
        _psn: U32,
        qkey: U32,
        source_qp: U32,
    }
}

fn parse_raw(mut bytes: &[u8], management: bool) -> Option<Packet> {
    let rest = &mut bytes;
    let local: LocalHeader = take(rest)?;
    let global = if NEXT_HEADER.get(local.service_level_and_next) == NEXT_IS_GLOBAL {
        Some(take(rest)?)
    } else {
        None
    };
    let transport: TransportHeaders = take(rest)?;
    let immediate = match transport.opcode {
        SEND_ONLY => None,
        SEND_ONLY_WITH_IMMEDIATE => Some(take::<U32>(rest)?.get()),
        _ => return None,
    };
    Some(Packet {
        route: Route {
            destination: local.destination.get(),
            source: local.source.get(),
            service_level: HIGH_NIBBLE.byte(local.service_level_and_next),
            management,
            global,
        },
        pkey: transport.pkey.get(),
        destination_qp: LOW_24.get(transport.destination_qp),
        body: Body::Datagram(Datagram {
            qkey: transport.qkey.get(),
            source_qp: LOW_24.get(transport.source_qp),
            immediate,
            solicited: SOLICITED.is_set(transport.flags),
        }),
        payload: rest[..rest.len().checked_sub(CRC_BYTES)?].to_vec(),
    })
}

impl Engine<'_> {
    fn gather_datagram(&self) -> Result<Vec<u8>, WorkError> {
        let data = &self.current().wqe.data;
        if data.length() > MAX_PAYLOAD {
            return Err(Syndrome::LocalLength.because("a datagram must fit in one packet"));
        }
        Ok(data.gather(&self.chip.memory, self.qp.context.domain(), 0, MAX_PAYLOAD)?)
    }

    pub fn send_datagram(
        &mut self,
        destination: &Destination,
        immediate: Option<u32>,
    ) -> Result<(), WorkError> {
        let service_level = VECTOR_SERVICE_LEVEL.byte(destination.address.class_and_flow);
        let route = destination
            .address
            .route(&self.fabric[self.qp.port], service_level);
        let route = route.filter(|_| destination.port == self.qp.port.number);
        let mut route = route.ok_or_else(|| {
            Syndrome::LocalOperation.because("the address is for another port or GID")
        })?;
        let payload = self.gather_datagram()?;
        if let Some(header) = &mut route.global {
            let framing = size_of::<TransportHeaders>()
                + immediate.map_or(0, |data| size_of_val(&data))
                + CRC_BYTES;
            header
                .payload_length
                .set((framing + payload.len()).next_multiple_of(4) as u16);
        }
        let qkey = if OWN_QKEY.is_set(destination.qkey) {
            self.qp.context.qkey
        } else {
            destination.qkey
        };
        let solicited = self.current().wqe.control.is_solicited();
        let body = Body::Datagram(Datagram {
            qkey: qkey.get(),
            source_qp: self.qp.number,
            immediate,
            solicited,
        });
        self.dispatch(Packet {
            route,
            pkey: self.pkey(),
            destination_qp: LOW_24.get(destination.qp),
            body,
            payload,
        });
        Ok(())
    }

    pub fn send_raw(&mut self, management: bool, keeps_source: bool) -> Result<(), WorkError> {
        let packet = parse_raw(&self.gather_datagram()?, management);
        let mut packet = packet
            .ok_or_else(|| Syndrome::LocalOperation.because("the headers are not a datagram's"))?;
        if !keeps_source {
            packet.route.source = self.fabric[self.qp.port].source_lid(packet.route.source as u8);
        }
        self.dispatch(packet);
        Ok(())
    }

    fn dispatch(&mut self, packet: Packet) {
        let port = self.qp.port;
        // No switch returns a multicast to the port it came from.
        if packet.is_multicast() && self.fabric[port].state == State::Active {
            self.fabric.loop_back(port, packet.clone());
        }
        self.fabric.send(port, packet);
        self.advance(1);
    }

    pub fn take_datagram(&mut self, packet: &Packet, datagram: Datagram, pkey_index: usize) {
        let port = &mut self.fabric[self.qp.port];
        if !packet.route.management && datagram.qkey != self.qp.context.qkey.get() {
            return count_violation(&mut port.info.qkey_violations);
        }
        let arrival = Arrival {
            kind: if datagram.immediate.is_some() {
                ReceiveKind::SendWithImmediate
            } else {
                ReceiveKind::Send
            },
            detail: datagram.immediate.unwrap_or(pkey_index as u32),
            length: HEADER_SLOT + packet.payload.len(),
            source_qp: datagram.source_qp,
            source_lid: packet.route.source,
            service_level: packet.route.service_level,
            path_bits: port.path_bits(packet.route.destination),
            has_global_header: packet.route.global.is_some(),
            solicited: datagram.solicited,
        };
        let Some(receive) = self.take_receive() else {
            self.chip.counters.datagrams_dropped += 1;
            self.fabric[self.qp.port].counters.management_dropped +=
                u64::from(packet.route.management);
            return;
        };
        match self.store_datagram(&receive, packet) {
            Ok(inline) => self.complete_receive(&receive, &arrival, inline),
            Err(error) => {
                self.fail_request(Side::Receive, receive.index, &error);
                self.enter_error();
            }
        }
    }

    /// Returns whether the data went inline.
    fn store_datagram(&mut self, receive: &Receive, packet: &Packet) -> Result<bool, WorkError> {
        let (header, start) = match &packet.route.global {
            Some(header) => (header.as_bytes(), 0),
            None => (&[0; HEADER_SLOT][..], HEADER_SLOT),
        };
        let message = [header, &packet.payload].concat();
        if self.receive_inline(receive, &message)? {
            return Ok(true);
        }
        receive
            .buffers
            .scatter(&self.chip.memory, receive.domain, start, &message[start..])?;
        Ok(false)
    }
}
