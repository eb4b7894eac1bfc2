// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Reading a request, and writing the messages of a dump.

use crate::bindings;
use core::slice;
use kernel::{error::to_result, prelude::*};

/// The attributes of a request, which have passed its command's policy.
///
/// # Invariants
///
/// Each pointer is null, or an attribute that is valid during `'a`.
pub struct Request<'a>(&'a [*mut bindings::nlattr]);

impl<'a> Request<'a> {
    /// # Safety
    ///
    /// `attributes` must meet the type's invariant.
    pub(super) unsafe fn new(attributes: &'a [*mut bindings::nlattr]) -> Self {
        // INVARIANT: The caller vouches for it.
        Self(attributes)
    }

    fn payload(&self, kind: u16) -> Option<&'a [u8]> {
        let raw = *self.0.get(usize::from(kind))?;
        // SAFETY: It is null or valid by the type invariant, and its length includes its header.
        let whole = unsafe { slice::from_raw_parts(raw.cast(), raw.as_ref()?.nla_len.into()) };
        whole.get(size_of::<bindings::nlattr>()..)
    }

    /// Whether it has a [`super::Type::Flag`].
    pub fn flag(&self, kind: u16) -> bool {
        self.payload(kind).is_some()
    }

    /// A [`super::Type::Uint`], if it has it.
    pub fn uint(&self, kind: u16) -> Option<u64> {
        match self.payload(kind)? {
            &[a, b, c, d] => Some(u32::from_ne_bytes([a, b, c, d]).into()),
            long => long.try_into().ok().map(u64::from_ne_bytes),
        }
    }
}

/// A message that is being written. Each method fails with `EMSGSIZE` if there is no room.
///
/// # Invariants
///
/// The buffer is valid and ours alone.
pub struct Attributes(*mut bindings::sk_buff);

impl Attributes {
    /// Adds an attribute with this payload.
    pub fn bytes(&mut self, kind: u16, payload: &[u8]) -> Result {
        let longest = usize::from(u16::MAX) - size_of::<bindings::nlattr>();
        if payload.len() > longest {
            return Err(EMSGSIZE);
        }
        let (length, start) = (payload.len() as c_int, payload.as_ptr().cast());
        // SAFETY: The buffer is ours by the type invariant, and the payload is copied.
        to_result(unsafe { bindings::nla_put(self.0, kind.into(), length, start) })
    }

    /// Adds a number, in four bytes if it fits.
    pub fn uint(&mut self, kind: u16, value: impl Into<u64>) -> Result {
        let value = value.into();
        match u32::try_from(value) {
            Ok(short) => self.bytes(kind, &short.to_ne_bytes()),
            Err(_) => self.bytes(kind, &value.to_ne_bytes()),
        }
    }

    /// Adds a string.
    pub fn string(&mut self, kind: u16, text: &CStr) -> Result {
        self.bytes(kind, text.to_bytes_with_nul())
    }

    /// Adds a flag, if `is_set`.
    pub fn flag(&mut self, kind: u16, is_set: bool) -> Result {
        match is_set {
            true => self.bytes(kind, &[]),
            false => Ok(()),
        }
    }

    /// Adds an attribute that holds those which `fill` adds.
    pub fn nest(&mut self, kind: u16, fill: impl FnOnce(&mut Self) -> Result) -> Result {
        let skb = self.0;
        // SAFETY: The buffer is ours by the type invariant.
        let start = unsafe { bindings::rust_ib_nla_nest_start(skb, kind.into()) };
        if start.is_null() {
            return Err(EMSGSIZE);
        }
        fill(self)?;
        // SAFETY: `start` is in the buffer, which has only grown since.
        unsafe { bindings::rust_ib_nla_nest_end(skb, start) };
        Ok(())
    }
}

/// One buffer of a dump.
///
/// # Invariants
///
/// `skb` is valid and ours alone, and `info` is that of the request.
pub struct Dump<'a> {
    skb: *mut bindings::sk_buff,
    info: &'a bindings::genl_info,
}

impl<'a> Dump<'a> {
    /// # Safety
    ///
    /// Both must be those of a call of `dumpit` that lasts for `'a`.
    pub(super) unsafe fn new(skb: *mut bindings::sk_buff, info: &'a bindings::genl_info) -> Self {
        // INVARIANT: The caller vouches for it.
        Self { skb, info }
    }

    /// Adds a message with the attributes that `fill` adds, or after an error nothing.
    pub fn message(&mut self, fill: impl FnOnce(&mut Attributes) -> Result) -> Result {
        let (info, flags) = (self.info, bindings::NLM_F_MULTI as c_int);
        // SAFETY: By the type invariant the buffer is ours, and the request's pointers are valid.
        let header = unsafe {
            let (port, command) = (info.snd_portid, (*info.genlhdr).cmd);
            bindings::genlmsg_put(self.skb, port, info.snd_seq, info.family, flags, command)
        };
        if header.is_null() {
            return Err(EMSGSIZE);
        }
        // INVARIANT: `self` is borrowed for as long.
        let filled = fill(&mut Attributes(self.skb));
        // SAFETY: `header` is that of the buffer's last message.
        unsafe {
            match filled {
                Ok(()) => bindings::rust_ib_genlmsg_end(self.skb, header),
                Err(_) => bindings::rust_ib_genlmsg_cancel(self.skb, header),
            }
        }
        filled
    }
}
