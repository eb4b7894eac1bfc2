// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The control messages of RDS sockets.

use crate::sys::{self, rds_iovec};
use anyhow::{Context, Result};
use libc::{c_int, c_uint, msghdr};
use std::slice;
use zerocopy::FromBytes;

// The flags, in the width of the fields that hold them.
pub const WRITE: u64 = sys::RDS_RDMA_READWRITE as u64;
pub const FENCE: u64 = sys::RDS_RDMA_FENCE as u64;
pub const INVALIDATE: u64 = sys::RDS_RDMA_INVALIDATE as u64;
pub const USE_ONCE: u64 = sys::RDS_RDMA_USE_ONCE as u64;
pub const NOTIFY: u64 = sys::RDS_RDMA_NOTIFY_ME as u64;
pub const SILENT: u64 = sys::RDS_RDMA_SILENT as u64;

/// Room for any one [`Control`], aligned for a `cmsghdr`.
pub(crate) type ControlBuffer = [u64; 16];

/// A control message to send.
pub enum Control {
    Map(sys::rds_get_mr_args),
    /// Passes on the cookie of an MR.
    Dest(sys::rds_rdma_cookie_t),
    Rdma(sys::rds_rdma_args),
    /// With one of the four `RDS_CMSG_*ATOMIC*` types.
    Atomic(c_int, sys::rds_atomic_args),
}

impl Control {
    /// Registers `vec`, and sends its cookie along.
    pub fn map(vec: rds_iovec, flags: u64) -> Self {
        Self::Map(sys::rds_get_mr_args {
            vec,
            cookie_addr: 0,
            flags,
        })
    }

    /// An operation between `local`, which must outlive the send, and `offset` in an MR.
    pub fn rdma(cookie: u64, offset: u64, local: &[rds_iovec], flags: u64, token: u64) -> Self {
        Self::Rdma(sys::rds_rdma_args {
            cookie,
            remote_vec: rds_iovec {
                addr: offset,
                bytes: local.iter().map(|it| it.bytes).sum(),
            },
            local_vec_addr: local.as_ptr() as u64,
            nr_local: local.len() as u64,
            flags,
            user_token: token,
        })
    }

    /// An atomic on the word at `offset` in an MR, whose old value goes to `local`. The operands
    /// are in the order of the C union's member for `kind`.
    pub fn atomic(
        kind: c_int,
        (cookie, offset): (u64, u64),
        local: rds_iovec,
        operands: [u64; 4],
        flags: u64,
        token: u64,
    ) -> Self {
        let mut arguments = sys::rds_atomic_args {
            cookie,
            local_addr: local.addr,
            remote_addr: offset,
            flags,
            user_token: token,
            ..Default::default()
        };
        // SAFETY: The union is all zeros. Its widest member covers the others, word for word.
        let it = unsafe { &mut arguments.__bindgen_anon_1.m_cswp };
        [it.compare, it.swap, it.compare_mask, it.swap_mask] = operands;
        Self::Atomic(kind, arguments)
    }

    /// Writes it to `buffer`, and points `header` there.
    pub(crate) fn attach(&self, header: &mut msghdr, buffer: &mut ControlBuffer) {
        match *self {
            Self::Map(it) => attach(header, buffer, sys::RDS_CMSG_RDMA_MAP, it),
            Self::Dest(it) => attach(header, buffer, sys::RDS_CMSG_RDMA_DEST, it),
            Self::Rdma(it) => attach(header, buffer, sys::RDS_CMSG_RDMA_ARGS, it),
            Self::Atomic(kind, it) => attach(header, buffer, kind, it),
        }
    }
}

fn attach<T: Copy>(header: &mut msghdr, buffer: &mut ControlBuffer, kind: c_int, data: T) {
    let size = size_of::<T>() as c_uint;
    // SAFETY: These two only compute sizes.
    let (space, length) = unsafe { (libc::CMSG_SPACE(size), libc::CMSG_LEN(size)) };
    assert!(space as usize <= size_of_val(buffer));
    header.msg_control = buffer.as_mut_ptr().cast();
    header.msg_controllen = space as _;
    // SAFETY: `header` points to an aligned buffer with room for a `cmsghdr` and a `T`.
    unsafe {
        let first = libc::CMSG_FIRSTHDR(header);
        (*first).cmsg_len = length as _;
        (*first).cmsg_level = sys::SOL_RDS;
        (*first).cmsg_type = kind;
        libc::CMSG_DATA(first).cast::<T>().write_unaligned(data);
    }
}

/// A control message that was received.
pub enum Ancillary {
    /// The cookie of an MR of the sender's.
    Dest(sys::rds_rdma_cookie_t),
    /// The notification of an operation's end.
    Status(sys::rds_rdma_notify),
    /// A bit for each class of ports that has stopped being congested.
    Uncongested(u64),
    RxTrace(sys::rds_cmsg_rx_trace),
    Other,
}

impl Ancillary {
    fn decode(kind: c_int, data: &[u8]) -> Option<Self> {
        fn read<T: FromBytes>(data: &[u8]) -> Option<T> {
            T::read_from_bytes(data).ok()
        }
        match kind {
            sys::RDS_CMSG_RDMA_DEST => read(data).map(Self::Dest),
            sys::RDS_CMSG_RDMA_STATUS => read(data).map(Self::Status),
            sys::RDS_CMSG_CONG_UPDATE => read(data).map(Self::Uncongested),
            sys::RDS_CMSG_RXPATH_LATENCY => read(data).map(Self::RxTrace),
            _ => Some(Self::Other),
        }
    }

    /// # Safety
    ///
    /// `header` must be as a successful `recvmsg` left it, with an initialised control buffer.
    pub(crate) unsafe fn all_of(header: &msghdr) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        // SAFETY: By the caller's promise, the control buffer holds a chain of messages, each of
        // which is as long as its `cmsghdr` says.
        unsafe {
            let mut next = libc::CMSG_FIRSTHDR(header);
            while !next.is_null() {
                let size = (*next).cmsg_len - libc::CMSG_LEN(0) as usize;
                let data = slice::from_raw_parts(libc::CMSG_DATA(next), size);
                let decoded = Self::decode((*next).cmsg_type, data);
                all.push(decoded.context("a control message has the wrong size")?);
                next = libc::CMSG_NXTHDR(header, next);
            }
        }
        Ok(all)
    }

    pub(crate) fn is_notification(&self) -> bool {
        matches!(self, Self::Status(_) | Self::Uncongested(_))
    }
}

/// What one `recvmsg` gave. Notifications come without a message.
pub struct Received {
    pub message: Option<Vec<u8>>,
    pub controls: Vec<Ancillary>,
}

impl Received {
    /// That of the MR which the message offers.
    pub fn cookie(&self) -> Option<u64> {
        self.controls.iter().find_map(|it| match it {
            Ancillary::Dest(cookie) => Some(*cookie),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::IntoBytes;

    fn attached(control: &Control, buffer: &mut ControlBuffer) -> msghdr {
        // SAFETY: It has only integers and pointers, which may all be zero.
        let mut header = unsafe { std::mem::zeroed() };
        control.attach(&mut header, buffer);
        header
    }

    #[test]
    fn an_atomic_has_its_words_where_the_kernel_reads_them() {
        let local = rds_iovec { addr: 2, bytes: 8 };
        let control = Control::atomic(9, (1, 3), local, [4, 5, 6, 7], 8, 9);
        let mut buffer = ControlBuffer::default();
        assert_eq!(attached(&control, &mut buffer).msg_controllen, 88);
        assert_eq!(buffer[0], 88);
        assert_eq!(buffer[1].as_bytes(), [276, 9].as_bytes());
        assert_eq!(buffer[2..11], [1, 2, 3, 4, 5, 6, 7, 8, 9]);
    }

    #[test]
    fn a_cookie_is_read_back_and_a_short_notification_is_refused() {
        let mut buffer = ControlBuffer::default();
        let header = attached(&Control::Dest(77), &mut buffer);
        // SAFETY: It has the form that `recvmsg` gives.
        let all = unsafe { Ancillary::all_of(&header) }.unwrap();
        assert!(matches!(all[..], [Ancillary::Dest(77)]));
        assert!(Ancillary::decode(sys::RDS_CMSG_RDMA_STATUS, &[0; 8]).is_none());
    }
}
