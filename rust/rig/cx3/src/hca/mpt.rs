// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The memory protection table (MPT): regions, their keys, and every check on an access.
//!
//! Entries live in context memory, because the driver edits them there to re-register a region.

use super::capabilities::{MTT_BYTES, RESERVED_LKEY};
use super::error::{CommandResult, Fault, Status};
use super::icm::{Table, PAGE_SHIFT};
use super::mtt::{Memory, LOG_MAX_PAGE};
use crate::layout::{layout, Field, IntoBytes, U32, U64};
use crate::packet::Span;

layout! {
    pub struct MptEntry: 64 bytes {
        flags: U32,
        _bound_qp: U32,
        /// The key, rotated so that the index comes lowest.
        stored_key: U32,
        domain_and_flags: U32,
        start: U64,
        length: U64,
        _window_fields: [u8; 12],
        mtt: U64,
        mtt_entries: U32,
        page_shift: U32,
        _first_byte_offset: U32,
    }
}

const STATE: Field = Field::bits(31, 28);
const VALID: u32 = 0x0;
const FREE: u32 = 0x3;
const SOFTWARE_OWNED: u32 = 0xf;
const PERMISSIONS: Field = Field::bits(14, 10);
const PHYSICAL: Field = Field::bit(9);
const REGION: Field = Field::bit(8);

const DOMAIN: Field = Field::bits(16, 0);
const MAY_INVALIDATE: Field = Field::bits(25, 24);
const FAST_REGISTRATION: Field = Field::bit(27);

layout! {
    /// The segment of a fast registration work request.
    pub struct FastRegistration: 48 bytes {
        flags: U32,
        key: U32,
        page_list: U64,
        start: U64,
        length: U64,
        _offset: U32,
        page_shift: U32,
        _reserved: [U32; 2],
    }
}

impl FastRegistration {
    const PERMISSIONS: Field = Field::bits(31, 27);
}

/// The values are the bits within both `PERMISSIONS` fields.
#[derive(Clone, Copy)]
pub enum Access {
    LocalRead = 1 << 0,
    LocalWrite = 1 << 1,
    RemoteRead = 1 << 2,
    RemoteWrite = 1 << 3,
    Atomic = 1 << 4,
}

/// On whose behalf an access is made.
#[derive(Clone, Copy)]
pub struct Domain {
    pub number: u32,
    pub may_use_reserved_lkey: bool,
}

fn stored(key: u32) -> u32 {
    key.rotate_right(8)
}

fn require(holds: bool, key: u32, otherwise: &'static str) -> Result<(), Fault> {
    if holds {
        Ok(())
    } else {
        Err(Fault::Key(key, otherwise))
    }
}

impl MptEntry {
    fn is_hardware_owned(&self) -> bool {
        REGION.is_set(self.flags) && matches!(STATE.get(self.flags), VALID | FREE)
    }
}

fn page_bytes(page_shift: U32, key: u32) -> Result<u64, Fault> {
    let possible = u32::from(PAGE_SHIFT)..=u32::from(LOG_MAX_PAGE);
    require(
        possible.contains(&page_shift.get()),
        key,
        "the page size is impossible",
    )?;
    Ok(1 << page_shift.get())
}

impl Memory {
    pub fn enable_mr(&self, index: u32, mut entry: MptEntry) -> CommandResult {
        let slot = self.icm.entry(Table::Mpt, index)?;
        Status::BadResourceState.when(
            self.dma.get::<MptEntry>(slot)?.is_hardware_owned(),
            "the entry is in use",
        )?;
        Status::BadParameter.when(
            !REGION.is_set(entry.flags),
            "memory windows are not offered",
        )?;
        Status::BadParameter.when(
            self.icm.mpt_index(entry.stored_key.get()) != index,
            "the key is another entry's",
        )?;
        if STATE.get(entry.flags) != FREE {
            STATE.set(&mut entry.flags, VALID);
        }
        Ok(self.dma.write(slot, entry.as_bytes())?)
    }

    pub fn disable_mr(&self, index: u32) -> CommandResult {
        let slot = self.icm.entry(Table::Mpt, index)?;
        let mut entry: MptEntry = self.dma.get(slot)?;
        Status::BadResourceState.when(!entry.is_hardware_owned(), "the entry is not in use")?;
        STATE.set(&mut entry.flags, SOFTWARE_OWNED);
        Ok(self.dma.write(slot, entry.as_bytes())?)
    }

    /// The entry that `key` selects, and its host address.
    fn region(&self, domain: Domain, key: u32) -> Result<(MptEntry, u64), Fault> {
        let slot = self.icm.entry(Table::Mpt, self.icm.mpt_index(stored(key)));
        let slot = slot.map_err(|_| Fault::Key(key, "there is no such region"))?;
        let entry: MptEntry = self.dma.get(slot)?;
        require(entry.is_hardware_owned(), key, "there is no such region")?;
        require(
            DOMAIN.get(entry.domain_and_flags) == domain.number,
            key,
            "the region is in another protection domain",
        )?;
        Ok((entry, slot))
    }

    pub fn fast_register(&self, domain: Domain, request: &FastRegistration) -> Result<(), Fault> {
        let key = request.key.get();
        let (mut entry, slot) = self.region(domain, key)?;
        require(
            FAST_REGISTRATION.is_set(entry.domain_and_flags),
            key,
            "the region is not for fast registration",
        )?;
        require(
            STATE.get(entry.flags) == FREE,
            key,
            "the region is still valid",
        )?;
        let page = page_bytes(request.page_shift, key)?;
        let pages = (request.start.get() % page)
            .saturating_add(request.length.get())
            .div_ceil(page);
        require(
            pages <= entry.mtt_entries.get().into(),
            key,
            "the region has too few translation entries",
        )?;
        for index in 0..pages {
            let listed = self.dma.get(
                request
                    .page_list
                    .get()
                    .wrapping_add(index * u64::from(MTT_BYTES)),
            )?;
            self.set_page(entry.mtt.get(), index, listed)?;
        }
        STATE.set(&mut entry.flags, VALID);
        PERMISSIONS.set(
            &mut entry.flags,
            FastRegistration::PERMISSIONS.get(request.flags),
        );
        entry.stored_key.set(stored(key));
        entry.start = request.start;
        entry.length = request.length;
        entry.page_shift = request.page_shift;
        Ok(self.dma.write(slot, entry.as_bytes())?)
    }

    /// A region that is already free may be invalidated again, under any of its keys.
    pub fn invalidate(&self, domain: Domain, key: u32) -> Result<(), Fault> {
        let (mut entry, slot) = self.region(domain, key)?;
        let allowed = MAY_INVALIDATE.is_set(entry.domain_and_flags)
            && FAST_REGISTRATION.is_set(entry.domain_and_flags);
        require(allowed, key, "the region cannot be invalidated")?;
        require(
            STATE.get(entry.flags) == FREE || entry.stored_key == stored(key),
            key,
            "the key is stale",
        )?;
        STATE.set(&mut entry.flags, FREE);
        Ok(self.dma.write(slot, entry.as_bytes())?)
    }

    /// Checks an access, and returns the region unless its addresses are physical.
    pub fn check(
        &self,
        domain: Domain,
        span: Span,
        access: Access,
    ) -> Result<Option<MptEntry>, Fault> {
        let Span {
            key,
            address,
            length,
        } = span;
        let is_local = matches!(access, Access::LocalRead | Access::LocalWrite);
        if length == 0 || key == RESERVED_LKEY && is_local && domain.may_use_reserved_lkey {
            return Ok(None);
        }
        let (entry, _) = self.region(domain, key)?;
        require(
            STATE.get(entry.flags) == VALID,
            key,
            "the region is not registered",
        )?;
        require(entry.stored_key == stored(key), key, "the key is stale")?;
        require(
            PERMISSIONS.get(entry.flags) & access as u32 != 0,
            key,
            "the region does not allow this access",
        )?;
        let end = address
            .checked_sub(entry.start.get())
            .and_then(|offset| offset.checked_add(length as u64));
        require(
            end.is_some_and(|end| end <= entry.length.get()),
            key,
            "the access leaves the region",
        )?;
        Ok(Some(entry).filter(|entry| !PHYSICAL.is_set(entry.flags)))
    }

    /// The host address and length of each contiguous piece of `span`.
    fn translate(
        &self,
        domain: Domain,
        span: Span,
        access: Access,
    ) -> Result<Vec<(u64, usize)>, Fault> {
        let Some(entry) = self.check(domain, span, access)? else {
            return Ok(Vec::from_iter(
                (span.length != 0).then_some((span.address, span.length)),
            ));
        };
        let page = page_bytes(entry.page_shift, span.key)?;
        let mut pieces = Vec::new();
        let mut done = 0;
        while done < span.length {
            let address = span.address.wrapping_add(done as u64);
            let index = (address / page).wrapping_sub(entry.start.get() / page);
            let length = (span.length - done).min((page - address % page) as usize);
            pieces.push((
                self.page(entry.mtt.get(), index)?
                    .wrapping_add(address % page),
                length,
            ));
            done += length;
        }
        Ok(pieces)
    }

    /// Appends the bytes of `span` to `data`.
    pub fn read(
        &self,
        domain: Domain,
        span: Span,
        access: Access,
        data: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        for (address, length) in self.translate(domain, span, access)? {
            let filled = data.len();
            data.resize(filled + length, 0);
            self.dma.read(address, &mut data[filled..])?;
        }
        Ok(())
    }

    /// Fills `span` from the front of `data`, and returns the rest of that.
    pub fn write<'a>(
        &self,
        domain: Domain,
        span: Span,
        access: Access,
        mut data: &'a [u8],
    ) -> Result<&'a [u8], Fault> {
        for (address, length) in self.translate(domain, span.part(0, data.len()), access)? {
            let (piece, rest) = data.split_at(length);
            self.dma.write(address, piece)?;
            data = rest;
        }
        Ok(data)
    }
}
