// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The sender's part in failover: sending notes, and noticing silence.

use super::Sender;
use crate::rds::connection::Connection;
use crate::rds::failover::Millis;
use crate::rds::note::Note;
use crate::rds::queue::RdmaQueue;
use core::mem::take;

/// For how long a signaled request must have got no answer for the path to count as silent.
const SILENCE: Millis = 700;

impl<Q: RdmaQueue> Sender<Q> {
    /// Sends all of [`Connection::note`], as room allows.
    pub fn advertise(&mut self, connection: &impl Connection) -> Result<(), Q::Error> {
        (self.talk.next_note, self.talk.is_due) = (Some(0), true);
        self.step(|this| this.write_notes(connection, None))?;
        self.flush()
    }

    pub(super) fn write_notes(
        &mut self,
        connection: &impl Connection,
        owed: Option<Note>,
    ) -> Result<(), Q::Error> {
        let mut has_written = false;
        if let Some(note) = owed {
            has_written = self.write_bare(connection, note.header())?;
            self.talk.owed.take_if(|_| has_written);
        }
        while let Some(index) = self.talk.next_note {
            match connection.note(index) {
                Some(note) if self.write_bare(connection, note.header())? => {
                    (self.talk.next_note, has_written) = (index.checked_add(1), true);
                }
                Some(_) => break,
                None => self.talk.next_note = None,
            }
        }
        self.talk.is_due = self.talk.next_note.is_some() || self.talk.owed.is_some();
        match has_written && self.queue.is_open() {
            true => self.close_bare(),
            false => Ok(()),
        }
    }

    /// Whether the path has gone silent. Call it at each poll of the connection's failover.
    pub fn is_silent(
        &mut self,
        connection: &impl Connection,
        now: Millis,
    ) -> Result<bool, Q::Error> {
        let since = self.talk.waiting_since.take();
        if take(&mut self.talk.has_life) && !self.receives.is_blocked {
            return Ok(false);
        }
        if self.liveness.has_refused() {
            return Ok(false);
        }
        // An end that is short of memory takes no frames, so it sends some to show that it lives.
        if self.receives.is_blocked || self.queue.completed() < self.queue.queued() {
            self.probe(connection)?;
        }
        let is_waiting = self.queue.completed() < self.last_ack.max(self.awaited)
            || self.queue.oldest().is_some()
            || (connection.is_stalled() && !self.queue.can_open());
        if !is_waiting || self.receives.is_blocked {
            return Ok(false);
        }
        let since = *self.talk.waiting_since.insert(since.unwrap_or(now));
        Ok(now.saturating_sub(since) >= SILENCE)
    }
}
