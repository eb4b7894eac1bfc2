// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Virtual time, and the one source of chance.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::fmt;
use std::ops::RangeInclusive;
use std::rc::Rc;

/// In microseconds.
pub type Time = u64;
pub const MILLISECOND: Time = 1000;
pub const SECOND: Time = 1000 * MILLISECOND;
/// At Debian's `CONFIG_HZ`.
pub const JIFFY: Time = 4 * MILLISECOND;

/// How often each notable thing happened, by name.
pub type Tally = BTreeMap<&'static str, u64>;

/// When it is due, how many were scheduled before it, and its place among the actions.
type Entry = Reverse<(Time, u64, usize)>;

#[derive(Default)]
struct Agenda {
    order: BinaryHeap<Entry>,
    actions: Vec<Option<Box<dyn FnOnce()>>>,
    free: Vec<usize>,
    scheduled: u64,
}

pub struct Clock {
    now: Cell<Time>,
    agenda: RefCell<Agenda>,
    chance: RefCell<fastrand::Rng>,
    /// The longest that a CPU keeps work waiting.
    pub longest_latency: Cell<Time>,
    is_tracing: bool,
    pub tally: RefCell<Tally>,
    /// The first guarantee that was broken.
    pub violation: RefCell<Option<String>>,
}

impl Clock {
    pub fn new(seed: u64, is_tracing: bool) -> Rc<Self> {
        let mut chance = fastrand::Rng::with_seed(seed);
        Rc::new(Self {
            now: Cell::new(0),
            agenda: RefCell::default(),
            longest_latency: Cell::new([50, MILLISECOND, 5 * JIFFY][chance.usize(..3)]),
            chance: RefCell::new(chance),
            is_tracing,
            tally: RefCell::default(),
            violation: RefCell::default(),
        })
    }

    pub fn now(&self) -> Time {
        self.now.get()
    }

    pub fn draw(&self, range: RangeInclusive<u64>) -> u64 {
        self.chance.borrow_mut().u64(range)
    }

    pub fn one_in(&self, odds: u64) -> bool {
        self.draw(1..=odds) == 1
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.draw(0..=choices.len() as u64 - 1) as usize]
    }

    /// How long work waits for a CPU.
    pub fn latency(&self) -> Time {
        let longest = if self.one_in(8) {
            self.longest_latency.get()
        } else {
            20
        };
        self.draw(1..=longest)
    }

    /// Calls `action` after `delay`, unless `target` is gone by then, as after a reboot.
    pub fn after<T: 'static>(
        &self,
        delay: Time,
        target: &Rc<T>,
        action: impl FnOnce(&Rc<T>) + 'static,
    ) {
        let target = Rc::downgrade(target);
        let agenda = &mut *self.agenda.borrow_mut();
        let place = agenda.free.pop().unwrap_or_else(|| {
            agenda.actions.push(None);
            agenda.actions.len() - 1
        });
        agenda.actions[place] = Some(Box::new(move || {
            if let Some(target) = target.upgrade() {
                action(&target);
            }
        }));
        agenda.scheduled += 1;
        let entry = (self.now() + delay, agenda.scheduled, place);
        agenda.order.push(Reverse(entry));
    }

    /// Runs all that is due up to `end`, or up to a violation.
    pub fn run_until(&self, end: Time) {
        while self.violation.borrow().is_none() {
            let Some(action) = self.take_due(end) else {
                return self.now.set(end);
            };
            action();
        }
    }

    fn take_due(&self, end: Time) -> Option<Box<dyn FnOnce()>> {
        let agenda = &mut *self.agenda.borrow_mut();
        let &Reverse((time, _, place)) = agenda.order.peek().filter(|it| it.0 .0 <= end)?;
        agenda.order.pop();
        agenda.free.push(place);
        self.now.set(time);
        agenda.actions[place].take()
    }

    /// Drops what has yet to run, which may hold the clock.
    pub fn stop(&self) {
        drop(self.agenda.take());
    }

    pub fn trace(&self, text: fmt::Arguments<'_>) {
        if self.is_tracing {
            println!(
                "{:4}.{:06} {text}",
                self.now() / SECOND,
                self.now() % SECOND
            );
        }
    }

    /// Counts something that the runs as a whole must reach.
    pub fn note(&self, what: &'static str) {
        *self.tally.borrow_mut().entry(what).or_default() += 1;
    }

    /// How often that has occurred.
    pub fn count(&self, what: &str) -> u64 {
        self.tally.borrow().get(what).copied().unwrap_or(0)
    }

    /// Ends the run as failed unless `holds`.
    pub fn require(&self, holds: bool, guarantee: fmt::Arguments<'_>) {
        if !holds {
            let mut violation = self.violation.borrow_mut();
            violation.get_or_insert_with(|| guarantee.to_string());
        }
    }
}

/// A `struct delayed_work`: queueing it while it is pending does nothing.
#[derive(Default)]
pub struct Work {
    is_pending: Cell<bool>,
    cancellations: Cell<u64>,
}

impl Work {
    /// Queues the work that `field` finds in `owner`.
    pub fn queue<T: 'static>(
        clock: &Clock,
        delay: Time,
        owner: &Rc<T>,
        field: fn(&T) -> &Self,
        run: fn(&Rc<T>),
    ) {
        if field(owner).is_pending.replace(true) {
            return;
        }
        let cancellations = field(owner).cancellations.get();
        clock.after(delay + clock.latency(), owner, move |owner| {
            if field(owner).cancellations.get() == cancellations {
                field(owner).is_pending.set(false);
                run(owner);
            }
        });
    }

    pub fn cancel(&self) {
        self.is_pending.set(false);
        self.cancellations.set(self.cancellations.get() + 1);
    }
}
