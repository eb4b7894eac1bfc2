// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the model takes from a topology file.

use std::str::FromStr;

use anyhow::{Error, Result};
use net_file::Routers;

pub use net_file::{Kind, NodeId, NodeRecord, PortId};

/// Two switches, two hosts for guests, and a passive one.
pub const DEFAULT: &str = include_str!("../../default.net");

#[derive(Debug, PartialEq, Eq)]
pub struct Topology {
    pub nodes: Vec<NodeRecord>,
    pub links: Vec<(PortId, PortId)>,
}

impl FromStr for Topology {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let file = net_file::parse(text, Routers::Refused)?;
        for line in file.lines_with_options {
            log::warn!(
                "line {line}: every link is 4x QDR, whatever its width and speed options say"
            );
        }
        Ok(Self {
            nodes: file.nodes,
            links: file.links,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_may_be_named_from_one_end_or_from_both() {
        let once = "Switch 4 \"s\"\n[3] \"h\"[2]\n\nHca 2 \"h\"\n";
        let topology: Topology = once.parse().unwrap();
        let port = |node, number| PortId { node, number };
        assert_eq!(topology.links, [(port(0, 3), port(1, 2))]);
        assert_eq!(
            format!("{once}[2]\t\"s\"[3] w=2\n")
                .parse::<Topology>()
                .unwrap(),
            topology
        );
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let saved = format!("\u{feff}{}", DEFAULT.replace('\n', " \r\n"));
        assert_eq!(saved.parse::<Topology>().unwrap(), DEFAULT.parse().unwrap());
    }
}
