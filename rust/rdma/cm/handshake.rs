// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The steps of making a connection, taken from within an id's handler.

use super::{
    path::{PathRecord, PathTerms},
    path_query::PathQuery,
    RESOLVE_TIMEOUT,
};
use crate::{device::Device, gid::LocalGid, qp::QueuePair};
use core::{net::IpAddr, ptr};
use kernel::{error::to_result, prelude::*, task::might_sleep};
use os::{
    bindings,
    loan::Loan,
    net::{is_link_local, SocketAddress},
};

const MAX_RETRIES: u8 = 7;
const MAX_ACK_TIMEOUT: u8 = 31;
const RNR_TIMER_MASK: u8 = 0x1f;
const MAX_SL: u8 = 15;

/// How long a peer waits after an RNR NAK, in the five bits of InfiniBand's encoding.
#[derive(Clone, Copy, Debug)]
pub struct RnrTimer(pub u8);

impl RnrTimer {
    /// 0.32 ms.
    pub const MICROS_320: Self = Self(bindings::IB_RNR_TIMER_000_32 as u8);
}

/// One side's parameters for a connection.
#[derive(Clone, Copy, Debug)]
pub struct ConnParam {
    /// Retransmissions after a local ACK timeout. A request asks the same of the peer's QP.
    pub retry_count: u8,
    /// Retransmissions that the peer's QP makes after an RNR NAK of ours. 7 is for ever.
    pub rnr_retry_count: u8,
    /// What our RNR NAKs ask for.
    pub min_rnr_timer: RnrTimer,
    /// The time that a packet may spend on the path, as a power of two times 4.096 µs, in place
    /// of the path record's. A request asks the same of the peer's QP.
    pub packet_lifetime: Option<u8>,
}

/// An id whose handler is running. A step taken out of order fails with `EINVAL`.
///
/// # Invariants
///
/// The current task is delivering `event` to the valid id `raw`, and holds its handler mutex.
pub struct Handshake<'a> {
    raw: *mut bindings::rdma_cm_id,
    event: &'a bindings::rdma_cm_event,
    /// The id of a request has none, since the request brings its path.
    query: Option<&'a PathQuery>,
    /// Whether [`Self::set_path`] has stood in for the event of a resolved route.
    has_set_path: bool,
}

impl<'a> Handshake<'a> {
    /// Wraps the arguments of a handler.
    ///
    /// # Safety
    ///
    /// They must meet the type's invariants during `'a`.
    pub(super) unsafe fn new(
        raw: *mut bindings::rdma_cm_id,
        event: &'a bindings::rdma_cm_event,
        query: Option<&'a PathQuery>,
    ) -> Self {
        // INVARIANT: The caller vouches for it.
        Self {
            raw,
            event,
            query,
            has_set_path: false,
        }
    }

    /// The device that the id is bound to.
    pub fn device(&self) -> Result<&Device> {
        // SAFETY: The id is valid, and its device cannot be removed until the id is destroyed.
        unsafe {
            let device = (*self.raw).device;
            if device.is_null() {
                return Err(ENODEV);
            }
            Ok(Device::from_raw(device))
        }
    }

    /// The local and the remote address.
    pub fn addresses(&self) -> Option<(IpAddr, IpAddr)> {
        // SAFETY: The addresses change only under the handler mutex.
        let both = unsafe { &(*self.raw).route.addr };
        Some((
            SocketAddress::ip_of(&both.src_addr)?,
            SocketAddress::ip_of(&both.dst_addr)?,
        ))
    }

    /// The index of the interface in use if either address is link-local, and otherwise 0.
    pub fn scope(&self) -> u32 {
        match self.addresses() {
            Some((local, remote)) if is_link_local(local) || is_link_local(remote) => {
                // SAFETY: The field changes only under the handler mutex.
                u32::try_from(unsafe { (*self.raw).route.addr.dev_addr.bound_dev_if }).unwrap_or(0)
            }
            _ => 0,
        }
    }

    /// This end's GID and the peer's, once there is a path.
    pub fn gids(&self) -> [[u8; 16]; 2] {
        let [mut local, mut remote] = [bindings::ib_gid::default(); 2];
        // SAFETY: The id is valid, and a GID is 16 plain bytes.
        unsafe {
            bindings::rdma_read_gids(self.raw, &mut local, &mut remote);
            [local.raw, remote.raw]
        }
    }

    /// This end's GID, once there is a path.
    pub fn local_gid(&self) -> LocalGid {
        // SAFETY: The field changes only under the handler mutex.
        let [a, b, c, d, e, f, ..] = unsafe { (*self.raw).route.addr.dev_addr.src_dev_addr };
        let [ours, _] = self.gids();
        LocalGid::of_path(ours, [a, b, c, d, e, f])
    }

    /// The number of this end's port, once there is a device.
    pub fn port(&self) -> u32 {
        // SAFETY: The field changes only under the handler mutex.
        unsafe { (*self.raw).port_num }
    }

    /// The path, once there is one.
    pub fn path(&self) -> Option<PathRecord> {
        // SAFETY: Only the handler touches a resolved route, and the shims only read it.
        let (path, lids) = unsafe {
            let raw = (*self.raw).route.path_rec;
            (
                raw.as_ref()?,
                [
                    bindings::rust_ib_path_slid(raw),
                    bindings::rust_ib_path_dlid(raw),
                ],
            )
        };
        Some(PathRecord {
            gids: self.gids(),
            lids: lids.map(|lid| lid as u16),
            terms: PathTerms {
                pkey: u16::from_be(path.pkey),
                sl: path.sl,
                mtu: path.mtu,
                rate: path.rate,
                lifetime: path.packet_life_time,
                hop_limit: path.hop_limit,
            },
        })
    }

    /// Takes an InfiniBand path without asking the SA. Next comes [`Self::connect`].
    pub fn set_path(&mut self, record: &PathRecord) -> Result {
        might_sleep();
        self.expect_event(bindings::RDMA_CM_EVENT_ADDR_RESOLVED)?;
        let ([sgid, dgid], [slid, dlid]) =
            (record.gids.map(|raw| bindings::ib_gid { raw }), record.lids);
        let mut path = bindings::sa_path_rec {
            rec_type: bindings::SA_PATH_REC_TYPE_IB,
            sgid,
            dgid,
            reversible: 1,
            pkey: record.terms.pkey.to_be(),
            sl: record.terms.sl,
            mtu: record.terms.mtu,
            rate: record.terms.rate,
            packet_life_time: record.terms.lifetime,
            hop_limit: record.terms.hop_limit,
            ..Default::default()
        };
        // SAFETY: The id is valid and has its device, and the record is copied.
        to_result(unsafe {
            bindings::rust_ib_path_set_lids(&mut path, slid, dlid);
            bindings::rdma_set_ib_path(self.raw, &mut path)
        })?;
        self.has_set_path = true;
        Ok(())
    }

    /// The service level of the path, or 0 while there is none.
    pub fn service_level(&self) -> u8 {
        // SAFETY: Only the handler touches a resolved route.
        unsafe { (*self.raw).route.path_rec.as_ref() }.map_or(0, |path| path.sl)
    }

    fn expect_event(&self, event: bindings::rdma_cm_event_type) -> Result {
        if self.event.event == event && self.device()?.is_channel_adapter() {
            Ok(())
        } else {
            Err(EINVAL)
        }
    }

    /// Starts to find a path for a type of service. `device` must be [`Self::device`].
    pub fn resolve_route(&mut self, device: &Loan<Device>, tos: u8) -> Result {
        might_sleep();
        if *self.device()? != **device {
            return Err(EINVAL);
        }
        self.expect_event(bindings::RDMA_CM_EVENT_ADDR_RESOLVED)?;
        self.query.ok_or(EINVAL)?.start(device, || {
            // SAFETY: The id is valid, and has its device.
            to_result(unsafe {
                bindings::rdma_set_service_type(self.raw, tos.into());
                bindings::rdma_resolve_route(self.raw, RESOLVE_TIMEOUT.as_millis() as c_ulong)
            })
        })
    }

    /// Takes a new QP to the state in which receives can be posted.
    pub fn prepare(&mut self, qp: &QueuePair) -> Result {
        self.modify(qp, bindings::IB_QPS_INIT, |_| ())
    }

    /// Sends the request, with `data` for the peer's handler. `sl` replaces the path's service
    /// level.
    pub fn connect(
        &mut self,
        qp: &QueuePair,
        param: &ConnParam,
        data: &[u8],
        sl: Option<u8>,
    ) -> Result {
        let ours = self.parameters(qp, param, data, None)?;
        self.send_request(ours, param.packet_lifetime, sl)
    }

    /// Sends a request without a QP, for the peer to reject.
    ///
    /// A CM ends a connection if a request names its far QP, so this names QP0 or QP1, by the parity
    /// of `turn`. One that meets another with the same number there ends as [`super::Ending::is_stale`].
    pub fn probe(&mut self, data: &[u8], sl: u8, turn: usize) -> Result {
        let ours = bindings::rdma_conn_param {
            private_data: data.as_ptr().cast(),
            private_data_len: data.len().try_into()?,
            qp_num: (turn % 2) as u32,
            ..Default::default()
        };
        self.send_request(ours, None, Some(sl))
    }

    /// The private data of `ours` is the caller's, and valid during the call.
    fn send_request(
        &mut self,
        mut ours: bindings::rdma_conn_param,
        lifetime: Option<u8>,
        sl: Option<u8>,
    ) -> Result {
        might_sleep();
        if !self.has_set_path {
            self.expect_event(bindings::RDMA_CM_EVENT_ROUTE_RESOLVED)?;
        }
        if sl.is_some_and(|sl| sl > MAX_SL) {
            return Err(EINVAL);
        }
        // SAFETY: The route is resolved, and only the handler touches its record from now on.
        let path = unsafe { (*self.raw).route.path_rec.as_mut() }.ok_or(EINVAL)?;
        path.sl = sl.unwrap_or(path.sl);
        path.packet_life_time = lifetime.unwrap_or(path.packet_life_time);
        // SAFETY: The handler mutex is held, and the data is copied.
        to_result(unsafe { bindings::rdma_connect_locked(self.raw, &mut ours) })
    }

    /// Makes the QP ready to send, and replies to the request.
    pub fn accept(&mut self, qp: &QueuePair, param: &ConnParam, data: &[u8]) -> Result {
        might_sleep();
        let mut ours = self.activate(bindings::RDMA_CM_EVENT_CONNECT_REQUEST, qp, param, data)?;
        // SAFETY: The handler mutex is held, and the data is copied.
        to_result(unsafe { bindings::rdma_accept(self.raw, &mut ours) })
    }

    /// Makes the QP ready to send, and confirms the reply. The initiator is then connected.
    pub fn establish(&mut self, qp: &QueuePair, param: &ConnParam) -> Result {
        might_sleep();
        self.activate(bindings::RDMA_CM_EVENT_CONNECT_RESPONSE, qp, param, &[])?;
        // SAFETY: The handler mutex is held. Without parameters this sends the confirmation.
        to_result(unsafe { bindings::rdma_accept(self.raw, ptr::null_mut()) })
    }

    fn parameters(
        &self,
        qp: &QueuePair,
        param: &ConnParam,
        data: &[u8],
        theirs: Option<bindings::rdma_conn_param>,
    ) -> Result<bindings::rdma_conn_param> {
        let limits = self.device()?.limits();
        let (responder, initiator) = theirs.map_or((u8::MAX, u8::MAX), |theirs| {
            (theirs.responder_resources, theirs.initiator_depth)
        });
        Ok(bindings::rdma_conn_param {
            private_data: data.as_ptr().cast(),
            private_data_len: data.len().try_into()?,
            responder_resources: responder.min(limits.responder_resources),
            initiator_depth: initiator.min(limits.initiator_depth),
            retry_count: param.retry_count,
            rnr_retry_count: param.rnr_retry_count,
            qp_num: qp.number(),
            ..Default::default()
        })
    }

    /// Takes the QP to the ready-to-send state, on `event`, which is a request or a reply.
    fn activate(
        &mut self,
        event: bindings::rdma_cm_event_type,
        qp: &QueuePair,
        param: &ConnParam,
        data: &[u8],
    ) -> Result<bindings::rdma_conn_param> {
        self.expect_event(event)?;
        // SAFETY: Both kinds of event use `conn`.
        let ours = self.parameters(qp, param, data, Some(unsafe { self.event.param.conn }))?;
        // The peer's access rights are known only now.
        self.prepare(qp)?;
        self.modify(qp, bindings::IB_QPS_RTR, |attributes| {
            attributes.max_dest_rd_atomic = ours.responder_resources;
            attributes.min_rnr_timer = param.min_rnr_timer.0 & RNR_TIMER_MASK;
        })?;
        self.modify(qp, bindings::IB_QPS_RTS, |attributes| {
            attributes.max_rd_atomic = ours.initiator_depth;
            // Our limits hold for our QP, also where a request brought others.
            attributes.retry_cnt = param.retry_count.min(MAX_RETRIES);
            if let Some(lifetime) = param.packet_lifetime {
                // There and back.
                attributes.timeout = lifetime.saturating_add(1).min(MAX_ACK_TIMEOUT);
            }
        })?;
        Ok(ours)
    }

    fn modify(
        &mut self,
        qp: &QueuePair,
        state: bindings::ib_qp_state,
        adjust: impl FnOnce(&mut bindings::ib_qp_attr),
    ) -> Result {
        might_sleep();
        if self.device()? != qp.device() {
            return Err(EINVAL);
        }
        let mut attributes = bindings::ib_qp_attr {
            qp_state: state,
            ..Default::default()
        };
        let mut mask = 0;
        // SAFETY: The id is valid and has a device, and both results are valid for writes.
        to_result(unsafe { bindings::rdma_init_qp_attr(self.raw, &mut attributes, &mut mask) })?;
        adjust(&mut attributes);
        // SAFETY: The CM made the attributes for this device, and the id holds the GID that they
        // point to. No caller asks for the reset state.
        unsafe { qp.modify(&mut attributes, mask) }
    }
}
