// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Registering a family, and its callbacks.

use super::message::{Dump, Request};
use crate::bindings;
use core::slice;
use kernel::{
    container_of,
    error::{from_result, to_result},
    prelude::*,
    task::might_sleep,
    types::Opaque,
};

/// The highest attribute that a request can have.
const MAX_ATTRIBUTE: usize = 31;

type Policy = [bindings::nla_policy; MAX_ATTRIBUTE + 1];

/// What an attribute of a request holds.
#[derive(Clone, Copy)]
pub enum Type {
    /// Nothing.
    Flag,
    /// A number in four bytes or in eight.
    Uint,
}

/// Who may give a command, and what it does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Anyone may, and it calls [`Handler::dump`].
    Dump,
    /// It needs `CAP_NET_ADMIN`, and calls [`Handler::execute`].
    Admin,
}

/// One command of a family.
pub struct Operation {
    /// Its number.
    pub command: u8,
    /// What it is.
    pub kind: Kind,
    /// The attributes that it takes. A request with any other is refused.
    pub policy: &'static [(u16, Type)],
}

/// What a [`Family`] calls. Calls run side by side.
pub trait Handler: Send + Sync + 'static {
    /// The family's name.
    const NAME: &'static CStr;
    /// Its version.
    const VERSION: u8;
    /// Its commands.
    const OPERATIONS: &'static [Operation];

    /// Adds messages to a dump. After `EMSGSIZE` it is called again with another buffer, and with
    /// the `cursor` that it has left, which starts as 0.
    ///
    /// Context: a task that may sleep.
    fn dump(&self, command: u8, cursor: &mut u64, to: &mut Dump<'_>) -> Result;

    /// Carries out a command that has no reply.
    ///
    /// Context: a task that may sleep, briefly, since no family can be registered meanwhile.
    fn execute(&self, command: u8, request: &Request<'_>) -> Result;
}

struct Inner<H> {
    raw: Opaque<bindings::genl_family>,
    operations: KVec<bindings::genl_ops>,
    _policies: KVec<Policy>,
    handler: H,
}

/// A family in the initial network namespace.
///
/// # Invariants
///
/// `raw` is registered, with `operations`, whose policies are `_policies`.
pub struct Family<H: Handler>(Pin<KBox<Inner<H>>>);

// SAFETY: Any task may unregister a family, and the handler is `Send`.
unsafe impl<H: Handler> Send for Family<H> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<H: Handler> Sync for Family<H> {}

fn policy_of(operation: &Operation) -> Result<Policy> {
    let mut policy = Policy::default();
    for &(attribute, kind) in operation.policy {
        policy.get_mut(usize::from(attribute)).ok_or(EINVAL)?.type_ = match kind {
            Type::Flag => bindings::NLA_FLAG,
            Type::Uint => bindings::NLA_UINT,
        } as u8;
    }
    Ok(policy)
}

impl<H: Handler> Family<H> {
    /// Registers it. A program that is in the midst of a dump holds the module.
    pub fn register(handler: H) -> Result<Self> {
        might_sleep();
        let (mut policies, mut operations) = (KVec::new(), KVec::new());
        for operation in H::OPERATIONS {
            policies.push(policy_of(operation)?, GFP_KERNEL)?;
        }
        for (operation, policy) in H::OPERATIONS.iter().zip(policies.iter()) {
            let mut raw = bindings::genl_ops {
                cmd: operation.command,
                policy: policy.as_ptr(),
                maxattr: MAX_ATTRIBUTE as c_uint,
                ..Default::default()
            };
            match operation.kind {
                Kind::Dump => raw.dumpit = Some(Self::dumpit),
                Kind::Admin => {
                    raw.doit = Some(Self::doit);
                    raw.flags = bindings::GENL_ADMIN_PERM as u8;
                }
            }
            operations.push(raw, GFP_KERNEL)?;
        }

        let mut raw = bindings::genl_family {
            version: H::VERSION.into(),
            n_ops: operations.len().try_into()?,
            module: crate::module::this(),
            ..Default::default()
        };
        raw.set_parallel_ops(1);
        let name = H::NAME.to_bytes_with_nul();
        let room = raw.name.get_mut(..name.len()).ok_or(EINVAL)?;
        room.copy_from_slice(name);
        let inner = Inner {
            raw: Opaque::new(raw),
            operations,
            _policies: policies,
            handler,
        };
        let inner = KBox::pin(inner, GFP_KERNEL)?;
        // SAFETY: The family and its tables stay in place until `drop` has unregistered it.
        to_result(unsafe {
            (*inner.raw.get()).ops = inner.operations.as_ptr();
            bindings::genl_register_family(inner.raw.get())
        })?;
        // INVARIANT: It was just registered.
        Ok(Self(inner))
    }

    /// # Safety
    ///
    /// `info` must be that of a callback of this type which is running.
    unsafe fn handler(info: &bindings::genl_info) -> &H {
        // SAFETY: The family is the `raw` of an `Inner`, whose drop waits for the callback.
        unsafe { &(*container_of!(Opaque::cast_from(info.family), Inner<H>, raw)).handler }
    }

    /// Context: that of [`Handler::execute`].
    ///
    /// # Safety
    ///
    /// Only generic netlink may call it, for a family that `register` made.
    unsafe extern "C" fn doit(_: *mut bindings::sk_buff, info: *mut bindings::genl_info) -> c_int {
        // SAFETY: The request is valid during the call, and has a place for each attribute up to
        // its operation's `maxattr`.
        let (handler, command, request) = unsafe {
            let info = &*info;
            let attributes = slice::from_raw_parts(info.attrs, MAX_ATTRIBUTE + 1);
            let command = (*info.genlhdr).cmd;
            (Self::handler(info), command, Request::new(attributes))
        };
        from_result(|| handler.execute(command, &request).map(|()| 0))
    }

    /// Context: that of [`Handler::dump`].
    ///
    /// # Safety
    ///
    /// Only generic netlink may call it, for a family that `register` made.
    unsafe extern "C" fn dumpit(
        skb: *mut bindings::sk_buff,
        callback: *mut bindings::netlink_callback,
    ) -> c_int {
        // SAFETY: Generic netlink keeps its request in `data`, and leaves us the context, which
        // starts as zeros and is aligned for a `long`. The socket's mutex is held.
        let (handler, command, cursor, mut dump) = unsafe {
            let info = &(*(*callback).data.cast::<bindings::genl_dumpit_info>()).info;
            let cursor = &mut *(&raw mut (*callback).__bindgen_anon_1).cast::<u64>();
            let command = (*info.genlhdr).cmd;
            (Self::handler(info), command, cursor, Dump::new(skb, info))
        };
        from_result(|| handler.dump(command, cursor, &mut dump).map(|()| 0))
    }
}

impl<H: Handler> Drop for Family<H> {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: It is registered by the type invariant. This waits for requests in progress.
        unsafe { bindings::genl_unregister_family(self.0.raw.get()) };
        // A dump that has begun goes on for as long as its program reads.
        crate::module::wait_until_unused();
    }
}
