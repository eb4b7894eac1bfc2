// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Directed routes: subnet management packets that carry their own list of ports.

use super::mad::Mad;
use crate::packet::{Lid, PERMISSIVE_LID};

/// Where a directed-route packet goes next.
pub enum Hop {
    Port(u8),
    /// The directed part of the route is over and tables do the rest.
    Lid(Lid),
    Agent,
    Discard,
}

/// Moves the hop pointer of a packet that came in through port `arrival`.
pub fn advance(mad: &mut Mad, arrival: u8) -> Hop {
    if usize::from(mad.hop_count) >= mad.initial_path.len() || mad.hop_pointer > mad.hop_count + 1 {
        Hop::Discard
    } else if mad.status.get() & Mad::RETURNING == 0 {
        outward(mad, arrival)
    } else {
        homeward(mad)
    }
}

fn outward(mad: &mut Mad, arrival: u8) -> Hop {
    if mad.hop_pointer > mad.hop_count {
        return Hop::Agent;
    }
    if mad.hop_pointer != 0 {
        mad.return_path[usize::from(mad.hop_pointer)] = arrival;
    }
    mad.hop_pointer += 1;
    match mad.directed_destination.get() {
        _ if mad.hop_pointer <= mad.hop_count => {
            Hop::Port(mad.initial_path[usize::from(mad.hop_pointer)])
        }
        PERMISSIVE_LID => Hop::Agent,
        lid => Hop::Lid(lid),
    }
}

fn homeward(mad: &mut Mad) -> Hop {
    let Some(previous) = mad.hop_pointer.checked_sub(1) else {
        return Hop::Discard;
    };
    mad.hop_pointer = previous;
    match mad.directed_source.get() {
        _ if previous != 0 => Hop::Port(mad.return_path[usize::from(previous)]),
        // It is addressed to a manager on this node, and passive nodes have none.
        PERMISSIVE_LID => Hop::Discard,
        lid => Hop::Lid(lid),
    }
}
