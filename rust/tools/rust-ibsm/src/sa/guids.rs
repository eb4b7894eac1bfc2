// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A port's table of GUIDs: listing it, and adding or deleting aliases.

use super::{
    query::{record, Query, Record, Refusal, SaStatus},
    Sa, LID,
};
use crate::{
    aliases::{self, Slot, GUIDS_PER_BLOCK},
    attributes::GuidInfo,
    subnet::PortId,
};
use zerocopy::big_endian::U16;

record! {
    GuidInfoRecord = 0x30, [16, 8, 8, 32, 64, 64, 64, 64, 64, 64, 64, 64] {
        lid: U16,
        block: u8,
        reserved: [u8; 5],
        info: GuidInfo,
    }
}

const BLOCK: u32 = 1;
const FIRST_GUID: u32 = 4;

impl Sa<'_> {
    fn guid_record(&self, port: PortId, block: u8) -> GuidInfoRecord {
        GuidInfoRecord {
            lid: self.lid_of(port),
            block,
            reserved: [0; 5],
            info: self.store.aliases.block(self.subnet[port].guid, block),
        }
    }

    pub(super) fn guids(
        &self,
        mut query: Query<GuidInfoRecord>,
    ) -> impl Iterator<Item = GuidInfoRecord> + '_ {
        let records = self
            .addressed(query.has(LID), &mut query.template.lid)
            .flat_map(move |port| {
                (0..aliases::blocks(self.subnet, port)).map(move |it| self.guid_record(port, it))
            });
        records.filter(move |it| query.matches(it, &[]))
    }

    /// The port that a Set or a Delete is about, and its slots, each with its place in the record.
    fn named_slots(
        &self,
        query: &Query<GuidInfoRecord>,
        is_trusted: bool,
    ) -> Result<(PortId, Vec<(usize, Slot)>), Refusal> {
        if !query.has(LID) || !query.has(BLOCK) {
            return Err(SaStatus::InsufficientComponents.because("it names no LID or no block"));
        }
        let (lid, block) = (query.template.lid.get(), query.template.block);
        let port = self.subnet.owner_of(lid);
        let port = (port
            .filter(|&it| self.may_see(it) && block < aliases::blocks(self.subnet, it)))
        .ok_or_else(|| SaStatus::NoRecords.because(format!("LID {lid} has no block {block}")))?;
        if self.requester != Some(port) && !is_trusted {
            return Err(SaStatus::Denied.because("without the SA key a port changes only its own"));
        } else if block == 0 && query.has(FIRST_GUID) {
            return Err(SaStatus::Invalid.because("a port's first GUID is its own"));
        }
        let capacity = aliases::capacity(self.subnet, port);
        let indices = (block * GUIDS_PER_BLOCK..capacity).take(GUIDS_PER_BLOCK.into());
        let slots = indices.map(|it| (self.subnet[port].guid, it)).enumerate();
        let named = slots.filter(|it| query.has(FIRST_GUID + it.0 as u32));
        Ok((port, named.collect()))
    }

    fn is_in_a_group(&self, slot: Slot) -> bool {
        let alias = self.store.aliases.get(slot);
        alias != 0 && (self.groups.by_gid.values()).any(|it| it.members.contains_key(&alias))
    }

    /// 0 asks the SA to choose. One that cannot be had is 0 in the answer, and named beside it.
    pub(super) fn set_guids(
        &mut self,
        query: Query<GuidInfoRecord>,
        is_trusted: bool,
    ) -> Result<(GuidInfoRecord, Option<String>), Refusal> {
        let (port, slots) = self.named_slots(&query, is_trusted)?;
        let (mut declined, mut why) = (Vec::new(), None);
        for (at, slot) in slots {
            let aliases = &self.store.aliases;
            let (held, asked) = (aliases.get(slot), query.template.info.guids[at].get());
            let alias = match asked {
                0 if held == 0 => aliases.unused(self.subnet, slot),
                0 => held,
                _ => asked,
            };
            if alias == held {
                // The host asks again after its adapter's reset, which has emptied the table.
                self.store.aliases.set(slot, alias);
            } else if let Some(owner) = aliases.owner(self.subnet, alias) {
                why = Some(format!(
                    "{} has the GUID {alias:#018x}",
                    self.subnet.name(owner)
                ));
                declined.push(at);
            } else if self.is_in_a_group(slot) {
                why = Some(format!("the alias {held:#018x} is in a multicast group"));
                declined.push(at);
            } else {
                self.store.aliases.set(slot, alias);
            }
        }
        let mut record = self.guid_record(port, query.template.block);
        declined
            .into_iter()
            .for_each(|at| record.info.guids[at].set(0));
        Ok((record, why))
    }

    pub(super) fn delete_guids(
        &mut self,
        query: Query<GuidInfoRecord>,
        is_trusted: bool,
    ) -> Result<GuidInfoRecord, Refusal> {
        let (port, slots) = self.named_slots(&query, is_trusted)?;
        if slots.iter().any(|it| self.is_in_a_group(it.1)) {
            return Err(SaStatus::Denied.because("one of them is in a multicast group"));
        }
        slots
            .into_iter()
            .for_each(|it| self.store.aliases.set(it.1, 0));
        Ok(self.guid_record(port, query.template.block))
    }
}
