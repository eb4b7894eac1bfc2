// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Reads `partitions.conf`, with the result that OpenSM has from it.

mod groups;
mod reader;
#[cfg(test)]
mod tests;

use super::policy::{Group, Membership, Policy, Ports, Rule};
use crate::{
    attributes::{DEFAULT_PARTITION, FULL_MEMBER},
    files::{self, quoted, strtoul},
};
use anyhow::{anyhow, bail, ensure, Context, Result};
use mad_port::attribute::node_type;
use reader::{expand, Flags, Header, Item, Reader};
use serde_json::json;
use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
};

const DEFAULT: u16 = DEFAULT_PARTITION & !FULL_MEMBER;
/// OpenSM keeps so many bytes of a name, and so never finds a longer one again.
const LONGEST_NAME: usize = 31;

/// An abbreviation stands for the first word that it fits.
const MEMBERSHIPS: [(&str, Membership); 3] = [
    ("full", Membership::Full),
    ("both", Membership::Both),
    ("limited", Membership::Limited),
];
const KEYWORDS: [(&str, Ports); 5] = [
    ("ALL", Ports::All),
    ("ALL_CAS", Ports::OfType(node_type::ADAPTER)),
    ("ALL_SWITCHES", Ports::OfType(node_type::SWITCH)),
    ("ALL_ROUTERS", Ports::OfType(node_type::ROUTER)),
    ("SELF", Ports::Manager),
];

fn items(list: &str) -> impl Iterator<Item = Item<'_>> {
    list.split(',').map(|item| match item.split_once('=') {
        Some((name, value)) => (name.trim_ascii(), Some(value.trim_ascii())),
        None => (item.trim_ascii(), None),
    })
}

fn membership(word: &str) -> Result<Option<Membership>> {
    // To OpenSM, nothing is short for `full`.
    ensure!(!word.is_empty(), "expected full, limited or both after `=`");
    ensure!(
        !word.contains(':'),
        "{} is not a membership; does the definition before it lack its `;`?",
        quoted(word)
    );
    Ok(expand(&MEMBERSHIPS, word))
}

impl Reader {
    fn pkey(&mut self, (name, number): Item) -> Result<u16> {
        let (name, number) = match number {
            None if name.starts_with(|it: char| it.is_ascii_digit()) => ("", name),
            _ => (name, number.unwrap_or("0")),
        };
        // OpenSM drops the upper bits, which would let these ports into another partition.
        let pkey = files::c_number::<u16>(number)
            .ok_or_else(|| anyhow!("{} is not a P_Key from 0 to 0xffff", quoted(number)))?;
        let pkey = match pkey & !FULL_MEMBER {
            0 => self
                .policy
                .named(name)
                .map_or_else(|| self.generate(), Ok)?,
            pkey if self.generated.binary_search(&pkey).is_ok()
                && self.policy.names[&pkey] != name.as_bytes() =>
            {
                self.warn(format!(
                    "P_Key {pkey:#06x} was generated for a partition above, so the two are one"
                ));
                pkey
            }
            pkey => pkey,
        };
        self.policy.names.entry(pkey).or_insert_with(|| match name {
            "" => format!("{pkey:04x}").into(),
            _ => name.bytes().take(LONGEST_NAME).collect(),
        });
        Ok(pkey)
    }

    fn generate(&mut self) -> Result<u16> {
        let next = self.generated.last().map_or(1, |it| it + 1);
        let free = (next..DEFAULT).find(|it| !self.policy.names.contains_key(it));
        self.generated.extend(free);
        free.context("no P_Key is left for this partition")
    }

    fn header(&mut self, text: &str) -> Result<Header> {
        let mut items = items(text);
        let mut header = Header {
            pkey: self.pkey(items.next().unwrap_or_default())?,
            membership: Membership::Limited,
            is_index_0: false,
            flags: Flags::default(),
        };
        let mut is_ipoib = false;
        for (name, value) in items {
            if self.group_flag(&mut header.flags, (name, value)) {
                continue;
            }
            if "defmember".starts_with(name) {
                match value.map(membership).transpose()?.flatten() {
                    Some(membership) => header.membership = membership,
                    None if header.membership == Membership::Limited => {
                        self.warn("defmember is not full, limited or both, and is ignored".into())
                    }
                    None => bail!("defmember is not full, limited or both"),
                }
                continue;
            }
            match name {
                "indx0" => header.is_index_0 = true,
                _ if "ipoib".starts_with(name) => is_ipoib = true,
                _ => {
                    self.warn(format!("the unknown flag {} is ignored", quoted(name)));
                    continue;
                }
            }
            if value.is_some() {
                self.warn(format!("{} is on whatever its value", quoted(name)));
            }
        }
        self.policy.levels.insert(header.pkey, header.flags.sl);
        if is_ipoib {
            self.broadcast_group(&header)?;
        }
        Ok(header)
    }

    fn member(&mut self, header: &Header, (name, word): Item) -> Result<()> {
        if "NONE".starts_with(name) {
            if let Some(word) = word.filter(|_| name.is_empty()) {
                self.warn(format!("{} has no port, and is ignored", quoted(word)));
            }
            return Ok(());
        }
        let ports = match (expand(&KEYWORDS, name), strtoul(name)) {
            (Some(ports), _) => ports,
            (_, (guid @ 1.., "")) => match guid.try_into() {
                Ok(guid) => Ports::Guid(guid),
                Err(_) => {
                    self.warn(format!("{name} is too long for a GUID, and is ignored"));
                    return Ok(());
                }
            },
            _ => bail!(
                "{} is not a port's GUID, ALL, ALL_CAS, ALL_SWITCHES, ALL_ROUTERS or SELF; \
                 a `,` or a `;` may be missing",
                quoted(name)
            ),
        };
        let membership = match word {
            None => header.membership,
            Some(word) => membership(word)?.unwrap_or_else(|| {
                self.warn(format!(
                    "{} is not full, limited or both, and counts as limited",
                    quoted(word)
                ));
                Membership::Limited
            }),
        };
        self.policy.rules.push(Rule {
            pkey: header.pkey,
            ports,
            membership,
            is_index_0: header.is_index_0,
        });
        Ok(())
    }

    /// Takes what one line has of one definition.
    fn piece(&mut self, text: &str, is_closed: bool) -> Result<()> {
        let (header, list) = match (self.open, text.split_once(':')) {
            (Some(header), _) => (header, text),
            (None, Some((header, list))) => (self.header(header)?, list),
            (None, None) if text.is_empty() => bail!("this `;` ends no definition"),
            (None, None) => bail!(
                "expected `NAME=PKEY, FLAGS :` on one line, and found {}",
                quoted(text)
            ),
        };
        let mut items = items(list);
        while let Some(item) = items.next() {
            match item {
                ("mgid", Some(mgid)) => self.group(&header, mgid, &mut items)?,
                ("mgid", None) => bail!("mgid needs a value"),
                _ => self.member(&header, item)?,
            }
        }
        self.open = Some(header).filter(|_| !is_closed);
        Ok(())
    }

    fn read(&mut self, text: &str) -> Result<()> {
        self.policy.names.insert(DEFAULT, "Default".into());
        for (number, line) in files::lines(text) {
            self.line = number;
            // OpenSM then reads past the line's end, into what is left of the lines before.
            if line.trim_ascii().starts_with(';') {
                self.warn("OpenSM may be ignoring this file, since a line starts with `;`".into());
            }
            for piece in line.trim_ascii().split_inclusive(';') {
                let text = piece.trim_end_matches(';').trim_ascii();
                self.piece(text, piece.ends_with(';'))?;
            }
        }
        Ok(())
    }

    fn finish(self) -> Option<Policy> {
        let mut policy = Some(self.policy).filter(|it| !it.levels.is_empty())?;
        // A partition without members does not come to be, and neither do its groups.
        let used: HashSet<_> = (policy.rules.iter().map(|it| it.pkey).chain([DEFAULT])).collect();
        policy.levels.retain(|pkey, _| used.contains(pkey));
        (policy.groups).retain(|it| used.contains(&(it.spec.pkey & !FULL_MEMBER)));
        Some(policy)
    }
}

/// Returns the warnings too.
fn parse(file: &Path, text: &str) -> Result<(Option<Policy>, Vec<String>)> {
    let mut reader = Reader::default();
    (reader.read(text)).with_context(|| files::place(file, reader.line))?;
    let located = |(line, text): &(usize, String)| format!("{}: {text}", files::place(file, *line));
    let warnings = reader.warnings.iter().map(located).collect();
    Ok((reader.finish(), warnings))
}

/// `None` if the file has no definition.
pub fn read(file: &Path) -> Result<Option<Policy>> {
    let (policy, warnings) = parse(file, &files::read_text(file)?)?;
    warnings.iter().for_each(|it| log::warn!("{it}"));
    Ok(policy)
}

fn word<T: PartialEq>(words: &[(&'static str, T)], value: T) -> &'static str {
    words.iter().find(|it| it.1 == value).map_or("?", |it| it.0)
}

impl Policy {
    pub fn to_json(&self) -> serde_json::Value {
        let hex = |pkey: u16| format!("{pkey:#06x}");
        let rule = |it: &Rule| {
            let ports = match it.ports {
                Ports::Guid(guid) => format!("{guid:#018x}"),
                ports => word(&KEYWORDS, ports).into(),
            };
            json!({
                "pkey": hex(it.pkey),
                "ports": ports,
                "membership": word(&MEMBERSHIPS, it.membership),
                "indx0": it.is_index_0,
            })
        };
        let group = |Group { spec, inherits_sl }: &Group| {
            json!({
                "mgid": spec.mgid,
                "pkey": hex(spec.pkey),
                "qkey": format!("{:#010x}", spec.qkey),
                "mtu": spec.mtu,
                "rate": spec.rate,
                "sl": spec.sl,
                "inherits_sl": inherits_sl,
                "tclass": spec.tclass,
                "flow_label": spec.flow_label,
                "hop_limit": spec.hop_limit,
            })
        };
        let levels = self.levels.iter().map(|(&pkey, sl)| (hex(pkey), sl));
        json!({
            "rules": Vec::from_iter(self.rules.iter().map(rule)),
            "groups": Vec::from_iter(self.groups.iter().map(group)),
            "levels": BTreeMap::from_iter(levels),
        })
    }
}
