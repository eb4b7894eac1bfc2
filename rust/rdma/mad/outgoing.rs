// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A message on its way from a process to the MAD core.

use super::{AddressHandle, Agent, COMMON_SIZE, HEAD_SIZE};
use core::{mem, mem::offset_of, ptr, slice};
use kernel::{
    error::{from_err_ptr, to_result},
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc,
    uaccess::UserSliceReader,
};
use os::bindings;

const BASE_VERSION: usize = offset_of!(bindings::ib_mad_hdr, base_version);
const CLASS: usize = offset_of!(bindings::ib_mad_hdr, mgmt_class);
const RMPP_FLAGS: usize = COMMON_SIZE + 2;
const REST_OF_PACKET: usize = size_of::<bindings::ib_mad>() - HEAD_SIZE;
/// The core pads the length in an `int`. `write` has the same limit.
const MAX_LENGTH: usize = c_int::MAX as usize + 1 - PAGE_SIZE;

/// The size of the headers that each segment of a message repeats.
#[inline]
pub(super) fn headers_size(mad: &[u8]) -> usize {
    let class = mad.get(CLASS).copied().unwrap_or_default();
    // SAFETY: It only computes.
    unsafe { bindings::ib_get_mad_data_offset(class) as usize }
}

/// Where on the peer a message goes, and how long it is tried.
#[derive(Clone, Copy)]
pub struct Delivery {
    /// The peer's queue pair.
    pub qp_number: u32,
    /// Which of the local P_Keys is used.
    pub pkey_index: u16,
    /// How long each try waits for a reply. With 0, no reply is expected.
    pub timeout_ms: u32,
    /// The tries after the first.
    pub retries: u32,
}

/// A message that is ready to post.
///
/// # Invariants
///
/// `raw` is an unposted buffer of `agent`, which `drop` frees. Outside `compose`, all of its
/// segments are initialised.
pub struct SendMad<'a, H> {
    raw: *mut bindings::ib_mad_send_buf,
    agent: &'a Agent<H>,
}

impl<'a, H> SendMad<'a, H> {
    /// Makes a message of `head` and all of `rest`.
    ///
    /// It fails with `EINVAL` if that is shorter than its class's headers, or longer than a packet
    /// without being an RMPP transfer that the core runs.
    #[inline]
    pub fn compose(
        agent: &'a Agent<H>,
        delivery: Delivery,
        head: &[u8; HEAD_SIZE],
        mut rest: UserSliceReader,
    ) -> Result<Self> {
        let length = rest.len().saturating_add(HEAD_SIZE);
        let headers = headers_size(head);
        if !(headers..=MAX_LENGTH).contains(&length) {
            return Err(EINVAL);
        }
        // SAFETY: It only computes.
        let class_has_rmpp = || unsafe { bindings::ib_is_mad_class_rmpp(head[CLASS]) != 0 };
        let core_runs_rmpp = agent.has_kernel_rmpp() && class_has_rmpp();
        let segmented =
            core_runs_rmpp && u32::from(head[RMPP_FLAGS]) & bindings::IB_MGMT_RMPP_FLAG_ACTIVE != 0;

        // SAFETY: The agent is valid, and both lengths fit.
        let raw = from_err_ptr(unsafe {
            bindings::ib_create_send_mad(
                agent.as_raw(),
                delivery.qp_number,
                delivery.pkey_index,
                segmented.into(),
                headers as c_int,
                (length - headers) as c_int,
                kernel::bindings::GFP_KERNEL,
                head[BASE_VERSION],
            )
        })?;
        let mut message = Self { raw, agent };
        // SAFETY: The buffer is ours alone. Its zeroed first part holds the headers if it is
        // segmented, and otherwise the whole length, or creating it would have failed.
        let first = unsafe {
            (*raw).timeout_ms = delivery.timeout_ms as c_int;
            (*raw).retries = delivery.retries as c_int;
            let size = if segmented { headers } else { length };
            slice::from_raw_parts_mut((*raw).mad.cast::<u8>(), size)
        };
        let (start, remainder) = first.split_first_chunk_mut::<HEAD_SIZE>().ok_or(EINVAL)?;
        if core_runs_rmpp {
            // The RMPP header is the core's, which trusts what it finds there.
            start[..COMMON_SIZE].copy_from_slice(&head[..COMMON_SIZE]);
        } else {
            *start = *head;
        }
        // A copy of a fixed size is spared the hardening's lookup of its target.
        match <&mut [u8; REST_OF_PACKET]>::try_from(&mut *remainder) {
            Ok(packet) => *packet = rest.read()?,
            Err(_) => rest.read_slice(remainder)?,
        }
        if segmented {
            message.fill_segments(rest)?;
        }
        Ok(message)
    }

    /// `payload` is as long as the buffer was made for. The core has zeroed the padding.
    fn fill_segments(&mut self, mut payload: UserSliceReader) -> Result {
        // SAFETY: Valid by the type invariant.
        let (count, size) = unsafe { ((*self.raw).seg_count, (*self.raw).seg_size as usize) };
        for number in 1..=count {
            // SAFETY: The segment exists, has `size` bytes and is ours alone.
            let segment = unsafe {
                let start = bindings::ib_get_rmpp_segment(self.raw, number);
                slice::from_raw_parts_mut(start.cast(), size.min(payload.len()))
            };
            payload.read_raw(segment)?;
        }
        Ok(())
    }

    /// Sends it. Unless this fails, the agent's handler is told of the end with `token`, perhaps
    /// before this returns.
    #[inline]
    pub fn post(self, address: Arc<AddressHandle>, token: u32) -> Result {
        let handle = address.as_raw_for(self.agent).ok_or(EINVAL)?;
        let address = Arc::into_raw(address);
        // SAFETY: The buffer is ours and initialised, and the handle suits its port. Buffers are
        // posted singly, since the core abandons the rest of a chain when it defers one.
        to_result(unsafe {
            (*self.raw).ah = handle;
            (*self.raw).context = [
                address.cast_mut().cast(),
                ptr::without_provenance_mut(token as usize),
            ];
            bindings::ib_post_send_mad(self.raw, ptr::null_mut())
        })
        // SAFETY: No completion follows a failure, so the reference is still ours.
        .inspect_err(|_| drop(unsafe { Arc::from_raw(address) }))?;
        // The completion frees the buffer.
        mem::forget(self);
        Ok(())
    }
}

impl<H> Drop for SendMad<'_, H> {
    fn drop(&mut self) {
        // SAFETY: It is ours by the type invariant.
        unsafe { bindings::ib_free_send_mad(self.raw) }
    }
}
