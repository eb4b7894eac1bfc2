// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Keeps what other nodes can cause from flooding the log.

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

const PERIOD: Duration = Duration::from_secs(60);

/// Each has its own allowance, so that a flood of one hides no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Changes,
    Refusals,
    KeyViolations,
    Faults,
}

impl Topic {
    /// In a period. A switch that fails takes dozens of links with it.
    fn allowance(self) -> usize {
        match self {
            Self::Changes => 200,
            _ => 30,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Changes => "changes of the subnet",
            Self::Refusals => "refused requests",
            Self::KeyViolations => "key violations",
            Self::Faults => "faults of other nodes",
        }
    }
}

struct Period {
    end: Instant,
    logged: usize,
    lines: HashSet<String>,
    left_out: u64,
}

#[derive(Default)]
pub struct LogLimit(BTreeMap<Topic, Period>);

impl LogLimit {
    /// Hosts repeat what was refused, so that is logged once in a period. Changes have an order.
    fn admits(&mut self, topic: Topic, line: &str, now: Instant) -> bool {
        let period = self.0.entry(topic).or_insert_with(|| Period {
            end: now + PERIOD,
            logged: 0,
            lines: HashSet::new(),
            left_out: 0,
        });
        let is_admitted = period.logged < topic.allowance()
            && (topic == Topic::Changes || period.lines.insert(line.into()));
        period.logged += usize::from(is_admitted);
        period.left_out += u64::from(!is_admitted);
        is_admitted
    }

    pub fn log(&mut self, topic: Topic, level: log::Level, line: &str, now: Instant) {
        if self.admits(topic, line, now) {
            log::log!(level, "{line}");
        }
    }

    /// Returns a line for each period that has ended with some left out.
    pub fn expire(&mut self, now: Instant) -> Vec<String> {
        let mut lines = Vec::new();
        self.0.retain(|topic, Period { end, left_out, .. }| {
            if *end <= now && *left_out != 0 {
                let (what, seconds) = (topic.name(), PERIOD.as_secs());
                lines.push(format!(
                    "{left_out} more {what} in {seconds} s were not logged"
                ));
            }
            *end > now
        });
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::{Topic::*, *};

    #[test]
    fn a_flood_is_counted_and_hides_no_other_topic() {
        let (mut limit, now) = (LogLimit::default(), Instant::now());
        let mut admitted = |topic, lines: &[String]| {
            lines
                .iter()
                .filter(|it| limit.admits(topic, it, now))
                .count()
        };
        let (same, different) = (vec![String::new(); 9], (0..999).map(|it| it.to_string()));
        assert_eq!(admitted(Refusals, &same), 1);
        assert_eq!(admitted(Refusals, &Vec::from_iter(different)), 29);
        assert_eq!(admitted(Changes, &same), 9);

        assert!(limit.expire(now + PERIOD / 2).is_empty());
        let summary = ["978 more refused requests in 60 s were not logged"];
        assert_eq!(limit.expire(now + PERIOD), summary);
        assert!(limit.admits(Refusals, "", now + PERIOD));
    }
}
