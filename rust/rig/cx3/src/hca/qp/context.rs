// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The queue pair context, and which of its fields each transition takes from the driver.

use std::time::Duration;

use crate::fabric::port::Port;
use crate::hca::error::{CommandResult, Status};
use crate::hca::mpt::{Access, Domain};
use crate::hca::mtt::PageList;
use crate::hca::scatter::UNIT_SHIFT;
use crate::layout::{layout, Field, LOW_24, U16, U32, U64};
use crate::packet::{mtu_bytes, Gid, GlobalHeader, Route};

const STATE: Field = Field::bits(31, 28);
const SERVICE: Field = Field::bits(23, 16);
const MTU: Field = Field::bits(7, 5);
const LOG_ENTRIES: Field = Field::bits(6, 3);
const LOG_STRIDE: Field = Field::bits(2, 0);
const RESERVED_LKEY: Field = Field::bit(4);
const USES_SRQ: Field = Field::bit(24);
const INLINE_RECEIVE: Field = Field::bit(25);

/// In both `requester` and `responder`.
const LOG_READ_DEPTH: Field = Field::bits(23, 21);
const RETRIES: Field = Field::bits(18, 16);
const RNR_RETRIES: Field = Field::bits(15, 13);
const FAST_REGISTRATION: Field = Field::bit(11);
const REMOTE_READ: Field = Field::bit(15);
const REMOTE_WRITE: Field = Field::bit(14);
const REMOTE_ATOMIC: Field = Field::bit(13);
const RNR_TIMER: Field = Field::bits(28, 24);

const PKEY_INDEX: Field = Field::bits(6, 0);
const IS_GLOBAL: Field = Field::bit(7);
const PATH_BITS: Field = Field::bits(6, 0);
const ACK_TIMEOUT: Field = Field::bits(7, 3);
const SECOND_PORT: Field = Field::bit(6);
const SERVICE_LEVEL: Field = Field::bits(5, 2);

const TIMEOUT_UNIT_NANOSECONDS: u64 = 4096;
/// Shorter timeouts are raised to this one, about 4 ms, which strict mode's pauses stay below.
const MIN_ACK_TIMEOUT: u32 = 10;

/// The bits by which a transition names the fields that it changes.
mod optional {
    pub const ALTERNATE_PATH: u32 = 1 << 0;
    pub const REMOTE_READ: u32 = 1 << 1;
    pub const REMOTE_ATOMIC: u32 = 1 << 2;
    pub const REMOTE_WRITE: u32 = 1 << 3;
    pub const PKEY_INDEX: u32 = 1 << 4;
    pub const QKEY: u32 = 1 << 5;
    pub const RNR_TIMER: u32 = 1 << 6;
    pub const PATH: u32 = 1 << 7;
    pub const REQUESTER_DEPTH: u32 = 1 << 8;
    pub const RESPONDER_DEPTH: u32 = 1 << 9;
    pub const MIGRATION: u32 = 1 << 10;
    pub const RETRIES: u32 = 1 << 12;
    pub const RNR_RETRIES: u32 = 1 << 13;
    pub const ACK_TIMEOUT: u32 = 1 << 14;
    pub const PORT: u32 = 1 << 16;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Reset = 0,
    Init = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    SendError = 4,
    Drained = 5,
    Error = 6,
    Draining = 7,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, enumn::N)]
#[repr(u32)]
pub enum Service {
    Reliable = 0,
    Unreliable = 1,
    Datagram = 3,
    /// "MLX": software writes the packet's headers. QP0 and QP1 work this way.
    Raw = 7,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    ResetToInit,
    InitToInit,
    InitToReceive,
    ReceiveToSend,
    SendToSend,
    SendErrorToSend,
    SendToDrain,
    DrainedToDrained,
    DrainedToSend,
}

impl Transition {
    pub fn states(self) -> (State, State) {
        use State::*;
        match self {
            Self::ResetToInit => (Reset, Init),
            Self::InitToInit => (Init, Init),
            Self::InitToReceive => (Init, ReadyToReceive),
            Self::ReceiveToSend => (ReadyToReceive, ReadyToSend),
            Self::SendToSend => (ReadyToSend, ReadyToSend),
            Self::SendErrorToSend => (SendError, ReadyToSend),
            Self::SendToDrain => (ReadyToSend, Draining),
            Self::DrainedToDrained => (Drained, Drained),
            Self::DrainedToSend => (Drained, ReadyToSend),
        }
    }
}

layout! {
    /// Where packets go. A queue pair's path and a datagram's address vector both hold one.
    pub struct Address: 27 bytes {
        global_and_path_bits: u8,
        pub lid: U16,
        /// Only a path has one.
        ack_timeout: u8,
        gid_index: u8,
        _static_rate: u8,
        hop_limit: u8,
        /// An address vector keeps its service level above these.
        pub class_and_flow: U32,
        gid: Gid,
    }
}

impl Address {
    /// Has no result if the source GID does not exist.
    pub fn route(&self, port: &Port, service_level: u8) -> Option<Route> {
        let mut route = Route {
            destination: self.lid.get(),
            source: port.source_lid(PATH_BITS.byte(self.global_and_path_bits)),
            service_level,
            ..Route::default()
        };
        if IS_GLOBAL.is_set(self.global_and_path_bits) {
            let source = port.gid(self.gid_index)?;
            route.global = Some(GlobalHeader::new(
                source,
                self.gid,
                self.class_and_flow.get(),
                self.hop_limit,
            ));
        }
        Some(route)
    }
}

layout! {
    struct Path: 44 bytes {
        _ethernet: [u8; 3],
        pkey_index: u8,
        _counter: u8,
        address: Address,
        port_and_service_level: u8,
        _more_ethernet: [u8; 11],
    }
}

layout! {
    pub struct QpContext: 208 bytes {
        flags: U32,
        domain: U32,
        mtu: u8,
        receive_shape: u8,
        send_shape: u8,
        privileges: u8,
        pub doorbell_page: U32,
        _local_qp: U32,
        remote_qp: U32,
        path: Path,
        _alternate_path: Path,
        requester: U32,
        _reserved: U32,
        pub send_psn: U32,
        send_cq: U32,
        _requester_progress: [U32; 4],
        responder: U32,
        pub rnr_timer_and_receive_psn: U32,
        _xrc_domain: U32,
        receive_cq: U32,
        pub posted_record: U64,
        pub qkey: U32,
        srq: U32,
        _counters: [U32; 4],
        options: U32,
        _reserved2: U32,
        pub pages: PageList,
    }
}

layout! {
    /// The mailbox of every transition, and of QUERY_QP.
    pub struct QpMailbox: 216 bytes {
        optional: U32,
        _reserved: U32,
        pub context: QpContext,
    }
}

/// The logarithms of a queue's entries and of the bytes in each.
#[derive(Clone, Copy)]
pub struct Shape {
    pub log_entries: u8,
    pub log_stride: u8,
}

impl Shape {
    fn new(byte: u8) -> Self {
        Self {
            log_entries: LOG_ENTRIES.byte(byte),
            log_stride: LOG_STRIDE.byte(byte) + UNIT_SHIFT,
        }
    }

    pub fn bytes(self) -> u64 {
        1 << (self.log_entries + self.log_stride)
    }
}

impl QpContext {
    pub fn service(&self) -> Option<Service> {
        Service::n(SERVICE.get(self.flags))
    }

    pub fn set_state(&mut self, state: State) {
        STATE.set(&mut self.flags, state as u32);
    }

    pub fn domain(&self) -> Domain {
        Domain {
            number: LOW_24.get(self.domain),
            may_use_reserved_lkey: RESERVED_LKEY.is_set(self.privileges),
        }
    }

    pub fn send_shape(&self) -> Shape {
        Shape::new(self.send_shape)
    }

    pub fn receive_shape(&self) -> Option<Shape> {
        self.srq().is_none().then(|| Shape::new(self.receive_shape))
    }

    pub fn srq(&self) -> Option<u32> {
        USES_SRQ.is_set(self.srq).then(|| LOW_24.get(self.srq))
    }

    pub fn send_cq(&self) -> u32 {
        LOW_24.get(self.send_cq)
    }

    pub fn receive_cq(&self) -> u32 {
        LOW_24.get(self.receive_cq)
    }

    pub fn remote_qp(&self) -> u32 {
        LOW_24.get(self.remote_qp)
    }

    pub fn remote_lid(&self) -> u16 {
        self.path.address.lid.get()
    }

    pub fn route(&self, port: &Port) -> Option<Route> {
        self.path
            .address
            .route(port, SERVICE_LEVEL.byte(self.path.port_and_service_level))
    }

    pub fn port(&self) -> u8 {
        1 + SECOND_PORT.byte(self.path.port_and_service_level)
    }

    pub fn pkey_index(&self) -> usize {
        PKEY_INDEX.get(self.path.pkey_index) as usize
    }

    pub fn mtu(&self) -> usize {
        mtu_bytes(MTU.byte(self.mtu))
    }

    /// Zero means to wait for ever.
    pub fn ack_timeout(&self) -> Option<Duration> {
        let exponent = ACK_TIMEOUT.get(self.path.address.ack_timeout);
        (exponent != 0).then(|| {
            Duration::from_nanos(TIMEOUT_UNIT_NANOSECONDS << exponent.max(MIN_ACK_TIMEOUT))
        })
    }

    pub fn retries(&self) -> u8 {
        RETRIES.byte(self.requester)
    }

    pub fn rnr_retries(&self) -> u8 {
        RNR_RETRIES.byte(self.requester)
    }

    pub fn rnr_timer(&self) -> u8 {
        RNR_TIMER.byte(self.rnr_timer_and_receive_psn)
    }

    pub fn requester_depth(&self) -> usize {
        1 << LOG_READ_DEPTH.get(self.requester)
    }

    pub fn responder_depth(&self) -> usize {
        1 << LOG_READ_DEPTH.get(self.responder)
    }

    pub fn may_fast_register(&self) -> bool {
        FAST_REGISTRATION.is_set(self.requester)
    }

    pub fn receives_inline(&self) -> bool {
        INLINE_RECEIVE.is_set(self.options)
    }

    pub fn allows(&self, access: Access) -> bool {
        match access {
            Access::RemoteRead => REMOTE_READ.is_set(self.responder),
            Access::RemoteWrite => REMOTE_WRITE.is_set(self.responder),
            Access::Atomic => REMOTE_ATOMIC.is_set(self.responder),
            Access::LocalRead | Access::LocalWrite => true,
        }
    }

    /// This context after a transition: with the fields that it always sets, and those it names.
    pub fn updated(mut self, transition: Transition, mailbox: &QpMailbox) -> CommandResult<Self> {
        let new = &mailbox.context;
        let named = |bit| mailbox.optional.get() & bit != 0;
        Status::BadParameter.when(
            named(optional::ALTERNATE_PATH | optional::MIGRATION),
            "path migration is not offered",
        )?;
        if transition == Transition::InitToReceive {
            Status::BadParameter
                .when(!(256..=4096).contains(&new.mtu()), "there is no such MTU")?;
            self.mtu = new.mtu;
            self.remote_qp = new.remote_qp;
            self.rnr_timer_and_receive_psn = new.rnr_timer_and_receive_psn;
        }
        if transition == Transition::ReceiveToSend {
            self.send_psn = new.send_psn;
        }
        if transition == Transition::InitToReceive || named(optional::PORT) {
            self.path.port_and_service_level = new.path.port_and_service_level;
        }
        if named(optional::PATH) {
            self.path.address = Address {
                ack_timeout: self.path.address.ack_timeout,
                ..new.path.address
            };
        }
        if named(optional::ACK_TIMEOUT) {
            self.path.address.ack_timeout = new.path.address.ack_timeout;
        }
        if named(optional::PKEY_INDEX) {
            self.path.pkey_index = new.path.pkey_index;
        }
        if named(optional::QKEY) {
            self.qkey = new.qkey;
        }
        let copy = |bit, field: Field, to: &mut U32, from: U32| {
            if named(bit) {
                field.set(to, field.get(from));
            }
        };
        copy(
            optional::REMOTE_READ,
            REMOTE_READ,
            &mut self.responder,
            new.responder,
        );
        copy(
            optional::REMOTE_WRITE,
            REMOTE_WRITE,
            &mut self.responder,
            new.responder,
        );
        copy(
            optional::REMOTE_ATOMIC,
            REMOTE_ATOMIC,
            &mut self.responder,
            new.responder,
        );
        copy(
            optional::RESPONDER_DEPTH,
            LOG_READ_DEPTH,
            &mut self.responder,
            new.responder,
        );
        copy(
            optional::REQUESTER_DEPTH,
            LOG_READ_DEPTH,
            &mut self.requester,
            new.requester,
        );
        copy(
            optional::RETRIES,
            RETRIES,
            &mut self.requester,
            new.requester,
        );
        copy(
            optional::RNR_RETRIES,
            RNR_RETRIES,
            &mut self.requester,
            new.requester,
        );
        copy(
            optional::RNR_TIMER,
            RNR_TIMER,
            &mut self.rnr_timer_and_receive_psn,
            new.rnr_timer_and_receive_psn,
        );
        Ok(self)
    }
}
