// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A queue pair that does nothing but register and invalidate.
//!
//! Since it belongs to no connection, memory can be registered before there is one, and stays
//! registered when one goes.

use super::{channel::Channel, mapping::Mapping, Access, MappedPages, Mr, RegisteredMr};
use crate::{
    dma::MappedList,
    gid::LocalGid,
    pd::ProtectionDomain,
    qp::{NewQp, QpCap, QpInitAttr, QueuePair},
};
use core::{mem::ManuallyDrop, ptr};
use kernel::{
    dma::DataDirection,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    task::might_sleep,
};
use os::{bindings, pages::PageRun};

/// The most MRs in a [`Batch`].
const BATCH: usize = 32;
/// Room for a full batch and as many registrations. Further tasks wait for room.
const QUEUE_LENGTH: usize = 2 * BATCH;

/// Registrations that are to end together, each with a `T` of its owner's.
///
/// # Invariants
///
/// The adapter has invalidated the first `invalidated` of `mrs`.
pub struct Batch<P, T = ()> {
    mrs: KVec<(RegisteredMr<P>, T)>,
    invalidated: usize,
    /// Kept here so that invalidating needs no allocation.
    requests: KVec<bindings::ib_send_wr>,
}

// SAFETY: The pointers in `requests` are followed only during the call that sets them.
unsafe impl<P: Send, T: Send> Send for Batch<P, T> {}

impl<P, T> Batch<P, T> {
    /// An empty one.
    pub fn new() -> Result<Self> {
        // INVARIANT: There are none.
        Ok(Self {
            mrs: KVec::with_capacity(BATCH, GFP_KERNEL)?,
            invalidated: 0,
            requests: KVec::from_elem(bindings::ib_send_wr::default(), BATCH, GFP_KERNEL)?,
        })
    }

    /// Whether it has no registration. Any context.
    pub fn is_empty(&self) -> bool {
        self.mrs.is_empty()
    }

    /// Adds what `take` gives, if there is room. Otherwise it returns false, without calling that.
    /// Any context.
    pub fn push_with(&mut self, take: impl FnOnce() -> Option<(RegisteredMr<P>, T)>) -> bool {
        let has_room = self.mrs.len() < BATCH;
        if let Some(entry) = has_room.then(take).flatten() {
            // The capacity is at least `BATCH`.
            let _ = self.mrs.push_within_capacity(entry);
        }
        has_room
    }

    /// Takes one out, which no peer can reach any more. If a [`Registrar`] has invalidated it, its
    /// MR and its pages can be used again. Otherwise both are freed, which ends access as well.
    pub fn pop(&mut self) -> Option<(Option<(Mr, P)>, T)> {
        might_sleep();
        let (registered, tag) = self.mrs.pop()?;
        if self.mrs.len() >= self.invalidated {
            return Some((None, tag));
        }
        // INVARIANT: These are fewer than before.
        self.invalidated = self.mrs.len();
        // SAFETY: By the type invariant the adapter has invalidated it.
        let (mr, MappedPages { mapping, pages }) = unsafe { registered.into_parts() };
        drop(mapping);
        Some((Some((mr, pages)), tag))
    }

    /// Those that are still valid.
    fn valid(&self) -> impl Iterator<Item = &Mr> {
        let valid = self.mrs.iter().skip(self.invalidated);
        valid.map(|(registered, _)| registered.mr())
    }

    /// Puts an invalidation of each valid MR ahead of `last`, which may be null. Returns the two
    /// ends of the chain, and how many it has added.
    fn chain(&mut self, mut last: Request) -> (Request, Request, usize) {
        let (mut first, valid) = (last, self.mrs.iter().skip(self.invalidated));
        for ((registered, _), request) in valid.zip(self.requests.iter_mut()) {
            request.opcode = bindings::IB_WR_LOCAL_INV;
            request.send_flags = 0;
            request.ex.invalidate_rkey = registered.mr().key();
            request.next = first;
            first = request;
            if last.is_null() {
                last = first;
            }
        }
        (first, last, self.mrs.len() - self.invalidated)
    }
}

type Request = *mut bindings::ib_send_wr;

/// Registers and invalidates the MRs of one domain. Each call waits for the adapter, and any number
/// of tasks can have one under way.
///
/// After an error of the adapter it is broken, and every call fails.
pub struct Registrar {
    channel: Pin<KBox<Channel>>,
    domain: Arc<ProtectionDomain>,
    /// Some mlx5 firmware has atomics, but cannot allow them by a work request.
    allows_atomics: Atomic<bool>,
    has_allowed_atomics: Atomic<bool>,
}

impl Registrar {
    /// A registrar on the port that has `gid`. It serves the adapter's other ports too.
    pub fn new(
        domain: &Arc<ProtectionDomain>,
        gid: &LocalGid,
        verb: impl for<'a> FnOnce(QpInitAttr<'a>) -> Result<NewQp<'a>>,
    ) -> Result<Self> {
        might_sleep();
        let cap = QpCap {
            max_send_wr: QUEUE_LENGTH,
            max_recv_wr: 1,
            max_send_sge: 1,
        };
        let (qp, _, _) = QueuePair::create(domain, cap, verb)?;
        qp.connect_loopback(&qp, gid)?;
        Ok(Self {
            // SAFETY: The QP is new, and its halves have been dropped.
            channel: unsafe { Channel::new(qp) }?,
            domain: domain.clone(),
            allows_atomics: Atomic::new(domain.device().serves_atomics()),
            has_allowed_atomics: Atomic::new(false),
        })
    }

    /// Whether it must be replaced. Any context.
    pub fn is_broken(&self) -> bool {
        self.channel.is_broken()
    }

    fn serves(&self, mr: &Mr) -> bool {
        Arc::ptr_eq(&self.domain, &mr.domain)
    }

    /// Gives peers `access` to exactly the bytes of `pages`, under the MR's current key. Their
    /// address 0 is the start of the first page. An error frees the MR, and gives the pages back.
    pub fn register<P: PageRun>(
        &self,
        mr: Mr,
        pages: P,
        access: Access,
    ) -> Result<RegisteredMr<P::Kept>, (Error, P)> {
        self.register_after::<P, ()>(None, mr, pages, access)
    }

    /// Like [`Self::register`], but tries to invalidate `batch` with the same doorbell and the same
    /// completion. [`Self::invalidate`] then has nothing left to wait for.
    pub fn register_after<P: PageRun, T>(
        &self,
        batch: Option<&mut Batch<P::Kept, T>>,
        mr: Mr,
        pages: P,
        access: Access,
    ) -> Result<RegisteredMr<P::Kept>, (Error, P)> {
        might_sleep();
        let ((entries, count), range) = (pages.whole_pages(), pages.range());
        let is_allowed = access == Access::Read || pages.is_writable();
        if !self.serves(&mr) || count > mr.capacity || !is_allowed {
            return Err((EINVAL, pages));
        }
        let map = || {
            let (device, direction) = (mr.domain.device(), DataDirection::Bidirectional);
            // SAFETY: Owning `pages` makes the array ours. The MR's access and then the mapping go
            // before it.
            let mut list = unsafe { MappedList::new(device, entries, count, direction, false) }?;
            // SAFETY: The MR is free and ours alone. The new address keeps its place in the page.
            unsafe {
                list.map_to(mr.raw, range.clone())?;
                (*mr.raw).iova = range.start as u64;
            }
            Mapping::new(list, range)
        };
        let mapping = match map() {
            Ok(mapping) => mapping,
            Err(error) => return Err((error, pages)),
        };
        let access = match self.enable(batch, &mr, &mapping, access) {
            Ok(granted) => granted,
            Err(error) => {
                if mr.deregister().is_err() {
                    mapping.leak();
                }
                return Err((error, pages));
            }
        };
        // INVARIANT: The pages were mapped and given to the MR above.
        Ok(RegisteredMr {
            mr: ManuallyDrop::new(mr),
            memory: ManuallyDrop::new(MappedPages {
                mapping,
                pages: pages.keep(),
            }),
            access,
        })
    }

    /// Returns the access that was granted.
    fn enable<P, T>(
        &self,
        batch: Option<&mut Batch<P, T>>,
        mr: &Mr,
        mapping: &Mapping,
        access: Access,
    ) -> Result<Access> {
        if access != Access::All {
            return self.post_registration(batch, mr, access);
        }
        // Nothing tells the target of an atomic, so no sync would ever show it.
        if !self.allows_atomics.load(Relaxed) || !mapping.is_coherent() {
            return self.post_registration(batch, mr, Access::ReadWrite);
        }
        if self.has_allowed_atomics.load(Relaxed) {
            return self.post_registration(batch, mr, Access::All);
        }
        // It goes alone, since a refusal within a chain would break the channel.
        match self.post_registration::<P, T>(None, mr, Access::All) {
            Err(error) if error == EINVAL && !self.is_broken() => self
                .post_registration::<P, T>(None, mr, Access::ReadWrite)
                .inspect(|_| self.allows_atomics.store(false, Relaxed)),
            result => result.inspect(|_| self.has_allowed_atomics.store(true, Relaxed)),
        }
    }

    fn post_registration<P, T>(
        &self,
        batch: Option<&mut Batch<P, T>>,
        mr: &Mr,
        access: Access,
    ) -> Result<Access> {
        let (read, write) = (
            bindings::IB_ACCESS_REMOTE_READ,
            bindings::IB_ACCESS_LOCAL_WRITE | bindings::IB_ACCESS_REMOTE_WRITE,
        );
        let flags = match access {
            Access::Read => read,
            Access::ReadWrite => read | write,
            Access::All => read | write | bindings::IB_ACCESS_REMOTE_ATOMIC,
        };
        let mut request = bindings::ib_reg_wr {
            mr: mr.raw,
            key: mr.key(),
            access: flags as c_int,
            ..Default::default()
        };
        request.wr.opcode = bindings::IB_WR_REG_MR;
        let request: Request = (&raw mut request).cast();
        // SAFETY: It is one unsignaled request, for an MR of the QP's domain.
        unsafe {
            match batch {
                Some(batch) => self.execute(batch, request),
                None => self.channel.execute(request, request, 1),
            }
        }
        .map(|()| access)
    }

    /// Ends peers' access to the MRs of `batch`, so that [`Batch::pop`] need not free them.
    pub fn invalidate<P, T>(&self, batch: &mut Batch<P, T>) -> Result {
        might_sleep();
        // SAFETY: There is no further request.
        unsafe { self.execute(batch, ptr::null_mut()) }
    }

    /// Invalidates `batch`, and then executes `next`.
    ///
    /// # Safety
    ///
    /// `next` must be null, or one valid request for the QP that is not signaled.
    unsafe fn execute<P, T>(&self, batch: &mut Batch<P, T>, next: Request) -> Result {
        if !batch.valid().all(|mr| self.serves(mr)) {
            return Err(EINVAL);
        }
        let (first, last, added) = batch.chain(next);
        if !first.is_null() {
            let count = added + usize::from(!next.is_null());
            // SAFETY: The MRs are of the QP's domain, and the queue is longer than a batch.
            unsafe { self.channel.execute(first, last, count) }?;
        }
        // INVARIANT: The adapter has completed the whole chain.
        batch.invalidated = batch.mrs.len();
        Ok(())
    }
}
