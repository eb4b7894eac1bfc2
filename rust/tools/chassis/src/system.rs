// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A system with all its boards in place.

use crate::Rate;
use std::collections::BTreeMap;

/// An index into [`System::chips`].
pub type ChipId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Switch,
    Adapter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct End {
    pub chip: ChipId,
    pub port: u8,
}

/// Where a chip's port leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wire {
    Unused,
    Internal(End, Rate),
    Panel(String, Rate),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub ends: [End; 2],
    pub rate: Rate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chip {
    /// Such as `SYS/leaf1/U1`.
    pub name: String,
    /// Such as `leaf1`, and empty for a chip of the system itself.
    pub board: String,
    pub kind: Kind,
    pub device: String,
    pub attributes: BTreeMap<String, Option<String>>,
    pub(crate) wires: Vec<Wire>,
}

impl Chip {
    pub fn port_count(&self) -> u8 {
        self.wires.len() as u8
    }

    /// Ports count from 1.
    pub fn wire(&self, port: u8) -> Option<&Wire> {
        self.wires.get(usize::from(port).checked_sub(1)?)
    }

    pub fn wires(&self) -> impl Iterator<Item = (u8, &Wire)> {
        (1..=u8::MAX).zip(&self.wires)
    }

    /// Each internal link's own port, far end and rate.
    pub fn links(&self) -> impl Iterator<Item = (u8, End, Rate)> + '_ {
        self.wires().filter_map(|(port, wire)| match *wire {
            Wire::Internal(far, rate) => Some((port, far, rate)),
            _ => None,
        })
    }

    pub fn panel_ports(&self) -> impl Iterator<Item = (u8, &str, Rate)> {
        self.wires().filter_map(|(port, wire)| match wire {
            Wire::Panel(name, rate) => Some((port, name.as_str(), *rate)),
            _ => None,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct System {
    pub(crate) name: String,
    pub(crate) chips: Vec<Chip>,
    pub(crate) panel: BTreeMap<String, End>,
}

impl System {
    /// Of its type.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// In the byte order of their names.
    pub fn chips(&self) -> &[Chip] {
        &self.chips
    }

    pub fn chip_named(&self, name: &str) -> Option<ChipId> {
        self.chips
            .binary_search_by(|it| it.name.as_str().cmp(name))
            .ok()
    }

    pub fn behind_panel_port(&self, name: &str) -> Option<End> {
        self.panel.get(name).copied()
    }

    /// Each internal link once.
    pub fn links(&self) -> impl Iterator<Item = Link> + '_ {
        let all = self.chips.iter().enumerate().flat_map(|(chip, it)| {
            it.links().map(move |(port, far, rate)| Link {
                ends: [End { chip, port }, far],
                rate,
            })
        });
        all.filter(|link| link.ends[0] < link.ends[1])
    }
}
