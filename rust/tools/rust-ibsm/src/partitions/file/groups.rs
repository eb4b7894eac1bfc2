// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The multicast groups of a partition file.

use super::reader::{expand, Flags, Header, Item, Reader};
use crate::{
    attributes::{DEFAULT_PARTITION, FULL_MEMBER},
    files::{quoted, strtoul},
    group_spec::{in_scope, ipoib_pkey, objection, scope_of, GroupSpec, IPOIB_QKEY, LINK_LOCAL},
    partitions::policy::Group,
};
use anyhow::{ensure, Result};
use std::{net::Ipv6Addr, ops::RangeInclusive};

const MTUS: RangeInclusive<u8> = 1..=5;
const RATES: RangeInclusive<u8> = 2..=24;

#[derive(Clone, Copy)]
enum Flag {
    Mtu,
    Rate,
    Scope,
    QKey,
    TClass,
    Sl,
    FlowLabel,
}

/// In the order in which OpenSM tries an abbreviation.
const FLAGS: [(&str, Flag); 7] = [
    ("mtu", Flag::Mtu),
    ("rate", Flag::Rate),
    ("scope", Flag::Scope),
    ("Q_Key", Flag::QKey),
    ("TClass", Flag::TClass),
    ("sl", Flag::Sl),
    ("FlowLabel", Flag::FlowLabel),
];

/// OpenSM puts the value's low byte into a field whose upper two bits are the selector.
fn code(name: &str, value: u32, codes: RangeInclusive<u8>) -> Result<Option<u8>> {
    // With this bit the selector is "the best that there is", which a file cannot tell.
    ensure!(
        value & 0x40 == 0,
        "{name}={value} is not a code from {} to {}",
        codes.start(),
        codes.end()
    );
    Ok(Some(value as u8 & 0x3f).filter(|it| codes.contains(it)))
}

impl Reader {
    /// Returns false if the item is no flag of groups.
    pub(super) fn group_flag(&mut self, flags: &mut Flags, (name, value): Item) -> bool {
        let Some(flag) = expand(&FLAGS, name) else {
            return false;
        };
        let Some(text) = value else {
            if !name.is_empty() {
                self.warn(format!("{name} has no value, and is ignored"));
            }
            return true;
        };
        let (written, rest) = strtoul(text);
        let mut number = u64::try_from(written).unwrap_or(u64::MAX) as u32;
        let is_word = rest != text && rest.chars().next().is_none_or(char::is_whitespace);
        match flag {
            Flag::Mtu => flags.mtu = number,
            Flag::Rate => flags.rate = number,
            Flag::QKey => flags.qkey = number,
            Flag::TClass => (flags.tclass, number) = (number as u8, number & 0xff),
            Flag::Scope if (1..16).contains(&number) => flags.scopes |= 1 << number,
            Flag::Sl if is_word && number < 16 => {
                (flags.sl, flags.has_own_sl) = (number as u8, true)
            }
            Flag::FlowLabel if is_word && number < 1 << 20 => flags.flow_label = number,
            _ => {
                self.warn(format!("{name} cannot be {}, and is ignored", quoted(text)));
                return true;
            }
        }
        if !is_word || !rest.is_empty() || written != number.into() {
            self.warn(format!("{name} {} counts as {number}", quoted(text)));
        }
        true
    }

    fn leave_out(&mut self, mgid: Ipv6Addr, why: &str) {
        self.warn(format!("the group {mgid} is left out: {why}"));
    }

    fn create(&mut self, pkey: u16, mgid: Ipv6Addr, flags: &Flags) -> Result<()> {
        let mtu = code("mtu", flags.mtu, MTUS)?;
        let (Some(mtu), Some(rate)) = (mtu, code("rate", flags.rate, RATES)?) else {
            let why = format!(
                "mtu={} and rate={} must be codes, from {} to {} and from {} to {}",
                flags.mtu,
                flags.rate,
                MTUS.start(),
                MTUS.end(),
                RATES.start(),
                RATES.end()
            );
            self.leave_out(mgid, &why);
            return Ok(());
        };
        let spec = GroupSpec {
            mgid,
            mlid: 0,
            pkey: pkey | FULL_MEMBER,
            qkey: match flags.qkey {
                0 if ipoib_pkey(mgid).is_some() => IPOIB_QKEY,
                qkey => qkey,
            },
            mtu,
            rate,
            sl: flags.sl,
            tclass: flags.tclass,
            flow_label: flags.flow_label,
            hop_limit: match scope_of(mgid) {
                LINK_LOCAL => 0,
                _ => u8::MAX,
            },
            packet_life: None,
        };
        if self.mgids.contains(&mgid) {
            if !self.policy.groups.iter().any(|it| it.spec == spec) {
                self.warn(format!("the group {mgid} keeps its first definition"));
            }
        } else if let Some(why) = objection(mgid, |it| self.mgids.contains(&it)) {
            self.leave_out(mgid, &why);
        } else {
            let inherits_sl = !flags.has_own_sl;
            self.mgids.insert(mgid);
            self.policy.groups.push(Group { spec, inherits_sl });
        }
        Ok(())
    }

    pub(super) fn broadcast_group(&mut self, header: &Header) -> Result<()> {
        let flags = Flags {
            has_own_sl: false,
            ..header.flags
        };
        if flags.scopes & !(1 << LINK_LOCAL) != 0 {
            self.warn("the broadcast group is link-local whatever the scope".into());
        }
        self.create(header.pkey, GroupSpec::broadcast(header.pkey).mgid, &flags)
    }

    /// Takes the rest of the line, or of the definition, for the group's flags.
    pub(super) fn group(
        &mut self,
        header: &Header,
        text: &str,
        items: &mut dyn Iterator<Item = Item>,
    ) -> Result<()> {
        let mut flags = Flags {
            tclass: 0,
            has_own_sl: false,
            ..header.flags
        };
        for item in items {
            if !self.group_flag(&mut flags, item) {
                let name = quoted(item.0);
                self.warn(format!("{name} is no flag of a group, and is ignored"));
            }
        }
        let Some(mut mgid) = text.parse().ok().filter(Ipv6Addr::is_multicast) else {
            self.warn(format!("{} is not an MGID, and is ignored", quoted(text)));
            return Ok(());
        };
        if let Some(written) = ipoib_pkey(mgid) {
            let pkey = header.pkey | FULL_MEMBER;
            let is_template = written == 0 || mgid == GroupSpec::broadcast(DEFAULT_PARTITION).mgid;
            if written != pkey && !is_template {
                self.leave_out(mgid, &format!("its P_Key is not 0 or {pkey:#06x}"));
                return Ok(());
            }
            if (flags.mtu, flags.rate) != (header.flags.mtu, header.flags.rate) {
                self.leave_out(mgid, "an IP group must have its partition's mtu and rate");
                return Ok(());
            }
            let mut segments = mgid.segments();
            segments[2] = pkey;
            mgid = segments.into();
        }
        if flags.scopes == 0 {
            flags.scopes = 1 << LINK_LOCAL;
            if scope_of(mgid) != LINK_LOCAL {
                self.warn(format!("{mgid} is made link-local, having no scope flag"));
            }
        }
        // An earlier group with the MGID as written also stands for the other scopes.
        if self.mgids.contains(&mgid) && flags.scopes != 1 << scope_of(mgid) {
            self.warn(format!("the group {mgid} keeps its first definition"));
            return Ok(());
        }
        (0..16)
            .filter(|scope| flags.scopes & (1 << scope) != 0)
            .try_for_each(|scope| self.create(header.pkey, in_scope(mgid, scope), &flags))
    }
}
