// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Connects the model to the world: a socket for each guest, the control socket, and a clock.

mod vfio;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{mpsc, Arc};
use std::thread;
use std::time::Instant;

use anyhow::{anyhow, Context, Result};
use parking_lot::{Condvar, Mutex};

use crate::agenda::Time;
use crate::control;
use crate::model::Model;

const MAX_LINE_BYTES: u64 = 4096;

struct Guarded {
    model: Model,
    /// When the timer thread wakes by itself.
    alarm: Time,
}

struct Shared {
    guarded: Mutex<Guarded>,
    alarm_changed: Condvar,
    start: Instant,
}

impl Shared {
    /// Brings the model up to date, applies `change`, and runs all that follows from it at once.
    fn with<T>(&self, change: impl FnOnce(&mut Model) -> T) -> T {
        let Guarded { model, alarm } = &mut *self.guarded.lock();
        let now = self.start.elapsed();
        model.advance(now);
        let result = change(model);
        model.advance(now);
        if let Some(due) = model.next_due().filter(|due| due < alarm) {
            *alarm = due;
            self.alarm_changed.notify_one();
        }
        result
    }

    fn keep_time(&self) -> ! {
        let mut guarded = self.guarded.lock();
        loop {
            guarded.model.advance(self.start.elapsed());
            let due = guarded.model.next_due();
            guarded.alarm = due.unwrap_or(Time::MAX);
            match due {
                Some(due) => {
                    _ = self
                        .alarm_changed
                        .wait_until(&mut guarded, self.start + due)
                }
                None => self.alarm_changed.wait(&mut guarded),
            }
        }
    }

    fn converse(&self, mut client: &UnixStream) -> std::io::Result<()> {
        let mut reader = BufReader::new(client);
        loop {
            let mut line = Vec::new();
            let length = reader
                .by_ref()
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut line)?;
            let answer = if length == 0 {
                return Ok(());
            } else if length as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n") {
                reader.skip_until(b'\n')?;
                format!("{} the line is too long", control::ERROR)
            } else {
                self.with(|model| model.control(String::from_utf8_lossy(&line).trim()))
            };
            client.write_all(format!("{answer}\n").as_bytes())?;
        }
    }

    fn accept_controllers(self: Arc<Self>, listener: &UnixListener) {
        for client in listener.incoming().map_while(|client| {
            client
                .inspect_err(|error| log::error!("control socket: {error}"))
                .ok()
        }) {
            let shared = Arc::clone(&self);
            thread::spawn(move || {
                shared
                    .converse(&client)
                    .inspect_err(|error| log::info!("control client: {error}"))
            });
        }
    }
}

/// Serves adapter `n` on `sockets[n]`, until each has had a guest come and go.
///
/// The control socket is created last, so a caller may wait for it alone.
pub fn serve(model: Model, sockets: &[PathBuf], control: &Path) -> Result<()> {
    let listening = |path: &Path| format!("cannot listen on {}", path.display());
    let servers = sockets
        .iter()
        .zip(&model.adapters)
        .map(|(path, adapter)| vfio::listen(path, adapter).with_context(|| listening(path)));
    let servers = servers.collect::<Result<Vec<_>>>()?;
    let listener = UnixListener::bind(control).with_context(|| listening(control))?;

    let shared = Arc::new(Shared {
        guarded: Mutex::new(Guarded {
            model,
            alarm: Time::MAX,
        }),
        alarm_changed: Condvar::new(),
        start: Instant::now(),
    });
    let (timer, controlled) = (Arc::clone(&shared), Arc::clone(&shared));
    thread::spawn(move || timer.keep_time());
    thread::spawn(move || controlled.accept_controllers(&listener));
    let (report, outcomes) = mpsc::channel();
    for (index, server) in servers.into_iter().enumerate() {
        let (shared, report) = (Arc::clone(&shared), report.clone());
        thread::spawn(move || report.send(vfio::run(server, &shared, index)));
    }
    drop(report);
    let outcome = outcomes.into_iter().collect::<Result<(), _>>();
    std::fs::remove_file(control)
        .with_context(|| format!("cannot remove {}", control.display()))?;
    outcome.map_err(|error| anyhow!("vfio-user: {error}"))
}
