// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Topology files in the format of ibsim, which is also what `ibnetdiscover` prints.

use std::collections::HashMap;
use std::str::FromStr;

use anyhow::{bail, ensure, Context, Error, Result};

/// A node's position in the topology file.
pub type NodeId = usize;

/// A port that exists. Numbers from outside are checked by [`super::Fabric::physical_port`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortId {
    pub node: NodeId,
    pub number: u8,
}

/// Two switches, two hosts for guests, and a passive one.
pub const DEFAULT: &str = include_str!("../../default.net");

const MELLANOX: u32 = 0x02c9;
const CONNECTX_3: u16 = 0x1003;
const SWITCHX: u16 = 0xc738;
const FIRST_ADAPTER_GUID: u64 = 0x0002_c903_0000_0100;
const FIRST_SWITCH_GUID: u64 = 0x0002_c902_0000_0100;
/// Port 255 means "no path" in a forwarding table.
const MAX_PORTS: u8 = 254;

/// The values are those of NodeInfo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Adapter = 1,
    Switch = 2,
}

#[derive(Debug, PartialEq, Eq)]
pub struct NodeRecord {
    pub kind: Kind,
    pub name: String,
    pub description: String,
    pub ports: u8,
    pub guid: u64,
    pub system_guid: u64,
    pub vendor: u32,
    pub device: u16,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Topology {
    pub nodes: Vec<NodeRecord>,
    pub links: Vec<(PortId, PortId)>,
}

impl FromStr for Topology {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser::new();
        for (line, text) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            parser
                .parse_line(line, Cursor(text.trim()))
                .with_context(|| format!("line {line}"))?;
        }
        parser.finish()
    }
}

/// The unread part of a line.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn word(&mut self) -> &'a str {
        let end = self
            .0
            .find(|c: char| !c.is_ascii_alphanumeric())
            .unwrap_or(self.0.len());
        let (word, rest) = self.0.split_at(end);
        self.0 = rest.trim_start();
        word
    }

    fn skip(&mut self, mark: char) -> bool {
        self.0
            .strip_prefix(mark)
            .map(|rest| self.0 = rest.trim_start())
            .is_some()
    }

    fn enclosed(&mut self, open: char, close: char) -> Option<&'a str> {
        let (inside, rest) = self.0.strip_prefix(open)?.split_once(close)?;
        self.0 = rest.trim_start();
        Some(inside)
    }

    fn name(&mut self) -> Result<&'a str> {
        let name = self.enclosed('"', '"').filter(|name| !name.is_empty());
        name.with_context(|| format!("expected a name in double quotes, found `{}`", self.0))
    }

    /// A port in brackets. Its number on the front of a chassis may follow, which is only a label,
    /// and its GUID, which is always derived from the node's.
    fn port(&mut self) -> Result<Option<u8>> {
        let port = self
            .enclosed('[', ']')
            .map(|port| number(port.trim()))
            .transpose()?;
        if let Some(label) = self.enclosed('[', ']') {
            let external = label.strip_prefix("ext ");
            number::<u32>(external.with_context(|| format!("unexpected `[{label}]`"))?)?;
        }
        self.enclosed('(', ')');
        Ok(port)
    }

    fn is_at_end(&self) -> bool {
        self.0.is_empty() || self.0.starts_with('#')
    }

    fn end(&self) -> Result<()> {
        ensure!(self.is_at_end(), "unexpected `{}`", self.0);
        Ok(())
    }
}

fn number<T: TryFrom<u64>>(text: &str) -> Result<T> {
    let value = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let value = value
        .ok()
        .with_context(|| format!("expected a number, found `{text}`"))?;
    T::try_from(value)
        .ok()
        .with_context(|| format!("{text} is too large"))
}

/// A link whose far end may not have been declared yet.
struct Cable {
    line: usize,
    near: PortId,
    far_node: String,
    far_port: u8,
}

struct Parser {
    nodes: Vec<NodeRecord>,
    by_name: HashMap<String, NodeId>,
    by_guid: HashMap<u64, NodeId>,
    cables: Vec<Cable>,
    next_adapter_guid: u64,
    next_switch_guid: u64,
    system_guid: Option<u64>,
    vendor: u32,
    device: Option<u16>,
}

impl Parser {
    fn new() -> Self {
        Self {
            nodes: Vec::new(),
            by_name: HashMap::new(),
            by_guid: HashMap::new(),
            cables: Vec::new(),
            next_adapter_guid: FIRST_ADAPTER_GUID,
            next_switch_guid: FIRST_SWITCH_GUID,
            system_guid: None,
            vendor: MELLANOX,
            device: None,
        }
    }

    fn parse_line(&mut self, line: usize, mut cursor: Cursor) -> Result<()> {
        ensure!(
            !cursor.0.contains('\r'),
            "lines must end in LF or CR LF, not in CR alone"
        );
        if cursor.is_at_end() {
            return Ok(());
        }
        if let Some(port) = cursor.port()? {
            return self.parse_cable(line, port, cursor);
        }
        let whole = cursor.0;
        match cursor.word() {
            "Switch" => self.parse_node(Kind::Switch, cursor),
            "Hca" | "Ca" => self.parse_node(Kind::Adapter, cursor),
            // The headings of `ibnetdiscover --grouping` say nothing about nodes or links.
            "Chassis" => {
                number::<u8>(cursor.word())?;
                cursor.enclosed('(', ')');
                cursor.end()
            }
            "Hostname" if cursor.skip(':') => Ok(()),
            "Non" if cursor.0 == "-Chassis Nodes" => Ok(()),
            name if cursor.skip('=') => self.parse_setting(name, cursor),
            _ => bail!("expected Switch, Hca, Ca, a [port] or a setting, found `{whole}`"),
        }
    }

    fn parse_setting(&mut self, name: &str, mut cursor: Cursor) -> Result<()> {
        let value = cursor.word();
        match name {
            "caguid" | "hcaguid" | "hcaguids" => self.next_adapter_guid = number(value)?,
            "switchguid" | "switchguids" => self.next_switch_guid = number(value)?,
            "sysimgguid" => self.system_guid = Some(number(value)?),
            "vendid" => self.vendor = number(value)?,
            "devid" => self.device = Some(number(value)?),
            _ => bail!("the model has no setting `{name}`"),
        }
        cursor.enclosed('(', ')');
        cursor.end()
    }

    fn parse_node(&mut self, kind: Kind, mut cursor: Cursor) -> Result<()> {
        let ports = number(cursor.word())?;
        ensure!(
            (1..=MAX_PORTS).contains(&ports),
            "a node has 1 to {MAX_PORTS} ports, not {ports}"
        );
        let name = cursor.name()?;
        cursor.end()?;
        cursor.skip('#');
        let description = cursor.enclosed('"', '"').unwrap_or(name);

        let id = self.nodes.len();
        ensure!(
            self.by_name.insert(name.into(), id).is_none(),
            "\"{name}\" is declared twice"
        );
        // Each port of an adapter takes a GUID after the node's own.
        let (next_guid, guids, device) = match kind {
            Kind::Adapter => (
                &mut self.next_adapter_guid,
                u64::from(ports) + 1,
                CONNECTX_3,
            ),
            Kind::Switch => (&mut self.next_switch_guid, 1, SWITCHX),
        };
        let guid = *next_guid;
        *next_guid = guid.wrapping_add(guids);
        if let Some(other) = self.by_guid.insert(guid, id) {
            bail!(
                "\"{}\" already has the GUID {guid:#x}",
                self.nodes[other].name
            );
        }
        self.nodes.push(NodeRecord {
            kind,
            name: name.into(),
            description: description.into(),
            ports,
            guid,
            system_guid: self.system_guid.take().unwrap_or(guid),
            vendor: self.vendor,
            device: self.device.unwrap_or(device),
        });
        Ok(())
    }

    fn parse_cable(&mut self, line: usize, port: u8, mut cursor: Cursor) -> Result<()> {
        let node = self
            .nodes
            .len()
            .checked_sub(1)
            .context("a port comes before any Switch or Hca")?;
        let near = self.port(node, port)?;
        let far_node = cursor.name()?.into();
        let far_port = cursor.port()?.unwrap_or(1);
        while !cursor.is_at_end() {
            let rest = cursor.0;
            let known = matches!(cursor.word(), "w" | "s" | "e") && cursor.skip('=');
            ensure!(known, "unexpected `{rest}`");
            number::<u8>(cursor.word())?;
            log::warn!(
                "line {line}: every link is 4x QDR, whatever its width and speed options say"
            );
        }
        self.cables.push(Cable {
            line,
            near,
            far_node,
            far_port,
        });
        Ok(())
    }

    fn port(&self, node: NodeId, number: u8) -> Result<PortId> {
        let NodeRecord { name, ports, .. } = &self.nodes[node];
        ensure!(
            (1..=*ports).contains(&number),
            "\"{name}\" has ports 1 to {ports}, not {number}"
        );
        Ok(PortId { node, number })
    }

    /// Records both ends of a cable, and returns them unless the other end named it before.
    fn connect(
        &self,
        cable: &Cable,
        peers: &mut HashMap<PortId, PortId>,
    ) -> Result<Option<(PortId, PortId)>> {
        let far_node = self.by_name.get(&cable.far_node);
        let far_node =
            far_node.with_context(|| format!("there is no node \"{}\"", cable.far_node))?;
        let (near, far) = (cable.near, self.port(*far_node, cable.far_port)?);
        ensure!(near != far, "a port cannot be linked to itself");
        if peers.get(&near) == Some(&far) {
            return Ok(None);
        }
        let show = |port: PortId| format!("\"{}\"[{}]", self.nodes[port.node].name, port.number);
        for (end, other) in [(near, far), (far, near)] {
            if let Some(taken) = peers.insert(end, other) {
                bail!("{} is already linked to {}", show(end), show(taken));
            }
        }
        Ok(Some((near, far)))
    }

    fn finish(self) -> Result<Topology> {
        ensure!(!self.nodes.is_empty(), "it declares no Switch and no Hca");
        let mut peers = HashMap::new();
        let mut links = Vec::new();
        for cable in &self.cables {
            links.extend(
                self.connect(cable, &mut peers)
                    .with_context(|| format!("line {}", cable.line))?,
            );
        }
        Ok(Topology {
            nodes: self.nodes,
            links,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(node: NodeId, number: u8) -> PortId {
        PortId { node, number }
    }

    #[test]
    fn a_link_may_be_named_from_one_end_or_from_both() {
        let once = "Switch 4 \"s\"\n[3] \"h\"[2]\n\nHca 2 \"h\"\n";
        let topology: Topology = once.parse().unwrap();
        assert_eq!(topology.links, [(port(0, 3), port(1, 2))]);
        assert_eq!(
            format!("{once}[2]\t\"s\"[3] w=2\n")
                .parse::<Topology>()
                .unwrap(),
            topology
        );
    }

    #[test]
    fn the_output_of_ibnetdiscover_keeps_its_identities() {
        let text = "vendid=0x2c9\ndevid=0xbd36\nsysimgguid=0x77\nswitchguid=0x20(20)\n\
            Switch\t36 \"S-20\"\t\t# \"leaf 1\" base port 0 lid 3 lmc 0\n\
            [1]\t\"H-10\"[1](11) \t\t# \"db1 HCA-1\" lid 1 4xQDR\n\n\
            devid=0x1003\ncaguid=0x10\nCa\t2 \"H-10\"\t\t# \"db1 HCA-1\"\n\
            [1](11) \t\"S-20\"[1]\t\t# lid 1 lmc 0 \"leaf 1\" lid 3 4xQDR\n";
        let Topology { nodes, links } = text.parse().unwrap();
        let seen: Vec<_> = nodes
            .iter()
            .map(|n| (n.description.as_str(), n.guid, n.system_guid, n.device))
            .collect();
        assert_eq!(
            seen,
            [
                ("leaf 1", 0x20, 0x77, 0xbd36),
                ("db1 HCA-1", 0x10, 0x10, 0x1003)
            ]
        );
        assert_eq!(links, [(port(0, 1), port(1, 1))]);
    }

    #[test]
    fn grouping_by_chassis_changes_nothing() {
        let grouped = "Chassis 1 (guid 0x77)\nHostname: rack 4\n\n# Spine Nodes\n\
            sysimgguid=0x77\t\t# Chassis 1 (rack 4)\nswitchguid=0x20(20)\t# ISR9288 Line 1 Chip 1\n\
            Switch\t24 \"a\"\n[13][ext 6]\t\"h\"[1](11) \t\t# \"db1\" lid 1 4xQDR\n\
            [14][ext 5]\t\"b\"[15][ext 4]\n\nChassis 2\nSwitch\t24 \"b\"\n\nNon-Chassis Nodes\n\n\
            Ca\t1 \"h\"\n[1](11) \t\"a\"[13][ext 6]\t\t# lid 1 lmc 0\n";
        let plain = "sysimgguid=0x77\nswitchguid=0x20\nSwitch 24 \"a\"\n[13] \"h\"[1]\n\
            [14] \"b\"[15]\nSwitch 24 \"b\"\nCa 1 \"h\"";
        assert_eq!(grouped.parse::<Topology>().unwrap(), plain.parse().unwrap());
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let saved = format!("\u{feff}{}", DEFAULT.replace('\n', " \r\n"));
        assert_eq!(saved.parse::<Topology>().unwrap(), DEFAULT.parse().unwrap());
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        for (text, message) in [
            (
                "#\rHca 1 \"a\"",
                "line 1: lines must end in LF or CR LF, not in CR alone",
            ),
            ("# nothing", "it declares no Switch and no Hca"),
            (
                "[1] \"a\"[1]",
                "line 1: a port comes before any Switch or Hca",
            ),
            (
                "Rt 2 \"a\"",
                "line 1: expected Switch, Hca, Ca, a [port] or a setting, found `Rt 2 \"a\"`",
            ),
            ("Hca 0 \"a\"", "line 1: a node has 1 to 254 ports, not 0"),
            ("Hca 256 \"a\"", "line 1: 256 is too large"),
            ("Hca two \"a\"", "line 1: expected a number, found `two`"),
            (
                "Hca 2 a",
                "line 1: expected a name in double quotes, found `a`",
            ),
            ("Hca 2 \"a\" 3", "line 1: unexpected `3`"),
            ("Chassis 1 Hca 2", "line 1: unexpected `Hca 2`"),
            ("Hca 2 \"a\"\n[1][2] \"a\"", "line 2: unexpected `[2]`"),
            ("width=4", "line 1: the model has no setting `width`"),
            (
                "Hca 2 \"a\"\nHca 2 \"a\"",
                "line 2: \"a\" is declared twice",
            ),
            (
                "caguid=8\nHca 1 \"a\"\ncaguid=8\nHca 1 \"b\"",
                "line 4: \"a\" already has the GUID 0x8",
            ),
            (
                "Hca 2 \"a\"\n[3] \"a\"[1]",
                "line 2: \"a\" has ports 1 to 2, not 3",
            ),
            (
                "Hca 2 \"a\"\n[1] \"b\"[1]",
                "line 2: there is no node \"b\"",
            ),
            (
                "Hca 2 \"a\"\n[1] \"a\"[1]",
                "line 2: a port cannot be linked to itself",
            ),
            ("Hca 2 \"a\"\n[1] \"a\"[2", "line 2: unexpected `[2`"),
            (
                "Hca 3 \"a\"\n[1] \"a\"[2]\n[3] \"a\"[2]",
                "line 3: \"a\"[2] is already linked to \"a\"[1]",
            ),
        ] {
            assert_eq!(
                format!("{:#}", text.parse::<Topology>().unwrap_err()),
                message
            );
        }
    }
}
