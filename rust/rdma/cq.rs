// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Completion queues, polled in softirq context.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use crate::{device::Device, event::QueueEvent};
use core::{cell::UnsafeCell, ptr};
use kernel::{
    container_of,
    error::from_err_ptr,
    prelude::*,
    sync::{
        atomic::{atomic_load, Atomic, Relaxed},
        Arc, SetOnce,
    },
    task::might_sleep,
    time::{Delta, Instant, Monotonic},
    types::Opaque,
};
use os::{
    bindings,
    loan::Loan,
    ordered::Published,
    softirq::{Poll, Scheduler, Softirq},
};

/// When a [`CompletionHandler`] wants to run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// It emptied the queue.
    OnCompletion,
    /// It used up its budget, and lets other work have a turn.
    Soon,
    /// It emptied the queue, but has something to try again within a jiffy or two.
    OnCompletionOrTick,
    /// It has failed, or something else will ask for the next completion.
    Never,
}

/// Handles the completions of a queue.
pub trait CompletionHandler: Send + 'static {
    /// Does a bounded amount of work.
    ///
    /// Context: softirq, with no lock held, and on one CPU at a time.
    fn poll(&mut self) -> Next;
}

/// A completion queue.
///
/// # Invariants
///
/// `raw` is null only before `new` has returned, and otherwise a queue that only `drop` destroys.
/// `softirq` is initialised, and is disabled unless a [`Poller`] exists. While it is enabled, only
/// its polls touch `handler`.
#[pin_data(PinnedDrop)]
pub struct CompletionQueue {
    raw: Atomic<*mut bindings::ib_cq>,
    #[pin]
    softirq: Opaque<Softirq>,
    #[pin]
    tick: Opaque<bindings::timer_list>,
    handler: UnsafeCell<Option<KBox<dyn CompletionHandler>>>,
    /// Completed by `softirq` while there is no handler. The `kernel` crate's has no time limit.
    #[pin]
    completion: Opaque<bindings::completion>,
    has_poller: Published<bool>,
    on_event: SetOnce<KBox<dyn Fn(QueueEvent) + Send + Sync>>,
    _device: Loan<Device>,
}

// SAFETY: Any task may destroy a queue, and handlers are `Send`.
unsafe impl Send for CompletionQueue {}
// SAFETY: Drivers lock their queues, and the invariant gives `handler` one user at a time.
unsafe impl Sync for CompletionQueue {}

impl CompletionQueue {
    /// A queue of at least `length` entries. Queues take the device's interrupt vectors in turn.
    pub fn new(device: &Loan<Device>, length: usize) -> Result<Arc<Self>> {
        might_sleep();
        static CREATED: Atomic<u32> = Atomic::new(0);

        let this = Arc::pin_init(
            pin_init!(Self {
                raw: Atomic::new(ptr::null_mut()),
                // SAFETY: The slot is pinned, and each poller holds the queue.
                softirq <- Opaque::ffi_init(|slot| unsafe { Softirq::init::<Self>(slot) }),
                // SAFETY: The slot is pinned, and `drop` stops the timer.
                tick <- Opaque::ffi_init(|tick| unsafe {
                    bindings::rust_ib_timer_setup(tick, Some(Self::ticked));
                }),
                handler: UnsafeCell::new(None),
                // SAFETY: The slot is pinned.
                completion <- Opaque::ffi_init(|completion| unsafe {
                    bindings::rust_ib_init_completion(completion);
                }),
                has_poller: Published::new(false),
                on_event: SetOnce::new(),
                _device: device.clone(),
            }),
            GFP_KERNEL,
        )?;
        let count = CREATED.fetch_add(1, Relaxed);
        let attributes = bindings::ib_cq_init_attr {
            cqe: length.try_into()?,
            comp_vector: count.checked_rem(device.completion_vectors()).unwrap_or(0),
            ..Default::default()
        };
        let context = this.context();
        // SAFETY: The device is valid, and the context outlives the queue.
        let raw = from_err_ptr(unsafe {
            bindings::rust_ib_create_cq(
                device.as_raw(),
                Some(Self::interrupt),
                Some(Self::event),
                context,
                &attributes,
            )
        })?;
        // INVARIANT: The queue was just made, and polling has been disabled from the start.
        this.raw.store(raw, Relaxed);
        Ok(this)
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut bindings::ib_cq {
        self.raw.load(Relaxed)
    }

    /// Whether a QP uses it.
    pub(crate) fn has_qp(&self) -> bool {
        // SAFETY: The queue is valid by the type invariant, and the count is changed atomically.
        unsafe { atomic_load(&raw mut (*self.as_raw()).usecnt.counter, Relaxed) != 0 }
    }

    /// What [`Self::interrupt`] and [`Self::event`] expect.
    pub(crate) fn context(&self) -> *mut c_void {
        ptr::from_ref(self).cast_mut().cast()
    }

    /// Fails with `EBUSY` the second time.
    pub(crate) fn set_event_handler(
        &self,
        handler: KBox<dyn Fn(QueueEvent) + Send + Sync>,
    ) -> Result {
        self.on_event.populate(handler).then_some(()).ok_or(EBUSY)
    }

    /// Context: any, perhaps under the driver's locks.
    ///
    /// # Safety
    ///
    /// Only the driver may call it, for the queue whose context this is or for a QP that holds it.
    pub(crate) unsafe extern "C" fn event(event: *mut bindings::ib_event, context: *mut c_void) {
        // SAFETY: Destroying either waits for this call, and the event is valid during it.
        let (this, event) = unsafe { (&*context.cast::<Self>(), &*event) };
        if let (Some(handler), Some(event)) = (this.on_event.as_ref(), QueueEvent::of(event)) {
            handler(event);
        }
    }

    /// Takes one completion, if there is one and the driver does not fail. Any context.
    pub(crate) fn poll_one(&self) -> Option<bindings::ib_wc> {
        let mut wc = bindings::ib_wc::default();
        // SAFETY: The queue is valid by the type invariant, and there is room for one.
        (unsafe { bindings::rust_ib_poll_cq(self.as_raw(), 1, &mut wc) } == 1).then_some(wc)
    }

    #[inline]
    fn softirq(&self) -> &Softirq {
        // SAFETY: It is initialised by the type invariant.
        unsafe { &*self.softirq.get() }
    }

    #[inline]
    fn schedule(&self) {
        self.softirq().schedule();
    }

    /// # Safety
    ///
    /// `softirq` must be that of a queue that stays valid during `'a`.
    #[inline]
    unsafe fn of<'a>(softirq: *const Softirq) -> &'a Self {
        // SAFETY: The caller vouches for it.
        unsafe { &*container_of!(Opaque::cast_from(softirq), Self, softirq) }
    }

    /// Context: any, perhaps under the driver's lock of the queue.
    ///
    /// # Safety
    ///
    /// Only the driver may call it, with the context that `new` gave.
    unsafe extern "C" fn interrupt(_: *mut bindings::ib_cq, context: *mut c_void) {
        // SAFETY: Destroying the queue waits for this call, and comes before it is freed.
        unsafe { &*context.cast::<Self>() }.schedule();
    }

    /// Has the handler run at the next completion, or now if one was missed.
    #[inline]
    pub(crate) fn arm(&self) {
        let flags = bindings::IB_CQ_NEXT_COMP | bindings::IB_CQ_REPORT_MISSED_EVENTS;
        // SAFETY: The queue is valid by the type invariant.
        match unsafe { bindings::rust_ib_req_notify_cq(self.as_raw(), flags) } {
            0 => {}
            1.. => self.schedule(),
            _ => self.start_tick(),
        }
    }

    fn start_tick(&self) {
        // SAFETY: The timer is initialised.
        unsafe { bindings::rust_ib_timer_next_jiffy(self.tick.get()) }
    }

    /// Context: softirq.
    ///
    /// # Safety
    ///
    /// Only the timer code may call it, for the `tick` of a queue.
    unsafe extern "C" fn ticked(tick: *mut bindings::timer_list) {
        // SAFETY: Dropping the queue waits for this call.
        unsafe { &*container_of!(Opaque::cast_from(tick), Self, tick) }.schedule();
    }
}

impl Poll<Softirq> for CompletionQueue {
    /// It is absent if there is no handler.
    type Outcome = Option<Next>;

    #[inline]
    unsafe fn poll(softirq: *const Softirq) -> Option<Option<Next>> {
        // SAFETY: The poller keeps the queue alive until it has disabled the softirq.
        let this = unsafe { Self::of(softirq) };
        // SAFETY: By the type invariant, nothing else touches the handler now.
        let next = unsafe { &mut *this.handler.get() }
            .as_mut()
            .map(|it| it.poll());
        match next {
            Some(Next::Soon) => return None,
            // SAFETY: The timer is initialised.
            Some(Next::OnCompletion) => unsafe { bindings::rust_ib_timer_cancel(this.tick.get()) },
            _ => {}
        }
        Some(next)
    }

    /// An interrupt may be ignored until now, so this is where the queue is armed.
    #[inline]
    unsafe fn finish(softirq: *const Softirq, next: Option<Next>) {
        // SAFETY: As in `poll`.
        let this = unsafe { Self::of(softirq) };
        match next {
            // SAFETY: The completion is initialised.
            None => unsafe { bindings::complete(this.completion.get()) },
            Some(Next::OnCompletion) => this.arm(),
            Some(Next::OnCompletionOrTick) => {
                this.start_tick();
                this.arm();
            }
            Some(Next::Soon | Next::Never) => {}
        }
    }
}

#[pinned_drop]
impl PinnedDrop for CompletionQueue {
    fn drop(self: Pin<&mut Self>) {
        might_sleep();
        // SAFETY: The timer is initialised, and with no poller nothing starts it again.
        unsafe { bindings::timer_shutdown_sync(self.tick.get()) };
        if !self.as_raw().is_null() {
            // SAFETY: It is ours by the type invariant, and each of its QPs held a reference.
            unsafe { bindings::rust_ib_destroy_cq(self.as_raw()) }
        }
    }
}

/// Runs a [`CompletionHandler`]. Dropping it waits for the handler to return, and then drops that.
pub struct Poller(Arc<CompletionQueue>);

impl Poller {
    /// Starts with one call of `handler`. Fails with `EBUSY` if the queue has a poller.
    pub fn start(queue: Arc<CompletionQueue>, handler: impl CompletionHandler) -> Result<Self> {
        might_sleep();
        let this = Self::enable(queue, Some(KBox::new(handler, GFP_KERNEL)?))?;
        this.0.schedule();
        Ok(this)
    }

    fn enable(
        queue: Arc<CompletionQueue>,
        handler: Option<KBox<dyn CompletionHandler>>,
    ) -> Result<Self> {
        if queue.has_poller.swap(true) {
            return Err(EBUSY);
        }
        // SAFETY: With no other poller the softirq is disabled, so the handler is ours to set.
        unsafe {
            *queue.handler.get() = handler;
            queue.softirq().enable();
        }
        // INVARIANT: It is enabled for as long as the result exists.
        Ok(Self(queue))
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: It is enabled while `self` exists. Once it is not, the handler is ours to take.
        unsafe {
            self.0.softirq().disable();
            *self.0.handler.get() = None;
        }
        self.0.has_poller.set(false);
    }
}

/// Lets a task sleep for completions, in the place of a [`Poller`].
pub(crate) struct Waiter {
    poller: Poller,
    /// That of the queue's QP, for tracing.
    qp_num: u32,
}

impl Waiter {
    /// Fails with `EBUSY` if the queue has a poller.
    pub(crate) fn new(queue: Arc<CompletionQueue>, qp_num: u32) -> Result<Self> {
        Poller::enable(queue, None).map(|poller| Self { poller, qp_num })
    }

    /// The next completion, unless none comes before `limit` has passed since `start`.
    pub(crate) fn next(&self, start: Instant<Monotonic>, limit: Delta) -> Option<bindings::ib_wc> {
        might_sleep();
        let Poller(queue) = &self.poller;
        loop {
            if let Some(wc) = queue.poll_one() {
                let found = || (self.qp_num, core::slice::from_ref(&wc));
                // SAFETY: The queue is valid.
                unsafe { crate::trace::completions(queue.as_raw(), found) };
                return Some(wc);
            }
            let left = os::jiffies(limit - start.elapsed());
            if left == 0 {
                return None;
            }
            queue.arm();
            // SAFETY: The completion is initialised.
            unsafe { bindings::wait_for_completion_timeout(queue.completion.get(), left) };
        }
    }
}
