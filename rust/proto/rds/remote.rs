// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Following a connection's remote address as it moves between ports and between hosts.
//!
//! A connection of `rds.ko` is to an address, and outlasts its moves. A move resets it, and
//! connecting again finds the new owner.

use super::connection::Source;
use core::mem::{replace, take};

/// For how long an address that has been added, and is not yet usable, is not sought elsewhere.
/// IPv6 looks for a duplicate first, which takes up to two seconds by default.
const TENTATIVE_SECONDS: u32 = 5;

/// How many former owners are remembered, in case the address goes back to one.
const FORMER_OWNERS: usize = 4;

/// What happened to the remote address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// This host has added it to an interface.
    Added,
    /// This host has removed it from one.
    Removed,
    /// ARP or neighbour discovery has placed it at this GID.
    Resolved([u8; 16]),
}

/// What is known of the remote address.
#[derive(Clone, Debug, Default)]
pub struct Remote {
    is_local: bool,
    /// Whether it has been removed from an interface since that was found out.
    was_removed: bool,
    /// Whether the address's congestion map holds what another host has said.
    has_foreign_map: bool,
    /// The seconds since this host added it, until it is found to be usable or is removed.
    tentative: Option<u32>,
    /// The GID that IPoIB last had for it.
    neighbour: Option<[u8; 16]>,
    /// Whose sequence numbers `rds.ko` is comparing.
    source: Source,
    /// Earlier sources, the latest first, each with the number that was to come next from it.
    former: [Option<(Source, u64)>; FORMER_OWNERS],
}

impl Remote {
    /// Whether this host has it. `rds.ko` keeps one congestion map for an address, which this
    /// host's sockets then change.
    pub fn is_local(&self) -> bool {
        self.is_local
    }

    /// Whether to take a map from the wire. Within this host it is a stale copy of the live one.
    pub fn takes_map(&mut self) -> bool {
        self.has_foreign_map |= !self.is_local;
        !self.is_local
    }

    /// Whether the map must be cleared now, since it has become this host's and nothing else would
    /// clear the ports that were congested over there. Ask after each call below.
    pub fn take_stale_map(&mut self) -> bool {
        self.is_local && take(&mut self.has_foreign_map)
    }

    /// Notes, before an attempt, whether the address is usable on this host. Returns false if the
    /// attempt must wait, since it soon will be.
    pub fn locate(&mut self, is_here: bool) -> bool {
        (self.is_local, self.was_removed) = (is_here, false);
        if is_here {
            self.tentative = None;
        }
        self.tentative.is_none_or(|age| age >= TENTATIVE_SECONDS)
    }

    /// Counts a second. Returns whether to reset: no notifier tells when a tentative address
    /// becomes usable.
    pub fn tick(&mut self, is_here: impl FnOnce() -> bool) -> bool {
        let Some(age) = self.tentative else {
            return false;
        };
        let has_come = is_here();
        self.tentative = (!has_come).then(|| age.saturating_add(1));
        self.is_local |= has_come;
        has_come
    }

    /// Returns whether `change` calls for a reset. `far_end` is the peer's GID while it is up.
    pub fn change(&mut self, change: Change, far_end: Option<[u8; 16]>) -> bool {
        match change {
            Change::Added => {
                let is_new = !replace(&mut self.is_local, true) | take(&mut self.was_removed);
                if is_new {
                    self.tentative = Some(0);
                }
                is_new
            }
            // Connecting again finds out whether another interface has it.
            Change::Removed => {
                (self.tentative, self.was_removed) = (None, true);
                self.is_local
            }
            // A former owner that runs rds_rdma keeps the connection, and acknowledges all.
            Change::Resolved(gid) => {
                let has_changed = self.neighbour.replace(gid).is_some_and(|last| last != gid);
                has_changed && !self.is_local && far_end != Some(gid)
            }
        }
    }

    /// Notes the far end of a new QP, and whether we found it by ARP.
    pub fn note_path(&mut self, gid: [u8; 16], is_from_neighbour: bool) {
        if is_from_neighbour || self.neighbour.is_none() {
            self.neighbour = Some(gid);
        }
    }

    /// Notes who sends on a new QP. `next_rx_seq` is the number below which `rds.ko` drops a resent
    /// message as a duplicate. Returns what that must be for `source`, which counts for itself.
    pub fn identify(&mut self, source: Source, next_rx_seq: u64) -> u64 {
        let last = replace(&mut self.source, source);
        let entry = |it: &&mut Option<(Source, u64)>| it.is_some_and(|(who, _)| who == source);
        let remembered = self.former.iter_mut().find(entry).and_then(Option::take);
        match (last, source) {
            // Without a greeting, nothing shows that it is another host.
            (Source::Unknown, Source::Unknown | Source::Generation(_))
            | (Source::Generation(_), Source::Unknown) => return next_rx_seq,
            _ if last == source => return next_rx_seq,
            (Source::Unknown, _) => {}
            _ => {
                // It goes in front, and the others move up as far as the first gap.
                let mut moving = Some((last, next_rx_seq));
                for place in &mut self.former {
                    if moving.is_some() {
                        moving = replace(place, moving);
                    }
                }
            }
        }
        remembered.map_or(0, |(_, next)| next)
    }
}
