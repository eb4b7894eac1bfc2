// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The end that asks: it starts the tasks, watches them, and stops them.

use super::{
    pool::{Pool, Refusals},
    report,
    task::{Goal, Shared, Task, LINGER, POLL},
    work::{Work, PORT, SERVICE},
    Arguments,
};
use crate::ping;
use anyhow::{Context, Result};
use indicatif::ProgressBar;
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag, low_level,
};
use std::{
    sync::{
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Receiver, RecvTimeoutError},
        Arc, OnceLock,
    },
    thread,
    time::{Duration, Instant},
};

struct Client<'a> {
    arguments: &'a Arguments,
    shared: Shared,
    /// The signal that has asked it to end, or 0.
    signal: Arc<AtomicUsize>,
}

impl Client<'_> {
    fn name_task<T>(&self, index: u64, result: Result<T>) -> Result<T> {
        match self.arguments.tasks {
            1 => result,
            all => result.with_context(|| format!("task {} of {all}", index + 1)),
        }
    }

    fn goal(&self, index: u64, start: Instant) -> Goal {
        let Arguments { tasks, seconds, .. } = *self.arguments;
        match self.arguments.count {
            Some(count) => Goal::Count(count / tasks + u64::from(index < count % tasks)),
            None => Goal::Until(start + seconds),
        }
    }

    /// Shows the progress until every task has ended, and returns the first error. Later ones are
    /// its effects.
    fn watch(&self, results: Receiver<Result<()>>, start: Instant) -> Result<()> {
        // It draws only on a terminal.
        let progress = ProgressBar::new_spinner();
        let mut outcome = Ok(());
        loop {
            match results.recv_timeout(POLL) {
                Ok(result) => outcome = outcome.and(result),
                Err(RecvTimeoutError::Timeout) => {
                    let done = self.shared.round_trips.load(Relaxed);
                    let seconds = start.elapsed().as_secs_f64();
                    let rate = done as f64 / seconds;
                    progress.set_message(format!(
                        "{seconds:.0} s: {done} round trips, {rate:.0} a second"
                    ));
                }
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if outcome.is_err() || self.signal.load(Relaxed) != 0 {
                self.shared.stopped.get_or_init(Instant::now);
            }
        }
        progress.finish_and_clear();
        outcome
    }

    /// Runs each task in a thread, and returns how long they took.
    fn measure(&self, tasks: &mut [Task]) -> Result<Duration> {
        let start = Instant::now();
        thread::scope(|scope| {
            let (sender, results) = mpsc::channel();
            for (index, task) in (0..).zip(tasks) {
                let own = sender.clone();
                let run = move || {
                    let _ = own.send(self.name_task(index, task.run(self.goal(index, start))));
                    // At once, or the server might time it out while other tasks go on.
                    task.end_session();
                };
                if let Err(error) = thread::Builder::new().spawn_scoped(scope, run) {
                    let _ = sender.send(Err(error).context("starting a task"));
                }
            }
            drop(sender);
            self.watch(results, start)?;
            Ok(start.elapsed())
        })
    }

    /// A client that just died would keep its places at the server until they time out.
    fn catch_signals(&self) -> Result<()> {
        for signal in [SIGINT, SIGTERM] {
            flag::register_usize(signal, self.signal.clone(), signal as usize)?;
        }
        Ok(())
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (rdma, rdma_size) = (arguments.rdma).map_or((0, 0), |it| (it as u64, arguments.rdma_size));
    let parameters = [arguments.size, arguments.depth, rdma, rdma_size];
    let (session, tos) = (&arguments.session, arguments.tos);
    let client = Client {
        arguments,
        shared: Shared {
            work: Work::from_parameters(&parameters)?,
            tos,
            timeout: session.timeout(),
            pool: Pool::default(),
            round_trips: AtomicU64::new(0),
            stopped: OnceLock::new(),
        },
        signal: Arc::default(),
    };
    let (shared, (local, server)) = (&client.shared, session.ends(PORT)?);

    let first = session.call(SERVICE, (local, server), tos, &parameters)?;
    let mut tasks = vec![Task::new(first, shared)?];
    let mut prepare = || {
        for index in 1..arguments.tasks {
            let called = session.call(SERVICE, (local, server), tos, &parameters);
            tasks.push(Task::new(client.name_task(index, called)?, shared)?);
            tasks.iter_mut().try_for_each(Task::keep_alive)?;
        }
        client.catch_signals()?;
        Refusals::now()
    };
    let outcome = prepare()
        .inspect_err(|_| tasks.iter().for_each(Task::end_session))
        .and_then(|refusals| Ok((refusals, client.measure(&mut tasks)?)));

    // Closing the sockets would cancel the ends of the sessions, if they have yet to arrive.
    let has_finished = outcome.is_ok() && shared.stopped.get().is_none();
    let patience = if has_finished { shared.timeout } else { LINGER };
    let _ = ping::once(local, server, tos, patience);
    match client.signal.load(Relaxed) {
        0 => {}
        signal => low_level::emulate_default_handler(signal as i32)?,
    }

    let (refusals, elapsed) = outcome?;
    if shared.pool.has_refused() {
        let limit = Refusals::now()?.limit_since(&refusals);
        let cause = limit.unwrap_or("the connection was down");
        eprintln!("this host gave no registration at times, which lowered the depth: {cause}");
    }
    report::print(&tasks, &shared.work, elapsed, arguments.json)
}
