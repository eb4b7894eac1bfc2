// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A system as other programs read it.

use crate::{End, Kind, System};
use std::{collections::BTreeMap, fmt};

/// A Graphviz graph with a box for each board. Parallel links are one edge.
pub struct Graph<'a>(pub &'a System);

impl fmt::Display for Graph<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "digraph {:?} {{", self.0.name())?;
        writeln!(f, "  graph [ranksep=2]; node [shape=box]; edge [dir=none];")?;
        let chips = self.0.chips();
        let mut boards: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for chip in chips {
            boards.entry(&chip.board).or_default().push(chip);
        }
        for (board, chips) in boards {
            writeln!(
                f,
                "  subgraph {:?} {{ label={board:?};",
                format!("cluster {board}")
            )?;
            for chip in chips {
                let short = chip.name.rsplit('/').next().unwrap_or_default();
                let label = match chip.panel_ports().count() {
                    0 => short.into(),
                    count => format!("{short}\n{count} panel ports"),
                };
                writeln!(f, "    {:?} [label={label:?}];", chip.name)?;
            }
            writeln!(f, "  }}")?;
        }
        let mut bundles: BTreeMap<_, usize> = BTreeMap::new();
        for link in self.0.links() {
            let mut pair = link.ends.map(|it| it.chip);
            // Chips with panel ports are drawn below those without.
            pair.sort_by_key(|&it| (chips[it].panel_ports().next().is_some(), it));
            *bundles.entry(pair).or_default() += 1;
        }
        for ([upper, lower], count) in bundles {
            let (upper, lower) = (&chips[upper].name, &chips[lower].name);
            writeln!(
                f,
                "  {upper:?} -> {lower:?} [penwidth={count}, tooltip=\"links: {count}\"];"
            )?;
        }
        writeln!(f, "}}")
    }
}

/// An adapter, and where each of its ports is plugged in.
pub struct Host {
    pub name: String,
    pub ends: Vec<End>,
}

/// A topology file for ibsim and the adapter model. The hosts come first, in their order.
pub struct Topology<'a> {
    pub system: &'a System,
    pub hosts: &'a [Host],
}

impl fmt::Display for Topology<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let chips = self.system.chips();
        let mut plugged = BTreeMap::new();
        for host in self.hosts {
            writeln!(f, "Hca\t{} \"{}\"", host.ends.len(), host.name)?;
            for (port, end) in (1..=u8::MAX).zip(&host.ends) {
                writeln!(f, "[{port}]\t\"{}\"[{}]", chips[end.chip].name, end.port)?;
                plugged.insert(*end, (&host.name, port));
            }
            writeln!(f)?;
        }
        for (id, chip) in chips.iter().enumerate() {
            let kind = match chip.kind {
                Kind::Switch => "Switch",
                Kind::Adapter => "Hca",
            };
            writeln!(f, "{kind}\t{} \"{}\"", chip.port_count(), chip.name)?;
            let mut cables: BTreeMap<_, _> = chip
                .links()
                .map(|(port, far, _)| (port, (&chips[far.chip].name, far.port)))
                .collect();
            let hosts = plugged.range(
                End { chip: id, port: 0 }..End {
                    chip: id + 1,
                    port: 0,
                },
            );
            cables.extend(hosts.map(|(end, &host)| (end.port, host)));
            for (port, (name, far_port)) in cables {
                writeln!(f, "[{port}]\t\"{name}\"[{far_port}]")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
