// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A queue pair that does nothing but register and revoke.
//!
//! Since it belongs to no connection, memory can be registered before there is one, and stays
//! registered when one goes.

use super::{Binding, OfferedPages, Refused, Region};
use crate::{
    address::LocalGid,
    bindings,
    cq::{self, Next, Poller},
    dma::{self, MappedList},
    pd::ProtectionDomain,
    qp::{Blueprint, Created, QueuePair, Shape},
};
use core::ptr;
use kernel::{error::to_result, prelude::*, sync::Arc, time::msecs_to_jiffies, types::Opaque};

/// An adapter that is silent for this long has failed.
const PATIENCE_MS: u32 = 10_000;

/// Wakes the task that waits for a completion. The `kernel` crate's has no time limit.
#[pin_data]
struct Bell {
    #[pin]
    raw: Opaque<bindings::completion>,
}

// SAFETY: A completion belongs to no task.
unsafe impl Send for Bell {}
// SAFETY: It has its own lock.
unsafe impl Sync for Bell {}

struct Ringer(Arc<Bell>);

impl cq::Handler for Ringer {
    fn poll(&mut self) -> Next {
        // SAFETY: The completion is initialised.
        unsafe { bindings::complete(self.0.raw.get()) };
        // The waiting task polls, and asks for the next interrupt.
        Next::Never
    }
}

struct Channel {
    _poller: Poller,
    pair: Arc<QueuePair>,
    bell: Arc<Bell>,
}

impl Channel {
    /// Posts a chain whose last request alone is signalled, and waits for it.
    ///
    /// # Safety
    ///
    /// The chain must be valid and fit the queue. After an error the channel must be dropped before
    /// anything that the driver has taken. `EINVAL` comes only from posting.
    unsafe fn execute(&self, first: *const bindings::ib_send_wr) -> Result {
        let queue = self.pair.completions();
        let mut completion = bindings::ib_wc::default();
        // SAFETY: The QP, its completion queue and the bell are valid, and the caller vouches for
        // the chain.
        unsafe {
            to_result(bindings::rust_ib_post_send(
                self.pair.as_raw(),
                first,
                ptr::null_mut(),
            ))?;
            while bindings::rust_ib_poll_cq(queue.as_raw(), 1, &mut completion) != 1 {
                queue.arm();
                let patience = msecs_to_jiffies(PATIENCE_MS);
                if bindings::wait_for_completion_timeout(self.bell.raw.get(), patience) == 0 {
                    return Err(ETIMEDOUT);
                }
            }
        }
        match completion.status {
            bindings::IB_WC_SUCCESS => Ok(()),
            _ => Err(EIO),
        }
    }
}

/// Registers and revokes the regions of one domain, waiting for the adapter each time.
///
/// After an error of the adapter it is broken, and all that it can do is revoke by freeing.
pub struct Registrar {
    channel: Option<Channel>,
    /// Some mlx5 firmware has atomics, but cannot allow them by a work request.
    allows_atomics: bool,
}

impl Registrar {
    /// The most bindings that [`Self::revoke`] takes at once.
    pub const BATCH: usize = 32;

    /// A registrar on the port that has `gid`. It serves the adapter's other ports too.
    pub fn new(
        domain: &Arc<ProtectionDomain>,
        gid: &LocalGid,
        verb: impl for<'a> FnOnce(Blueprint<'a>) -> Result<Created<'a>>,
    ) -> Result<Self> {
        let shape = Shape {
            sends: Self::BATCH,
            receives: 1,
            send_entries: 1,
        };
        let (pair, _, _) = QueuePair::create(domain, shape, verb)?;
        pair.connect_on_host(&pair, gid)?;
        let bell = pin_init!(Bell {
            // SAFETY: The slot is pinned.
            raw <- Opaque::ffi_init(|raw| unsafe { bindings::rust_ib_init_completion(raw) }),
        });
        let bell = Arc::pin_init(bell, GFP_KERNEL)?;
        Ok(Self {
            channel: Some(Channel {
                _poller: Poller::start(pair.completions().clone(), Ringer(bell.clone()))?,
                pair,
                bell,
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

    fn serves(&self, region: &Region) -> bool {
        let channel = self.channel.as_ref();
        channel.is_some_and(|channel| Arc::ptr_eq(channel.pair.domain(), &region.domain))
    }

    /// Lets peers read and write exactly the offered bytes, under the region's current key. Their
    /// address 0 is the start of the first page. An error frees the region.
    pub fn bind<'a>(
        &mut self,
        region: Region,
        pages: OfferedPages<'a>,
    ) -> Result<Binding, Refused<'a>> {
        if !self.serves(&region) || pages.count > region.capacity {
            return Err(Refused(EINVAL, pages));
        }
        let device = region.domain.device();
        // SAFETY: The pages stay pinned until the core hears of an error, or else go to the
        // binding. Either way the region and then the mapping go first.
        let mapped =
            unsafe { MappedList::new(device, pages.entries, pages.count, dma::BOTH_WAYS, false) };
        let mut mapped = match mapped {
            Ok(mapped) => mapped,
            Err(error) => return Err(Refused(error, pages)),
        };
        mapped.sync(pages.range.clone(), true);
        if let Err(error) = self.register(&region, &mut mapped, &pages) {
            drop(region);
            return Err(Refused(error, pages));
        }
        Ok(Binding {
            region,
            mapped,
            range: pages.range.clone(),
            _pinned: pages.take(),
        })
    }

    fn register(
        &mut self,
        region: &Region,
        mapped: &mut MappedList,
        pages: &OfferedPages<'_>,
    ) -> Result {
        // SAFETY: The region is free and ours alone. The new address keeps its place in the page.
        unsafe {
            mapped.map_to(region.raw, pages.range.clone())?;
            (*region.raw).iova = pages.range.start as u64;
        }
        let plain = bindings::IB_ACCESS_LOCAL_WRITE
            | bindings::IB_ACCESS_REMOTE_READ
            | bindings::IB_ACCESS_REMOTE_WRITE;
        // Nothing tells the target of an atomic, so no sync would ever show it.
        if !self.allows_atomics || !mapped.is_coherent() {
            return self.post_registration(region, plain);
        }
        match self.post_registration(region, plain | bindings::IB_ACCESS_REMOTE_ATOMIC) {
            Err(error) if error == EINVAL => {
                self.post_registration(region, plain)?;
                self.allows_atomics = false;
                Ok(())
            }
            result => result,
        }
    }

    fn post_registration(&mut self, region: &Region, access: bindings::ib_access_flags) -> Result {
        let mut request = bindings::ib_reg_wr {
            mr: region.raw,
            key: region.key(),
            access: access as c_int,
            ..Default::default()
        };
        request.wr.opcode = bindings::IB_WR_REG_MR;
        request.wr.send_flags = bindings::IB_SEND_SIGNALED as c_int;
        // SAFETY: It is one signalled request, for a region of the QP's domain.
        unsafe { self.execute((&raw const request).cast()) }
    }

    /// Ends peers' access to up to [`Self::BATCH`] bindings, and unpins their pages. Each region
    /// that can be used again goes to `reuse`. The others are freed, which ends access as well.
    pub fn revoke(&mut self, bindings: &mut KVec<Binding>, mut reuse: impl FnMut(Region)) {
        let invalidated = self.invalidate(bindings).is_ok();
        while let Some(binding) = bindings.pop() {
            if invalidated {
                // The rest of it is dropped, in order.
                reuse(binding.region);
            }
        }
    }

    fn invalidate(&mut self, all: &[Binding]) -> Result {
        if all.len() > Self::BATCH || !all.iter().all(|binding| self.serves(&binding.region)) {
            return Err(EINVAL);
        }
        let mut requests = KVec::from_elem(bindings::ib_send_wr::default(), all.len(), GFP_KERNEL)?;
        let mut first = ptr::null_mut::<bindings::ib_send_wr>();
        for (request, binding) in requests.iter_mut().zip(all) {
            request.opcode = bindings::IB_WR_LOCAL_INV;
            request.ex.invalidate_rkey = binding.region.key();
            if first.is_null() {
                request.send_flags = bindings::IB_SEND_SIGNALED as c_int;
            }
            request.next = first;
            first = request;
        }
        if first.is_null() {
            return Ok(());
        }
        // SAFETY: The chain fits the queue, and only its last request is signalled.
        unsafe { self.execute(first) }
    }
}
