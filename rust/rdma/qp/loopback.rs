// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Connecting two queue pairs of one port, without the connection manager.

use super::QueuePair;
use crate::gid::LocalGid;
use kernel::{error::to_result, prelude::*, task::might_sleep};
use os::bindings;

/// About a second. Nothing is lost inside an adapter, but a software one can be kept waiting.
const ACK_TIMEOUT: u8 = 18;
/// Soft-RoCE would take 7 to mean for ever.
const RETRIES: u8 = 6;

impl QueuePair {
    /// Takes a new QP to the ready-to-send state, joined to `other` on the port that has `gid`.
    /// That may be itself.
    pub fn connect_loopback(&self, other: &Self, gid: &LocalGid) -> Result {
        might_sleep();
        let device = self.device();
        let place = gid.place_on(device).ok_or(ENODEV)?;
        let mut port = bindings::ib_port_attr::default();
        // SAFETY: The device is valid, and the attributes are valid for writes.
        to_result(unsafe { bindings::ib_query_port(device.as_raw(), place.port, &mut port) })?;

        let limits = device.limits();
        let depth = limits.responder_resources.min(limits.initiator_depth);
        let mut attributes = bindings::ib_qp_attr {
            port_num: place.port,
            pkey_index: place.pkey_index,
            qp_access_flags: (bindings::IB_ACCESS_REMOTE_READ
                | bindings::IB_ACCESS_REMOTE_WRITE
                | bindings::IB_ACCESS_REMOTE_ATOMIC) as c_int,
            path_mtu: port.active_mtu,
            dest_qp_num: other.number(),
            max_dest_rd_atomic: depth,
            max_rd_atomic: depth,
            timeout: ACK_TIMEOUT,
            retry_cnt: RETRIES,
            ..Default::default()
        };
        let path = &mut attributes.ah_attr;
        path.port_num = place.port;
        // SAFETY: The device has this port.
        let needs_gid = unsafe {
            path.type_ = bindings::rust_ib_ah_type(device.as_raw(), place.port);
            bindings::rust_ib_is_grh_required(device.as_raw(), place.port)
        };
        let is_roce = path.type_ == bindings::RDMA_AH_ATTR_TYPE_ROCE;
        if is_roce {
            path.__bindgen_anon_1.roce.dmac = gid.mac;
        } else {
            // SAFETY: It sets the field that InfiniBand or Omni-Path has for it.
            unsafe { bindings::rust_ib_ah_set_dlid(path, port.lid) };
        }
        if needs_gid || is_roce {
            path.ah_flags = bindings::IB_AH_GRH as u8;
            path.grh.dgid = gid.as_raw();
            path.grh.sgid_index = place.index;
            path.grh.hop_limit = 1;
        }

        let steps = [
            (
                bindings::IB_QPS_INIT,
                bindings::IB_QP_PKEY_INDEX | bindings::IB_QP_PORT | bindings::IB_QP_ACCESS_FLAGS,
            ),
            (
                bindings::IB_QPS_RTR,
                bindings::IB_QP_AV
                    | bindings::IB_QP_PATH_MTU
                    | bindings::IB_QP_DEST_QPN
                    | bindings::IB_QP_RQ_PSN
                    | bindings::IB_QP_MAX_DEST_RD_ATOMIC
                    | bindings::IB_QP_MIN_RNR_TIMER,
            ),
            (
                bindings::IB_QPS_RTS,
                bindings::IB_QP_TIMEOUT
                    | bindings::IB_QP_RETRY_CNT
                    | bindings::IB_QP_RNR_RETRY
                    | bindings::IB_QP_SQ_PSN
                    | bindings::IB_QP_MAX_QP_RD_ATOMIC,
            ),
        ];
        steps.into_iter().try_for_each(|(state, mask)| {
            attributes.qp_state = state;
            // SAFETY: The attributes hold no pointer, and the core checks the port and the GID.
            unsafe { self.modify(&mut attributes, (mask | bindings::IB_QP_STATE) as c_int) }
        })
    }
}
