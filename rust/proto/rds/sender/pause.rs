// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Pausing operations ahead of a reset, since `rds.ko` resends no message that has one.

use super::talk::Owed;
use super::{AfterTick, Sender};
use crate::rds::connection::Connection;
use crate::rds::note::Note;
use crate::rds::queue::RdmaQueue;
use crate::rds::reset::{Cause, REQUEST_SECONDS};

/// The ticks after which a pause is given up. The peer's must outlast ours.
const OUR_PAUSE: u8 = 2;
const THEIR_PAUSE: u8 = 4;

impl<Q: RdmaQueue> Sender<Q> {
    /// Starts no more operations, and asks the same of the peer. Once those of both have been
    /// acknowledged, a round of completions resets the connection, which then fails none.
    pub fn pause(&mut self, connection: &impl Connection) -> Result<(), Q::Error> {
        self.ask(connection).map(drop)
    }

    fn ask(&mut self, connection: &impl Connection) -> Result<Option<Cause>, Q::Error> {
        let (talk, ends) = (&mut self.talk, connection.ends());
        (talk.pause_ticks, talk.has_asked) = (OUR_PAUSE, true);
        (talk.yields, talk.is_peer_busy) = (ends.local > ends.remote, false);
        // A peer that takes no notes cannot be waited for.
        talk.owe(Owed::Request(!talk.is_agreed));
        self.converse(connection)
    }

    /// Pauses for [`Cause::Requested`]. The request lapses if either end is known to have an
    /// operation under way after [`REQUEST_SECONDS`].
    pub fn request_reset(&mut self, connection: &impl Connection) -> Result<AfterTick, Q::Error> {
        // A request that is repeated must not keep operations waiting for longer.
        if !self.is_reset_requested() {
            self.talk.request_ticks = REQUEST_SECONDS;
        }
        self.pursue_request(connection)
    }

    /// Whether the peer's operations pause too.
    pub fn pauses_peer(&self) -> bool {
        self.talk.is_agreed
    }

    /// Whether such a request waits.
    pub fn is_reset_requested(&self) -> bool {
        self.talk.request_ticks != 0
    }

    fn pursue_request(&mut self, connection: &impl Connection) -> Result<AfterTick, Q::Error> {
        if self.talk.has_asked {
            self.talk.pause_ticks = OUR_PAUSE;
        }
        // If the pause is the peer's, so is the reset.
        Ok(if self.talk.is_paused() {
            AfterTick::Wait
        } else if self.ask(connection)?.is_some() {
            AfterTick::Requested
        } else if self.is_ack_coming() {
            AfterTick::Wait
        } else {
            AfterTick::Ping
        })
    }

    pub(super) fn tick_request(
        &mut self,
        connection: &impl Connection,
    ) -> Result<AfterTick, Q::Error> {
        let Some(left) = self.talk.request_ticks.checked_sub(1) else {
            return Ok(AfterTick::Wait);
        };
        if left == 0 && self.is_quiet() && !self.talk.is_peer_busy {
            // The peer does not answer, which may be just why the reset is wanted.
            return Ok(AfterTick::Requested);
        }
        self.talk.request_ticks = left;
        if left != 0 {
            return self.pursue_request(connection);
        }
        if self.talk.has_asked {
            // It ends with this tick, or it would pass for a failback's.
            self.talk.pause_ticks = 1;
        }
        Ok(AfterTick::Wait)
    }

    fn is_quiet(&self) -> bool {
        self.progress.released >= self.talk.last_operation
    }

    /// Whether the last operation will be acknowledged even if no other message follows.
    fn is_ack_coming(&self) -> bool {
        self.talk.is_agreed || self.is_quiet() || self.progress.asked >= self.talk.last_operation
    }

    /// Whether an operation must wait. The ping that asks for an acknowledgement may be behind it.
    #[inline]
    pub(super) fn holds_operations(&self) -> bool {
        self.talk.is_paused() && self.is_ack_coming()
    }

    /// Takes a note of the peer's. The round of completions that brought it then answers.
    pub fn hear(&mut self, note: Note) {
        let talk = &mut self.talk;
        match note {
            Note::Pause if talk.is_agreed && (!talk.has_asked || talk.yields) => {
                (talk.pause_ticks, talk.has_asked) = (THEIR_PAUSE, false);
                talk.owe(Owed::Answer);
            }
            Note::Paused { is_quiet } if talk.is_agreed && talk.has_asked => {
                talk.is_peer_busy = !is_quiet;
                talk.owe(Owed::Request(is_quiet));
            }
            _ => {}
        }
    }

    /// Sends the notes that are due. Returns what our pause was for, once both ends are quiet.
    #[cold]
    pub(super) fn converse(
        &mut self,
        connection: &impl Connection,
    ) -> Result<Option<Cause>, Q::Error> {
        let is_quiet = self.is_quiet();
        // Each note has an acknowledgement, so the ends repeat them until that has done its work.
        let note = match self.talk.owed {
            Some(Owed::Request(true)) if is_quiet && self.is_reset_requested() => {
                return Ok(Some(Cause::Requested))
            }
            Some(Owed::Request(true)) if is_quiet => return Ok(Some(Cause::Returning)),
            Some(Owed::Request(_)) => self.talk.is_agreed.then_some(Note::Pause),
            Some(Owed::Answer) => Some(Note::Paused { is_quiet }),
            None => None,
        };
        self.step(|this| this.write_notes(connection, note))?;
        self.flush().map(|()| None)
    }
}
