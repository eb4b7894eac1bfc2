// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Comparing a live chassis with its definition.
//!
//! Nothing on the fabric tells which chip is which. Following the first link that should lead to a
//! chip would let one swapped pair of links put everything behind it wrong. So each chip is taken
//! to be the node that most of its links lead to.

use crate::{ChipId, End, Link, Rate, System};
use std::{cmp::Reverse, collections::HashMap};

pub type Guid = u64;

/// What a live port with a link shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sight {
    pub rate: Rate,
    /// The node and the port at the other end, if it answers.
    pub far: Option<(Guid, u8)>,
}

pub trait Fabric {
    type Error;

    /// Looks out of a node that is the entry, or that an earlier look has found. `None` if the port
    /// has no link. It is asked the same thing often.
    fn look(&mut self, node: Guid, port: u8) -> Result<Option<Sight>, Self::Error>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// None of its links leads to it.
    AbsentChip(ChipId),
    Missing(Link),
    /// It has a signal, but nothing answers through it.
    Silent(Link),
    /// The first end leads elsewhere: to a chip of this system, or else to a stranger.
    Miswired(Link, Result<End, (Guid, u8)>),
    Degraded(Link, Rate),
    DegradedPanelPort {
        end: End,
        wanted: Rate,
        found: Rate,
    },
}

#[derive(Debug)]
pub struct Survey {
    pub entry: End,
    /// Of each chip that was found.
    pub guids: Vec<Option<Guid>>,
    pub good_links: usize,
    pub faults: Vec<Fault>,
}

/// A wrong guess is outvoted a round after the chips beyond it are found.
const SPARE_ROUNDS: usize = 4;
/// No directed route is longer.
const MOST_HOPS: usize = 63;

fn identify<F: Fabric>(
    system: &System,
    fabric: &mut F,
    entry: ChipId,
    guid: Guid,
) -> Result<Vec<Option<Guid>>, F::Error> {
    let mut anchor = vec![None; system.chips().len()];
    anchor[entry] = Some(guid);
    let mut guids = anchor.clone();
    for _ in 0..system.chips().len().min(MOST_HOPS) + SPARE_ROUNDS {
        let mut votes: HashMap<(ChipId, Guid), usize> = HashMap::new();
        for (chip, node) in system.chips().iter().zip(&guids) {
            let Some(node) = *node else { continue };
            for (port, far, _) in chip.links() {
                let found = fabric.look(node, port)?.and_then(|it| it.far);
                if let Some((node, _)) = found.filter(|it| it.1 == far.port) {
                    *votes.entry((far.chip, node)).or_default() += 1;
                }
            }
        }
        let mut votes = Vec::from_iter(votes);
        votes.sort_unstable_by_key(|&(choice, count)| (Reverse(count), choice));
        let mut next = anchor.clone();
        for ((chip, node), _) in votes {
            if next[chip].is_none() && !next.contains(&Some(node)) {
                next[chip] = Some(node);
            }
        }
        if next == guids {
            break;
        }
        guids = next;
    }
    Ok(guids)
}

fn judge<F: Fabric>(
    fabric: &mut F,
    guids: &[Option<Guid>],
    link: Link,
) -> Result<Option<Fault>, F::Error> {
    let [near, far] = link.ends;
    let mut verdict = Fault::Missing(link);
    for (near, far) in [(near, far), (far, near)] {
        let Some(node) = guids[near.chip] else {
            continue;
        };
        match fabric.look(node, near.port)? {
            None => {}
            Some(Sight { far: None, .. }) => verdict = Fault::Silent(link),
            Some(Sight {
                far: Some((node, port)),
                rate,
            }) if (Some(node), port) == (guids[far.chip], far.port) => {
                return Ok(rate
                    .falls_short_of(link.rate)
                    .then_some(Fault::Degraded(link, rate)));
            }
            Some(Sight {
                far: Some((node, port)),
                ..
            }) => {
                let chip = guids.iter().position(|&it| it == Some(node));
                let found = chip.map(|chip| End { chip, port }).ok_or((node, port));
                return Ok(Some(Fault::Miswired(
                    Link {
                        ends: [near, far],
                        ..link
                    },
                    found,
                )));
            }
        }
    }
    Ok(Some(verdict))
}

fn survey_from<F: Fabric>(
    system: &System,
    fabric: &mut F,
    entry: End,
    guid: Guid,
) -> Result<Survey, F::Error> {
    let guids = identify(system, fabric, entry.chip, guid)?;
    let absent = (0..guids.len()).filter(|&chip| guids[chip].is_none());
    let mut faults: Vec<_> = absent.map(Fault::AbsentChip).collect();
    let mut good_links = 0;
    for link in system.links() {
        match judge(fabric, &guids, link)? {
            Some(fault) => faults.push(fault),
            None => good_links += 1,
        }
    }
    Ok(Survey {
        entry,
        guids,
        good_links,
        faults,
    })
}

/// Surveys the chassis that is entered at the node `guid`, through whichever of `entries` fits
/// best. `None` if there is none.
pub fn survey<F: Fabric>(
    system: &System,
    fabric: &mut F,
    guid: Guid,
    entries: &[End],
) -> Result<Option<Survey>, F::Error> {
    let mut best: Option<Survey> = None;
    for &entry in entries {
        let survey = survey_from(system, fabric, entry, guid)?;
        if best
            .as_ref()
            .is_none_or(|it| survey.faults.len() < it.faults.len())
        {
            best = Some(survey);
        }
    }
    let Some(mut best) = best else {
        return Ok(None);
    };

    // A panel port without a cable is no fault.
    for (chip, node) in best.guids.iter().enumerate() {
        let Some(node) = *node else { continue };
        for (port, _, wanted) in system.chips()[chip].panel_ports() {
            if let Some(Sight { rate: found, .. }) = fabric
                .look(node, port)?
                .filter(|it| it.rate.falls_short_of(wanted))
            {
                best.faults.push(Fault::DegradedPanelPort {
                    end: End { chip, port },
                    wanted,
                    found,
                });
            }
        }
    }
    Ok(Some(best))
}
