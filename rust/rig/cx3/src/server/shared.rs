// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The model as the server's threads share it.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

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

pub(super) struct Shared {
    guarded: Mutex<Guarded>,
    alarm_changed: Condvar,
    start: Instant,
}

impl Shared {
    pub fn new(model: Model) -> Self {
        Self {
            guarded: Mutex::new(Guarded {
                model,
                alarm: Time::MAX,
            }),
            alarm_changed: Condvar::new(),
            start: Instant::now(),
        }
    }

    /// Brings the model up to date, applies `change`, and runs all that follows from it at once.
    pub fn with<T>(&self, change: impl FnOnce(&mut Model) -> T) -> T {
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

    pub fn keep_time(&self) -> ! {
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

    pub fn accept_controllers(self: Arc<Self>, listener: &UnixListener) {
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
