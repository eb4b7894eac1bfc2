// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Looking for a pair of ports that works, and choosing among those that do.

use super::partner::{Pair, Pairs, Partner};

/// A time in milliseconds, on a clock that never goes back.
pub type Millis = u64;

/// The time between the first two rounds of probes. It doubles up to the second value.
const FIRST_INTERVAL: Millis = 100;
const LAST_INTERVAL: Millis = 1000;

/// How long a better pair has to answer, once a worse one has.
const SETTLING: Millis = 50;

/// The pairs that have failed a connection.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Blame {
    all: Pairs,
    last: Option<Pair>,
}

impl Blame {
    pub(super) fn add(&mut self, pair: Pair, partner: &Partner) {
        // Once all have, only the order is of use.
        if partner.usable().all(|it| it == pair || self.all.has(it)) {
            self.all = Pairs::default();
        }
        (self.all, self.last) = (self.all.with(pair), Some(pair));
    }

    pub(super) fn is_last(self, pair: Option<Pair>) -> bool {
        pair.is_some() && self.last == pair
    }

    /// The best of `pairs`. A fault can drop data and pass probes, so what failed last is avoided.
    /// The adapters that have the addresses come before that, since cookies work only there.
    pub(super) fn best(self, pairs: impl Iterator<Item = Pair>, partner: &Partner) -> Option<Pair> {
        pairs.min_by_key(|&pair| {
            let ports = partner.ports(pair).into_iter().flatten();
            let strays = ports.filter(|it| !it.is_on_home_adapter).count();
            (
                self.all.has(pair),
                strays,
                self.last.map(|it| it.overlap(pair)),
            )
        })
    }
}

/// Rounds of probes, and what has answered them.
#[derive(Clone, Debug)]
pub(super) struct Search {
    /// Answers to calls up to this serial number are from before.
    began_after: u32,
    next_round: Millis,
    interval: Millis,
    /// [`Partner::changes`] at the last round.
    changes: Option<u32>,
    answered: Pairs,
    first_answer: Option<Millis>,
}

impl Search {
    pub(super) fn new(first_round: Millis, serial: u32) -> Self {
        Self {
            began_after: serial,
            next_round: first_round,
            interval: FIRST_INTERVAL,
            changes: None,
            answered: Pairs::default(),
            first_answer: None,
        }
    }

    /// Whether a round is due. It is then taken to be sent.
    pub(super) fn take_round(&mut self, now: Millis, partner: &Partner) -> bool {
        let has_news = self.changes.is_some_and(|it| it != partner.changes());
        if now < self.next_round && !has_news {
            return false;
        }
        self.changes = Some(partner.changes());
        self.next_round = now.saturating_add(self.interval);
        self.interval = self.interval.saturating_mul(2).min(LAST_INTERVAL);
        true
    }

    /// Returns whether the answer is to a probe of this search.
    pub(super) fn note_answer(&mut self, now: Millis, pair: Pair, serial: u32) -> bool {
        if serial > self.began_after {
            self.answered = self.answered.with(pair);
            self.first_answer.get_or_insert(now);
        }
        serial > self.began_after
    }

    /// Takes `pair` for the best there is, without asking.
    pub(super) fn settle_on(&mut self, pair: Pair) {
        (self.answered, self.first_answer) = (Pairs::default().with(pair), Some(0));
    }

    /// Whether anything had answered at least `time` ago.
    pub(super) fn has_settled(&self, now: Millis, time: Millis) -> bool {
        self.first_answer
            .is_some_and(|it| now.saturating_sub(it) >= time)
    }

    /// Whether a round or a choice may soon be due.
    pub(super) fn is_hasty(&self, now: Millis) -> bool {
        let is_young = self.changes.is_some() && self.interval <= 2 * FIRST_INTERVAL;
        is_young || (self.first_answer.is_some() && !self.has_settled(now, SETTLING))
    }

    /// The pair to use, once there is no reason to wait for a better one.
    pub(super) fn choice(&self, now: Millis, blame: Blame, partner: &Partner) -> Option<Pair> {
        let answered = partner.usable().filter(|&it| self.answered.has(it));
        let best = blame.best(answered, partner)?;
        (self.has_settled(now, SETTLING) || blame.best(partner.usable(), partner) == Some(best))
            .then_some(best)
    }
}
