// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A message on its way to the MAD core.

use super::{headers_size, AddressHandle, Agent, CLASS, COMMON_SIZE, HEAD_SIZE};
use core::{
    mem::{self, offset_of, MaybeUninit},
    ptr, slice,
};
use kernel::{
    error::{from_err_ptr, to_result},
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc,
    task::might_sleep,
    uaccess::UserSliceReader,
};
use os::{bindings, is_traced, trace};

const BASE_VERSION: usize = offset_of!(bindings::ib_mad_hdr, base_version);
const RMPP_FLAGS: usize = COMMON_SIZE + 2;
const REST_OF_PACKET: usize = size_of::<bindings::ib_mad>() - HEAD_SIZE;
/// The core pads the length in an `int`. `write` has the same limit.
const MAX_LENGTH: usize = c_int::MAX as usize + 1 - PAGE_SIZE;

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

/// The bytes of a message after its head. Each read takes exactly as many as `to` has, or fails.
trait Body {
    fn remaining(&self) -> usize;
    fn fill(&mut self, to: &mut [u8]) -> Result;
    fn fill_uninit(&mut self, to: &mut [MaybeUninit<u8>]) -> Result;
}

impl Body for UserSliceReader {
    #[inline]
    fn remaining(&self) -> usize {
        self.len()
    }

    #[inline]
    fn fill(&mut self, to: &mut [u8]) -> Result {
        // A copy of a fixed size is spared the hardening's lookup of its target.
        match <&mut [u8; REST_OF_PACKET]>::try_from(&mut *to) {
            Ok(packet) => *packet = self.read()?,
            Err(_) => self.read_slice(to)?,
        }
        Ok(())
    }

    fn fill_uninit(&mut self, to: &mut [MaybeUninit<u8>]) -> Result {
        self.read_raw(to)
    }
}

impl Body for &[u8] {
    fn remaining(&self) -> usize {
        self.len()
    }

    fn fill(&mut self, to: &mut [u8]) -> Result {
        let from;
        (from, *self) = self.split_at_checked(to.len()).ok_or(EINVAL)?;
        to.copy_from_slice(from);
        Ok(())
    }

    fn fill_uninit(&mut self, to: &mut [MaybeUninit<u8>]) -> Result {
        let from;
        (from, *self) = self.split_at_checked(to.len()).ok_or(EINVAL)?;
        for (to, &from) in to.iter_mut().zip(from) {
            to.write(from);
        }
        Ok(())
    }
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
    /// Copies `mad`, headers and all.
    ///
    /// It fails with `EINVAL` if that is shorter than its class's headers, or longer than a packet
    /// without being an RMPP transfer that the core runs.
    pub fn new(agent: &'a Agent<H>, delivery: Delivery, mad: &[u8]) -> Result<Self> {
        let (head, rest) = mad.split_first_chunk().ok_or(EINVAL)?;
        Self::compose(agent, delivery, head, rest)
    }

    /// The same for `head` and all of a process's `rest`.
    #[inline]
    pub fn from_user(
        agent: &'a Agent<H>,
        delivery: Delivery,
        head: &[u8; HEAD_SIZE],
        rest: UserSliceReader,
    ) -> Result<Self> {
        Self::compose(agent, delivery, head, rest)
    }

    #[inline]
    fn compose(
        agent: &'a Agent<H>,
        delivery: Delivery,
        head: &[u8; HEAD_SIZE],
        mut rest: impl Body,
    ) -> Result<Self> {
        might_sleep();
        let length = rest.remaining().saturating_add(HEAD_SIZE);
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
        // INVARIANT: The buffer is new, and is filled below.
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
        rest.fill(remainder)?;
        if segmented {
            message.fill_segments(rest)?;
        }
        Ok(message)
    }

    /// `payload` is as long as the buffer was made for. The core has zeroed the padding.
    fn fill_segments(&mut self, mut payload: impl Body) -> Result {
        // SAFETY: Valid by the type invariant.
        let (count, size) = unsafe { ((*self.raw).seg_count, (*self.raw).seg_size as usize) };
        for number in 1..=count {
            // SAFETY: The segment exists, has `size` bytes and is ours alone.
            let segment = unsafe {
                let start = bindings::ib_get_rmpp_segment(self.raw, number);
                slice::from_raw_parts_mut(start.cast(), size.min(payload.remaining()))
            };
            payload.fill_uninit(segment)?;
        }
        Ok(())
    }

    /// Sends it. Unless this fails, the agent's handler is told of the end with `token`, perhaps
    /// before this returns.
    #[inline]
    pub fn post(self, address: Arc<AddressHandle>, token: u32) -> Result {
        let handle = address.as_raw_for(self.agent.domain()).ok_or(EINVAL)?;
        if is_traced!(rust_ib_mad_send) {
            let (agent, lid) = (self.agent.as_raw(), address.attr().lid);
            // SAFETY: The agent is valid, and the buffer starts with a header.
            unsafe {
                trace!(rust_ib_mad_send(
                    agent,
                    (*self.raw).mad.cast::<bindings::ib_mad_hdr>(),
                    lid
                ))
            };
        }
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
