// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Topology files in the format of ibsim, which is also what `ibnetdiscover` prints.

#![forbid(unsafe_code)]

mod rate;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use anyhow::{anyhow, bail, ensure, Context, Result};

pub use rate::DEFAULT_RATE;

/// A node's position in the topology file.
pub type NodeId = usize;

/// A port that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortId {
    pub node: NodeId,
    pub number: u8,
}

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
    /// In Mb/s, for both ends of each link that has a width or a speed. It is 0 for one that is
    /// not known.
    pub rates: HashMap<PortId, u32>,
    /// The lines that have ibsim's options for a width or a speed.
    pub lines_with_options: Vec<usize>,
}

/// What becomes of an `Rt` record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Routers {
    Refused,
    /// To its subnet a router is an end node like any other.
    AsAdapters,
}

/// No error has a control character of the text.
pub fn parse(text: &str, routers: Routers) -> Result<Topology> {
    let mut parser = Parser::new(routers);
    for (line, text) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        parser
            .parse_line(line, Cursor(text.trim()))
            .map_err(|it| at_line(line, &it))?;
    }
    parser.finish()
}

fn at_line(line: usize, error: &anyhow::Error) -> anyhow::Error {
    let escape = |it: char| match it {
        '"' | '\'' | '\\' => it.to_string(),
        _ => it.escape_debug().to_string(),
    };
    let message = String::from_iter(error.to_string().chars().map(escape));
    anyhow!("line {line}: {message}")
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
    rate: Option<u32>,
}

struct Parser {
    routers: Routers,
    lines_with_options: Vec<usize>,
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
    fn new(routers: Routers) -> Self {
        Self {
            routers,
            lines_with_options: Vec::new(),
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
            "Rt" if self.routers == Routers::AsAdapters => self.parse_node(Kind::Adapter, cursor),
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
            "caguid" | "hcaguid" | "hcaguids" | "rtguid" => self.next_adapter_guid = number(value)?,
            "switchguid" | "switchguids" => self.next_switch_guid = number(value)?,
            "sysimgguid" => self.system_guid = Some(number(value)?),
            "vendid" => self.vendor = number(value)?,
            "devid" => self.device = Some(number(value)?),
            _ => bail!("there is no setting `{name}`"),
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
        let mut options = None;
        while !cursor.is_at_end() {
            let (rest, name) = (cursor.0, cursor.word());
            let options = options.get_or_insert(rate::Options::DEFAULT);
            let option = options.named(name).filter(|_| cursor.skip('='));
            let option = option.with_context(|| format!("unexpected `{rest}`"))?;
            *option = number(cursor.word())?;
        }
        self.lines_with_options.extend(options.map(|_| line));
        self.cables.push(Cable {
            line,
            near,
            far_node,
            far_port,
            rate: (options.map(rate::Options::rate)).or_else(|| rate::in_comment(cursor.0)),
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
        let (mut links, mut rates) = (Vec::new(), HashMap::new());
        for cable in &self.cables {
            links.extend(
                self.connect(cable, &mut peers)
                    .map_err(|it| at_line(cable.line, &it))?,
            );
            // If the two ends differ, the slower one counts.
            if let Some(rate) = cable.rate {
                let rate = rates.get(&cable.near).map_or(rate, |&it| rate.min(it));
                rates.extend([(cable.near, rate), (peers[&cable.near], rate)]);
            }
        }
        Ok(Topology {
            nodes: self.nodes,
            links,
            rates,
            lines_with_options: self.lines_with_options,
        })
    }
}
