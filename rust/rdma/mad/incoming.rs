// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A received message, and where it came from.

use super::{headers_size, AhAttr, GlobalRoute, COMMON_SIZE};
use core::{marker::PhantomData, mem::offset_of, slice};
use kernel::{
    error::to_result, interop::list::CList, prelude::*, task::might_sleep, types::Opaque,
};
use os::bindings;

/// A message, still in the buffers that the adapter wrote. It outlives its agent and its device.
/// It may be used and dropped in any context.
///
/// # Invariants
///
/// The pointer is a message that only `drop` frees. Its `rmpp_list` holds its segments in order,
/// from `recv_buf` on. Each has `mad_seg_size` bytes, which the core zeroed before they were used.
pub struct RecvMad(*mut bindings::ib_mad_recv_wc);

// SAFETY: It is plain memory, which any task may free.
unsafe impl Send for RecvMad {}
// SAFETY: Nothing writes to it.
unsafe impl Sync for RecvMad {}

impl RecvMad {
    /// # Safety
    ///
    /// `raw` must be what the core gave to a receive handler, which must not free it.
    #[inline]
    pub(super) unsafe fn from_raw(raw: *mut bindings::ib_mad_recv_wc) -> Self {
        // INVARIANT: The core hands a receive handler such a message.
        Self(raw)
    }

    /// The length after reassembly.
    #[inline]
    pub fn length(&self) -> usize {
        // SAFETY: Valid by the type invariant.
        unsafe { (*self.0).mad_len }.try_into().unwrap_or(0)
    }

    /// The size of one packet's MAD.
    #[inline]
    pub fn segment_size(&self) -> usize {
        // SAFETY: Valid by the type invariant.
        unsafe { (*self.0).mad_seg_size }
    }

    /// The header that it starts with.
    #[inline]
    pub fn common(&self) -> &[u8; COMMON_SIZE] {
        // SAFETY: By the type invariant there is a first segment, and no MAD is smaller than this.
        unsafe { &*(*self.0).recv_buf.__bindgen_anon_1.mad.cast() }
    }

    /// Each packet's MAD, with its headers and padding.
    #[inline]
    pub fn segments(&self) -> impl Iterator<Item = &[u8]> {
        const LINK: usize = offset_of!(bindings::ib_mad_recv_buf, list);
        // SAFETY: By the type invariant it is a list of such buffers, which does not change.
        let list = unsafe {
            CList::<Opaque<bindings::ib_mad_recv_buf>, LINK>::from_raw(
                (&raw mut (*self.0).rmpp_list).cast(),
            )
        };
        // SAFETY: By the type invariant each is a segment of this size.
        list.iter().map(|segment| unsafe {
            slice::from_raw_parts(
                (*segment.get()).__bindgen_anon_1.mad.cast(),
                self.segment_size(),
            )
        })
    }

    /// The pieces of the reassembled message: the first segment, then the others' payloads.
    #[inline]
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let mut left = self.length();
        self.segments().enumerate().map_while(move |(at, segment)| {
            let headers = match at {
                0 => 0,
                _ => headers_size(self.common()),
            };
            let payload = segment.get(headers..)?;
            let piece = payload.get(..left).unwrap_or(payload);
            left -= piece.len();
            Some(piece)
        })
    }
}

impl Drop for RecvMad {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: It is ours by the type invariant.
        unsafe { bindings::ib_free_recv_mad(self.0) }
    }
}

/// Where a message came from. The core keeps this only while the handler runs.
///
/// # Invariants
///
/// `agent` is valid for `'a`.
pub struct Source<'a> {
    agent: *mut bindings::ib_mad_agent,
    /// Copies, since the originals go with the message.
    completion: bindings::ib_wc,
    header: Option<bindings::ib_grh>,
    _callback: PhantomData<&'a ()>,
}

impl Source<'_> {
    /// # Safety
    ///
    /// Both must be the arguments of a receive handler, which the result must not outlive.
    #[inline]
    pub(super) unsafe fn from_raw(
        agent: *mut bindings::ib_mad_agent,
        message: *mut bindings::ib_mad_recv_wc,
    ) -> Self {
        // SAFETY: The completion is valid during the handler, and its flag says if the header is.
        let (completion, header) = unsafe {
            let completion = (*message).wc.read_unaligned();
            let is_global = completion.wc_flags as u32 & bindings::IB_WC_GRH != 0;
            let header = is_global.then(|| (*message).recv_buf.grh.read_unaligned());
            (completion, header)
        };
        // INVARIANT: The caller vouches for it.
        Self {
            agent,
            completion,
            header,
            _callback: PhantomData,
        }
    }

    /// The sender's queue pair.
    #[inline]
    pub fn qp_number(&self) -> u32 {
        self.completion.src_qp
    }

    /// Which of the local P_Keys it matched.
    #[inline]
    pub fn pkey_index(&self) -> u16 {
        self.completion.pkey_index
    }

    /// The way back within the subnet.
    #[inline]
    pub fn ah_attr(&self) -> AhAttr {
        AhAttr {
            // Only Omni-Path has wider LIDs, and it carries them in the MAD as well.
            lid: self.completion.slid as u16,
            service_level: self.completion.sl,
            path_bits: self.completion.dlid_path_bits,
            global: None,
        }
    }

    /// The global part of the way back, if the message had one. It fails if the message was
    /// addressed to no GID of the port, or if on RoCE the sender cannot be resolved.
    #[inline]
    pub fn global_route(&self) -> Result<Option<GlobalRoute>> {
        let header = self.header.as_ref();
        header.map(|header| self.reverse(header)).transpose()
    }

    fn reverse(&self, header: &bindings::ib_grh) -> Result<GlobalRoute> {
        might_sleep();
        let mut attributes = bindings::rdma_ah_attr::default();
        // SAFETY: The agent is valid by the type invariant, and the rest are plain values.
        to_result(unsafe {
            bindings::ib_init_ah_attr_from_wc(
                (*self.agent).device,
                (*self.agent).port_num.into(),
                &self.completion,
                header,
                &mut attributes,
            )
        })?;
        let route = GlobalRoute {
            // SAFETY: Every view of a GID is plain bytes.
            gid: unsafe { attributes.grh.dgid.raw },
            flow_label: attributes.grh.flow_label,
            gid_index: attributes.grh.sgid_index,
            hop_limit: attributes.grh.hop_limit,
            traffic_class: attributes.grh.traffic_class,
        };
        // SAFETY: They were initialised above, with a reference to the local GID.
        unsafe { bindings::rdma_destroy_ah_attr(&mut attributes) };
        Ok(route)
    }
}
