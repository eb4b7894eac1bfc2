// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Reads `qos-policy.conf`, with the result that OpenSM has from it.

mod outline;
mod syntax;
#[cfg(test)]
mod tests;
mod ulps;

use super::policy::{Level, Policy, PortGroup, Rule};
use crate::{
    attributes::DEFAULT_PARTITION,
    files::{self, quoted},
    partitions::policy::Policy as Partitions,
    pkey_table::base,
};
use anyhow::{anyhow, bail, Context, Result};
use mad_port::attribute::node_type::{ADAPTER, ROUTER, SWITCH};
use outline::{Block, Field, Located, Remark};
use std::path::Path;

const GROUP_FIELDS: [&str; 7] = [
    "name",
    "use",
    "port-guid",
    "port-name",
    "pkey",
    "partition",
    "node-type",
];
const LEVEL_FIELDS: [&str; 8] = [
    "name",
    "use",
    "sl",
    "mtu-limit",
    "rate-limit",
    "packet-life",
    "pkey",
    "path-bits",
];
const RULE_FIELDS: [&str; 7] = [
    "qos-level-name",
    "use",
    "source",
    "destination",
    "service-id",
    "qos-class",
    "pkey",
];

#[derive(Default)]
struct Reader<'a> {
    partitions: Option<&'a Partitions>,
    groups: Vec<PortGroup>,
    levels: Vec<Level>,
    rules: Vec<Rule>,
    default_sl: Option<u8>,
    warnings: Vec<Remark>,
}

/// `DESCRIPTION/P1`.
fn port_name(text: &str) -> Result<(String, u8)> {
    let name = syntax::name(text)?;
    let parts = (name.rsplit_once('/')).and_then(|it| Some((it.0, it.1.strip_prefix(['P', 'p'])?)));
    let (node, number) = parts.with_context(|| {
        format!(
            "{} is not a port's name such as \"host HCA-1/P1\"",
            quoted(text)
        )
    })?;
    Ok((
        node.into(),
        syntax::byte(number, "a port's number", 1..=254)?,
    ))
}

impl Reader<'_> {
    fn group_named(&self, name: &str) -> Option<usize> {
        self.groups
            .iter()
            .position(|it| it.name.eq_ignore_ascii_case(name))
    }

    fn level_named(&self, name: &str) -> Option<&Level> {
        self.levels
            .iter()
            .find(|it| it.name.eq_ignore_ascii_case(name))
    }

    fn partition_named(&self, name: &str) -> Option<u16> {
        match self.partitions {
            Some(partitions) => partitions.named(name),
            None => (name == "Default").then_some(base(DEFAULT_PARTITION)),
        }
    }

    fn member(&mut self, group: &mut PortGroup, field: &Field, item: &str) -> Result<()> {
        let mut warn = |text| self.warnings.push((field.line, text));
        match field.name.as_str() {
            "port-guid" => group.port_guids.0.extend(syntax::guids(item)?.0),
            "pkey" => group.pkeys.0.extend(syntax::pkeys(item)?.0),
            "port-name" => {
                group.port_names.push(port_name(item)?);
                if syntax::loses_blanks(item) {
                    let item = quoted(item);
                    warn(format!(
                        "{item} loses its blanks, as in OpenSM; put it in double quotes"
                    ));
                }
            }
            "partition" => match self.partition_named(&syntax::name(item)?).map(u64::from) {
                Some(pkey) => group.pkeys.0.push(pkey..=pkey),
                None => {
                    let text = format!("the partition file has no partition {}", quoted(item));
                    self.warnings.push((field.line, text));
                }
            },
            _ => match item.to_uppercase().as_str() {
                "CA" => group.node_types.push(ADAPTER),
                "SWITCH" => group.node_types.push(SWITCH),
                "ROUTER" => group.node_types.push(ROUTER),
                "ALL" => group.node_types.extend([ADAPTER, SWITCH, ROUTER]),
                "SELF" => group.has_manager = true,
                _ => bail!("{} is not CA, SWITCH, ROUTER, ALL or SELF", quoted(item)),
            },
        }
        Ok(())
    }

    /// `is_taken` tells whether an earlier block has the name.
    fn name_of(
        &mut self,
        block: &Block,
        is_taken: fn(&Self, &str) -> bool,
    ) -> Result<String, Remark> {
        let field = block.required("name")?;
        let name = syntax::name(&field.value).at(field.line)?;
        if is_taken(self, &name) {
            let (kind, name) = (block.kind, quoted(&name));
            let text = format!("an earlier {kind} is called {name}, so this one is never used");
            self.warnings.push((field.line, text));
        }
        Ok(name)
    }

    fn group(&mut self, block: &Block) -> Result<(), Remark> {
        block.check_names(&GROUP_FIELDS)?;
        let mut group = PortGroup {
            name: self.name_of(block, |it, name| it.group_named(name).is_some())?,
            ..PortGroup::default()
        };
        for field in (block.fields.iter()).filter(|it| it.name != "name" && it.name != "use") {
            for item in syntax::items(&field.value) {
                self.member(&mut group, field, item).at(field.line)?;
            }
        }
        self.groups.push(group);
        Ok(())
    }

    fn level(&mut self, block: &Block) -> Result<(), Remark> {
        block.check_names(&LEVEL_FIELDS)?;
        let code = |name, what, range| {
            let parse = |it: &Field| syntax::byte(&it.value, what, range).at(it.line);
            block.single(name)?.map(parse).transpose()
        };
        let sl = block.required("sl")?;
        let mut level = Level {
            name: self.name_of(block, |it, name| it.level_named(name).is_some())?,
            sl: syntax::sl(&sl.value).at(sl.line)?,
            mtu_limit: code("mtu-limit", "an MTU code", 1..=5)?,
            rate_limit: code("rate-limit", "a rate code", 2..=24)?,
            packet_life: code("packet-life", "a lifetime code", 0..=63)?,
            ..Level::default()
        };
        for Field { line, name, value } in &block.fields {
            match name.as_str() {
                "pkey" => level.pkeys.0.extend(syntax::pkeys(value).at(*line)?.0),
                "path-bits" => {
                    (self.warnings).push((*line, "path-bits has no effect, as in OpenSM".into()))
                }
                _ => {}
            }
        }
        self.levels.push(level);
        Ok(())
    }

    fn criterion(&self, rule: &mut Rule, Field { name, value, .. }: &Field) -> Result<()> {
        let group = |item: &str| {
            let found = self.group_named(&syntax::name(item)?);
            found.with_context(|| format!("no port-group is called {}", quoted(item)))
        };
        let groups = || syntax::items(value).map(group).collect::<Result<Vec<_>>>();
        match name.as_str() {
            "source" => rule.sources.extend(groups()?),
            "destination" => rule.destinations.extend(groups()?),
            "service-id" => rule.service_ids.0.extend(syntax::service_ids(value)?.0),
            "qos-class" => rule
                .qos_classes
                .0
                .extend(syntax::ranges(value, "a QoS class")?.0),
            "pkey" => rule.pkeys.0.extend(syntax::pkeys(value)?.0),
            "qos-level-name" => {
                let level = self.level_named(&syntax::name(value)?).cloned();
                rule.level =
                    level.with_context(|| format!("no qos-level is called {}", quoted(value)))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn rule(&mut self, block: &Block) -> Result<(), Remark> {
        block.check_names(&RULE_FIELDS)?;
        block.required("qos-level-name")?;
        let mut rule = Rule::default();
        for field in &block.fields {
            self.criterion(&mut rule, field).at(field.line)?;
        }
        self.rules.push(rule);
        Ok(())
    }

    fn ulp(&mut self, field: &Field) -> Result<()> {
        if field.name.eq_ignore_ascii_case("default") {
            self.default_sl = Some(syntax::sl(&field.value)?);
            return Ok(());
        }
        let mut rule = ulps::rule(&field.name, &mut self.groups)?;
        rule.level.sl = syntax::sl(&field.value)?;
        self.rules.push(rule);
        Ok(())
    }

    fn read(&mut self, text: &str) -> Result<Option<Policy>, Remark> {
        let blocks = outline::blocks(text)?;
        let Some(last) = blocks.last() else {
            self.warnings
                .push((1, "the file has no policy, so none applies".into()));
            return Ok(None);
        };
        // A rule may come before what it names, and every rule goes before those of ULPs.
        let all = |kind| blocks.iter().filter(move |it| it.kind == kind);
        all("port-group").try_for_each(|it| self.group(it))?;
        all("qos-level").try_for_each(|it| self.level(it))?;
        all("qos-match-rule").try_for_each(|it| self.rule(it))?;
        for field in all("qos-ulps").flat_map(|it| &it.fields) {
            self.ulp(field).at(field.line)?;
        }
        for Block { line, kind, .. } in all("vlarb-scope").chain(all("sl2vl-scope")) {
            let text = format!("{kind} has no effect, as in OpenSM; the settings give the tables");
            self.warnings.push((*line, text));
        }
        let simple = self.default_sl.map(|sl| Level {
            sl,
            ..Level::default()
        });
        let default = self.level_named("default").cloned().or(simple);
        let missing = "the policy needs a qos-level called DEFAULT, or a default in qos-ulps";
        Ok(Some(Policy {
            default: default.ok_or(missing).at(last.line)?,
            port_groups: std::mem::take(&mut self.groups),
            rules: std::mem::take(&mut self.rules),
        }))
    }
}

/// Returns the warnings too.
fn parse(
    file: &Path,
    text: &str,
    partitions: Option<&Partitions>,
) -> Result<(Option<Policy>, Vec<String>)> {
    let located = |(line, text): Remark| format!("{}: {text}", files::place(file, line));
    let mut reader = Reader {
        partitions,
        ..Reader::default()
    };
    let policy = reader.read(text).map_err(|it| anyhow!(located(it)))?;
    reader.warnings.sort();
    Ok((policy, reader.warnings.into_iter().map(located).collect()))
}

/// `None` if the file has only comments.
pub fn read(file: &Path, partitions: Option<&Partitions>) -> Result<Option<Policy>> {
    let (policy, warnings) = parse(file, &files::read_text(file)?, partitions)?;
    warnings.iter().for_each(|it| log::warn!("{it}"));
    Ok(policy)
}
