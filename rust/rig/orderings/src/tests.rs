// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Each scenario uses the code as the module does.

use crate::{
    instance::Instance,
    irq_poll::IrqPoll,
    loan::Loans,
    model::{check, share, Plain},
    news::News,
    ordered::{Pending, Published},
    poll::{Poll, Scheduler},
    unloading::Unloading,
};
use loom::thread::spawn;
use std::mem::MaybeUninit;

/// An adapter or a connection.
struct Lent(Loans, Plain);

impl Lent {
    fn new() -> &'static Self {
        share(Self(Loans::new(), Plain::default()))
    }

    fn lend(&'static self) -> crate::loan::Loan<Plain> {
        // SAFETY: It is never freed.
        unsafe { self.0.lend(&self.1) }
    }
}

#[test]
fn an_owner_frees_only_after_the_last_use_by_a_loan_or_its_clone() {
    check(|| {
        let device = Lent::new();
        let loan = device.lend();
        spawn(move || {
            let clone = loan.clone();
            spawn(move || clone.read());
            loan.read();
        });
        device.0.wait();
        device.1.write(1);
    });
}

#[test]
fn unloading_waits_for_a_loan_that_the_holder_of_another_makes_late() {
    check(|| {
        let (unloading, all) = (share(Unloading::new()), [Lent::new(), Lent::new()]);
        let held = all[1].lend();
        spawn(move || {
            let late = all[0].lend();
            unloading.note_loan();
            drop(held);
            late.read();
        });
        unloading.begin();
        unloading.wait_for_loans(|| all.iter().for_each(|it| it.0.wait()));
        all[0].1.write(1);
    });
}

#[test]
fn a_callback_finds_the_whole_of_an_instance_or_none() {
    check(|| {
        let (instance, value) = (share(Instance::<Plain>::new()), share(Plain::default()));
        spawn(move || {
            // SAFETY: It is never freed.
            let found = instance.get().map(|it| unsafe { it.as_ref() });
            assert!(found.is_none_or(|it| it.read() == 1));
        });
        value.write(1);
        assert!(instance.claim(value).is_ok());
    });
}

#[test]
fn a_sender_reuses_a_buffer_only_after_the_poller_has_finished_with_it() {
    check(|| {
        let (completed, buffers) = (share(Published::new(0u64)), share(<[Plain; 2]>::default()));
        spawn(move || {
            for (buffer, count) in buffers.iter().zip(1..) {
                buffer.read();
                completed.set(count);
            }
        });
        let free = buffers.iter().take(completed.get() as usize);
        free.for_each(|buffer| buffer.write(1));
    });
}

#[test]
fn a_flush_that_finds_nothing_pending_comes_after_every_invalidation() {
    check(|| {
        let (pending, mrs) = (share(Pending::new()), share(<[Plain; 2]>::default()));
        for mr in mrs {
            pending.begin();
            spawn(move || {
                mr.write(1);
                pending.end(1);
            });
        }
        if !pending.any() {
            assert!(mrs.iter().all(|mr| mr.read() == 1));
        }
    });
}

#[test]
fn a_survey_that_takes_an_event_sees_what_it_said() {
    check(|| {
        let news = share(News::new());
        spawn(move || news.note_failure());
        assert!(!news.take_change() || news.has_failed());
    });
    check(|| {
        let news = share(News::new());
        spawn(move || news.note_port_error(1));
        assert!(!news.take_change() || news.port_errors(1) == 1);
    });
}

/// A completion queue.
#[repr(C)]
struct Queue {
    softirq: MaybeUninit<IrqPoll>,
    handler: Plain,
    verbs_object: Plain,
}

impl Poll<IrqPoll> for Queue {
    type Outcome = ();

    /// The first poll uses up its budget.
    unsafe fn poll(softirq: *const IrqPoll) -> Option<()> {
        // SAFETY: It is the first field of a queue.
        let handler = unsafe { &(*softirq.cast::<Self>()).handler };
        handler.write(handler.read() + 1);
        (handler.read() > 1).then_some(())
    }

    unsafe fn finish(softirq: *const IrqPoll, (): ()) {
        // SAFETY: It is the first field of a queue.
        unsafe { &*softirq.cast::<Self>() }.verbs_object.read();
    }
}

#[test]
fn polls_never_overlap_and_a_queue_is_destroyed_only_after_the_last_has_finished() {
    check(|| {
        let queue = Box::leak(Box::new(Queue {
            softirq: MaybeUninit::uninit(),
            handler: Plain::default(),
            verbs_object: Plain::default(),
        }));
        // SAFETY: The queue is never freed, and only this thread enables and disables it.
        unsafe {
            IrqPoll::init::<Queue>(queue.softirq.as_mut_ptr());
            let softirq = queue.softirq.assume_init_ref();
            softirq.enable();
            softirq.schedule();
            softirq.schedule();
            softirq.disable();
        }
        queue.handler.write(0);
        queue.verbs_object.write(0);
    });
}
