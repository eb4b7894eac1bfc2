// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A queue pair that does nothing but register and invalidate.
//!
//! Since it belongs to no connection, memory can be registered before there is one, and stays
//! registered when one goes.

use super::{Access, MappedPages, Mr, RegisteredMr};
use crate::{
    cq::Waiter,
    dma::MappedList,
    gid::LocalGid,
    pd::ProtectionDomain,
    qp::{NewQp, QpCap, QpInitAttr, QueuePair},
};
use core::{mem::ManuallyDrop, ptr};
use kernel::{
    dma::DataDirection,
    error::to_result,
    prelude::*,
    sync::Arc,
    task::might_sleep,
    time::{Delta, Instant},
};
use os::{bindings, pages::PageRun};

/// An adapter that is silent for this long has failed.
const TIMEOUT: Delta = Delta::from_secs(10);

struct Channel {
    waiter: Waiter,
    qp: Arc<QueuePair>,
}

impl Channel {
    /// Posts a chain whose last request alone is signaled, and waits for it.
    ///
    /// # Safety
    ///
    /// The chain must be valid and fit the queue. After an error the channel must be dropped before
    /// anything that the driver has taken. `EINVAL` comes only from posting.
    unsafe fn execute(&self, first: *const bindings::ib_send_wr) -> Result {
        // SAFETY: The QP is valid, and the caller vouches for the chain.
        to_result(unsafe {
            bindings::rust_ib_post_send(self.qp.as_raw(), first, ptr::null_mut())
        })?;
        let completion = self.waiter.next(Instant::now(), TIMEOUT).ok_or(ETIMEDOUT)?;
        match completion.status {
            bindings::IB_WC_SUCCESS => Ok(()),
            _ => Err(EIO),
        }
    }
}

/// Registers and invalidates the MRs of one domain, waiting for the adapter each time.
///
/// After an error of the adapter it is broken, and all that it can do is invalidate by freeing.
pub struct Registrar {
    channel: Option<Channel>,
    /// Some mlx5 firmware has atomics, but cannot allow them by a work request.
    allows_atomics: bool,
}

impl Registrar {
    /// The most MRs that [`Self::invalidate`] takes at once.
    pub const BATCH: usize = 32;

    /// A registrar on the port that has `gid`. It serves the adapter's other ports too.
    pub fn new(
        domain: &Arc<ProtectionDomain>,
        gid: &LocalGid,
        verb: impl for<'a> FnOnce(QpInitAttr<'a>) -> Result<NewQp<'a>>,
    ) -> Result<Self> {
        might_sleep();
        let cap = QpCap {
            max_send_wr: Self::BATCH,
            max_recv_wr: 1,
            max_send_sge: 1,
        };
        let (qp, _, _) = QueuePair::create(domain, cap, verb)?;
        qp.connect_loopback(&qp, gid)?;
        Ok(Self {
            channel: Some(Channel {
                waiter: Waiter::new(qp.completions().clone())?,
                qp,
            }),
            allows_atomics: domain.device().serves_atomics(),
        })
    }

    /// Whether it must be replaced.
    pub fn is_broken(&self) -> bool {
        self.channel.is_none()
    }

    /// # Safety
    ///
    /// As for [`Channel::execute`], but this drops the channel itself.
    unsafe fn execute(&mut self, first: *const bindings::ib_send_wr) -> Result {
        let channel = self.channel.take().ok_or(EIO)?;
        // SAFETY: An error drops the channel here, unless the driver has turned down the only
        // request, and so has nothing pending.
        let (result, is_alone) = unsafe { (channel.execute(first), (*first).next.is_null()) };
        if result.is_ok() || (result == Err(EINVAL) && is_alone) {
            self.channel = Some(channel);
        }
        result
    }

    fn serves(&self, mr: &Mr) -> bool {
        let channel = self.channel.as_ref();
        channel.is_some_and(|channel| Arc::ptr_eq(channel.qp.domain(), &mr.domain))
    }

    /// Gives peers `access` to exactly the bytes of `pages`, under the MR's current key. Their
    /// address 0 is the start of the first page. An error frees the MR, and gives the pages back.
    pub fn register<P: PageRun>(
        &mut self,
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
        // SAFETY: Owning `pages` makes the array ours. The MR and then the mapping go before it.
        let mapped = unsafe {
            MappedList::new(
                mr.domain.device(),
                entries,
                count,
                DataDirection::Bidirectional,
                false,
            )
        };
        let mut mapped = match mapped {
            Ok(mapped) => mapped,
            Err(error) => return Err((error, pages)),
        };
        mapped.sync(range.clone(), true);
        // SAFETY: The MR is free and ours alone. The new address keeps its place in the page.
        let prepared = unsafe {
            mapped
                .map_to(mr.raw, range.clone())
                .map(|()| (*mr.raw).iova = range.start as u64)
        };
        let access = match prepared.and_then(|()| self.enable(&mr, &mapped, access)) {
            Ok(granted) => granted,
            Err(error) => {
                if mr.deregister().is_err() {
                    mapped.leak();
                }
                return Err((error, pages));
            }
        };
        // INVARIANT: The pages were mapped and given to the MR above.
        Ok(RegisteredMr {
            mr: ManuallyDrop::new(mr),
            memory: ManuallyDrop::new(MappedPages {
                mapped,
                pages: pages.keep(),
            }),
            range,
            access,
        })
    }

    /// Returns the access that was granted.
    fn enable(&mut self, mr: &Mr, mapped: &MappedList, access: Access) -> Result<Access> {
        if access != Access::All {
            return self.post_registration(mr, access);
        }
        // Nothing tells the target of an atomic, so no sync would ever show it.
        if !self.allows_atomics || !mapped.is_coherent() {
            return self.post_registration(mr, Access::ReadWrite);
        }
        match self.post_registration(mr, Access::All) {
            Err(error) if error == EINVAL => self
                .post_registration(mr, Access::ReadWrite)
                .inspect(|_| self.allows_atomics = false),
            result => result,
        }
    }

    fn post_registration(&mut self, mr: &Mr, access: Access) -> Result<Access> {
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
        request.wr.send_flags = bindings::IB_SEND_SIGNALED as c_int;
        // SAFETY: It is one signaled request, for an MR of the QP's domain.
        unsafe { self.execute((&raw const request).cast()) }.map(|()| access)
    }

    /// Ends peers' access to up to [`Self::BATCH`] MRs, and empties `batch`. Each MR that can be
    /// used again goes to `reuse` with its pages. The others are freed, which ends access as well.
    pub fn invalidate<P>(
        &mut self,
        batch: &mut KVec<RegisteredMr<P>>,
        mut reuse: impl FnMut(Mr, P),
    ) {
        might_sleep();
        let invalidated = self.post_invalidations(batch).is_ok();
        while let Some(registered) = batch.pop() {
            if invalidated {
                // SAFETY: The adapter has completed its invalidation.
                let (mr, MappedPages { mapped, pages }) = unsafe { registered.into_parts() };
                drop(mapped);
                reuse(mr, pages);
            }
        }
    }

    fn post_invalidations<P>(&mut self, all: &[RegisteredMr<P>]) -> Result {
        if all.len() > Self::BATCH || !all.iter().all(|each| self.serves(&each.mr)) {
            return Err(EINVAL);
        }
        let mut requests = KVec::from_elem(bindings::ib_send_wr::default(), all.len(), GFP_KERNEL)?;
        let mut first = ptr::null_mut::<bindings::ib_send_wr>();
        for (request, each) in requests.iter_mut().zip(all) {
            request.opcode = bindings::IB_WR_LOCAL_INV;
            request.ex.invalidate_rkey = each.mr.key();
            if first.is_null() {
                request.send_flags = bindings::IB_SEND_SIGNALED as c_int;
            }
            request.next = first;
            first = request;
        }
        if first.is_null() {
            return Ok(());
        }
        // SAFETY: The chain fits the queue, and only its last request is signaled.
        unsafe { self.execute(first) }
    }
}
