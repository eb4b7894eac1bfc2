// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Sharing this host's MR pool among the tasks, and telling why it refuses them.
//!
//! The kernel has no queue for registrations, so a task that has just freed an MR would always
//! get it again. Here a task that is left with none joins a queue, and while that has anyone in
//! it, only its first registers.

use anyhow::Result;
use rds_traffic::info;
use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard},
    thread::{self, Thread},
};

/// The counter of each limit on registrations, and what to tell the user of it.
const LIMITS: [(&str, &str); 3] = [
    (
        "ib_rdma_mr_8k_pool_depleted",
        "its pool is full; raise the module parameter rds_ib_mr_8k_pool_size",
    ),
    (
        "ib_rdma_mr_1m_pool_depleted",
        "its pool is full; raise the module parameter rds_ib_mr_1m_pool_size",
    ),
    (
        "ib_rdma_mr_adapter_full",
        "its adapter can spare no more (ib_rdma_mr_adapter_full); register less at once",
    ),
];

/// How often each of the limits has refused anyone on this host.
pub struct Refusals([u64; LIMITS.len()]);

impl Refusals {
    pub fn now() -> Result<Self> {
        let counters = info::counters()?;
        let value = |name| counters.iter().find(|it| it.0 == name).map_or(0, |it| it.1);
        Ok(Self(LIMITS.map(|(name, _)| value(name))))
    }

    /// Describes the limit that has refused most often since `earlier`, if any has.
    pub fn limit_since(&self, earlier: &Self) -> Option<&'static str> {
        let rise = |&at: &usize| self.0[at].saturating_sub(earlier.0[at]);
        let met = (0..LIMITS.len()).filter(|at| rise(at) != 0);
        met.max_by_key(rise).map(|at| LIMITS[at].1)
    }
}

#[derive(Default)]
struct State {
    queue: VecDeque<Thread>,
    /// The registrations of requests in flight.
    held: usize,
    has_refused: bool,
}

impl State {
    fn wake_first(&self) {
        self.queue.front().inspect(|it| it.unpark());
    }
}

#[derive(Default)]
pub struct Pool(Mutex<State>);

/// The current thread's place in the queue, until it is dropped.
pub struct Place<'a>(&'a Pool);

impl Pool {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics under this lock")
    }

    /// The thread is unparked when it has become the first, and then whenever an MR is freed.
    pub fn join_queue(&self) -> Place<'_> {
        self.state().queue.push_back(thread::current());
        Place(self)
    }

    /// Whether the current thread may try to register.
    pub fn is_my_turn(&self) -> bool {
        let state = self.state();
        (state.queue.front()).is_none_or(|it| it.id() == thread::current().id())
    }

    pub fn granted(&self) {
        self.state().held += 1;
    }

    pub fn refused(&self) {
        self.state().has_refused = true;
    }

    pub fn freed(&self) {
        let mut state = self.state();
        state.held -= 1;
        state.wake_first();
    }

    /// Whether a reply to any task will free an MR.
    pub fn is_in_use(&self) -> bool {
        self.state().held != 0
    }

    pub fn has_refused(&self) -> bool {
        self.state().has_refused
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.queue.retain(|it| it.id() != thread::current().id());
        state.wake_first();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nobody_overtakes_a_task_that_waits() {
        let pool = Pool::default();
        let is_anothers_turn =
            || thread::scope(|it| it.spawn(|| pool.is_my_turn()).join().unwrap());
        let place = pool.join_queue();
        assert!(pool.is_my_turn() && !is_anothers_turn());
        drop(place);
        assert!(is_anothers_turn());
    }

    #[test]
    fn only_a_counter_that_rises_names_its_limit() {
        let earlier = Refusals([900, 5, 0]);
        assert_eq!(earlier.limit_since(&earlier), None);
        let limit = Refusals([900, 6, 3]).limit_since(&earlier);
        assert!(limit.unwrap().contains("adapter"));
    }
}
