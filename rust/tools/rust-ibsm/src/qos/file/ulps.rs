// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The `qos-ulps` section, whose lines are short for rules.

use super::syntax;
use crate::{
    attributes::DEFAULT_PARTITION,
    files::quoted,
    pkey_table::base,
    qos::policy::{PortGroup, Ranges, Rule},
};
use anyhow::{bail, Result};

// A service ID is one of these plus a port number.
const SDP: u64 = 0x1_0000;
const RDMA_CM_TCP: u64 = 0x106_0000;

const RDS_PORT: u64 = 18634;
const ISER_PORT: u64 = 3260;
const LAST_PORT: u64 = 0xffff;

/// The rule for what stands before a line's colon, as in `sdp, port-num 900`. It has no level yet.
pub fn rule(text: &str, groups: &mut Vec<PortGroup>) -> Result<Rule> {
    let (ulp, rest) = text.split_once(',').unwrap_or((text, ""));
    let (ulp, rest) = (ulp.trim().to_lowercase(), rest.trim());
    let end = rest.find(|it: char| it.is_whitespace() || it.is_ascii_digit());
    let (criterion, list) = rest.split_at(end.unwrap_or(rest.len()));
    let ports = |first: u64| syntax::ranges_with(list, "a port number", LAST_PORT, |it| first + it);
    let only = |value: u64| Ranges(vec![value..=value]);
    let mut group = || {
        groups.push(PortGroup {
            port_guids: syntax::guids(list)?,
            ..PortGroup::default()
        });
        anyhow::Ok(vec![groups.len() - 1])
    };
    let mut rule = Rule::default();
    match (ulp.as_str(), criterion) {
        ("sdp", "port-num") => rule.service_ids = ports(SDP)?,
        ("rds" | "iser", "port-num") => rule.service_ids = ports(RDMA_CM_TCP)?,
        ("any", "service-id") => rule.service_ids = syntax::service_ids(list)?,
        ("any" | "ipoib", "pkey") => rule.pkeys = syntax::pkeys(list)?,
        ("any" | "srp", "target-port-guid") => rule.destinations = group()?,
        ("any", "source-port-guid") => rule.sources = group()?,
        // OpenSM's manual says that either end will do, but it needs both.
        ("any", "source-target-port-guid") => {
            rule.sources = group()?;
            rule.destinations = rule.sources.clone();
        }
        ("sdp" | "rds" | "iser", _) if !rest.is_empty() => bail!("{ulp} takes only port-num"),
        ("ipoib", _) if !rest.is_empty() => bail!("ipoib takes only pkey"),
        ("sdp", _) => rule.service_ids = Ranges(vec![SDP..=SDP + LAST_PORT]),
        ("rds", _) => rule.service_ids = only(RDMA_CM_TCP + RDS_PORT),
        ("iser", _) => rule.service_ids = only(RDMA_CM_TCP + ISER_PORT),
        ("ipoib", _) => rule.pkeys = only(base(DEFAULT_PARTITION).into()),
        ("srp", _) => bail!("srp needs target-port-guid"),
        ("any", _) => bail!(
            "any needs service-id, pkey, target-port-guid, source-port-guid or \
             source-target-port-guid"
        ),
        _ => bail!(
            "{} is not default, rds, ipoib, sdp, iser, srp or any",
            quoted(text.trim())
        ),
    }
    Ok(rule)
}
