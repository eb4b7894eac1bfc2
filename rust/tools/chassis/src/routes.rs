// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! All shortest routes between two chips.

use crate::{ChipId, Kind, System};
use std::collections::VecDeque;

const UNREACHED: u32 = u32::MAX;

struct Routes<'a> {
    system: &'a System,
    /// Of each chip that a route can pass, from the destination.
    distances: Vec<u32>,
    /// The chips so far, each with the last port that it was left by, or 0.
    path: Vec<(ChipId, u8)>,
}

impl<'a> Routes<'a> {
    fn new(system: &'a System, from: ChipId, to: ChipId) -> Self {
        let mut distances = vec![UNREACHED; system.chips.len()];
        distances[to] = 0;
        let mut frontier = VecDeque::from([to]);
        // Once `from` is reached, so is every chip that is nearer.
        while let Some(chip) = frontier
            .pop_front()
            .filter(|_| distances[from] == UNREACHED)
        {
            for (_, far, _) in system.chips[chip].links() {
                let may_send = far.chip == from || system.chips[far.chip].kind == Kind::Switch;
                if may_send && distances[far.chip] == UNREACHED {
                    distances[far.chip] = distances[chip] + 1;
                    frontier.push_back(far.chip);
                }
            }
        }
        let path = Vec::from_iter((distances[from] != UNREACHED).then_some((from, 0)));
        Self {
            system,
            distances,
            path,
        }
    }
}

impl Iterator for Routes<'_> {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        while let Some((chip, last_exit)) = self.path.pop() {
            let Some(nearer) = self.distances[chip].checked_sub(1) else {
                return Some(self.path.iter().map(|&(_, exit)| exit).collect());
            };
            let mut links = self.system.chips[chip].links();
            let next = links
                .find(|(port, far, _)| *port > last_exit && self.distances[far.chip] == nearer);
            if let Some((port, far, _)) = next {
                self.path.extend([(chip, port), (far.chip, 0)]);
            }
        }
        None
    }
}

impl System {
    /// The exit ports of every shortest route, in ascending order. Only switches forward.
    ///
    /// They are found as they are asked for, since there can be very many.
    pub fn routes(&self, from: ChipId, to: ChipId) -> impl Iterator<Item = Vec<u8>> + '_ {
        Routes::new(self, from, to)
    }
}
