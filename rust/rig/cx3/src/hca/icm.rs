// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Context memory (ICM): host pages that the driver lends to the adapter for its tables.

use std::collections::HashMap;

use super::capabilities::{CONTEXT_BYTES, MAX_ICM_BYTES, MPT_BYTES, QP_CONTEXT_BYTES};
use super::error::{CommandResult, Fault, Status};
use crate::layout::{layout, Field, FromZeros, U16, U32, U64};

pub const PAGE_SHIFT: u8 = 12;
pub const PAGE_BYTES: u64 = 1 << PAGE_SHIFT;

layout! {
    /// One entry in the mailbox of MAP_FA, MAP_ICM_AUX or MAP_ICM.
    pub struct Chunk: 16 bytes {
        icm_address: U64,
        host_address_and_log_pages: U64,
    }
}

impl Chunk {
    /// Far more than a driver's page allocator hands out in one piece.
    const LOG_MAX_PAGES: u64 = 16;

    pub fn pages(&self) -> CommandResult<u64> {
        let log_pages = self.host_address_and_log_pages.get() % PAGE_BYTES;
        Status::BadParameter.when(log_pages > Self::LOG_MAX_PAGES, "a chunk is too large")?;
        let misaligned = self.host_address() % (PAGE_BYTES << log_pages) != 0;
        Status::BadParameter.when(misaligned, "a chunk is not aligned to its size")?;
        Ok(1 << log_pages)
    }

    fn host_address(&self) -> u64 {
        self.host_address_and_log_pages.get() & !(PAGE_BYTES - 1)
    }
}

layout! {
    /// The address of a table, whose alignment leaves room for the logarithm of its entries.
    struct TableBase: 8 bytes {
        base_and_log_entries: U64,
    }
}

layout! {
    /// The mailbox of INIT_HCA and QUERY_HCA. Each gap is named after its offset.
    pub struct HcaConfig: 0x130 bytes {
        version: u8,
        _001: [u8; 0xb],
        pub clock_mhz: U16,
        _00e: [u8; 6],
        flags: U32,
        _018: [u8; 0x18],
        qps: TableBase,
        _038: [u8; 0x10],
        srqs: TableBase,
        cqs: TableBase,
        wide_entries: U32,
        _05c: [u8; 0x24],
        eqs: TableBase,
        _088: [u8; 8],
        reads: TableBase,
        _098: [u8; 0x3b],
        pub log_group_bytes: u8,
        _0d4: [u8; 3],
        pub log_group_buckets: u8,
        unicast_steering: u8,
        _0d9: [u8; 2],
        pub log_groups: u8,
        _0dc: [u8; 0x14],
        mpt_base: U64,
        memory_windows: u8,
        _0f9: [u8; 2],
        log_mpts: u8,
        _0fc: [u8; 4],
        mtt_base: U64,
        _108: [u8; 0x23],
        log_doorbell_page: u8,
        _12c: [u8; 4],
    }
}

impl HcaConfig {
    const VERSION: u8 = 2;
    /// The only flag that goes with the capabilities on offer.
    const CHECK_UD_PORT: u32 = 1;
    const LOG_ENTRIES: Field = Field::bits(4, 0);
    const LOG_MAX_ENTRIES: u8 = 24;

    pub fn check(&self) -> CommandResult {
        let bad = Status::BadParameter;
        bad.when(self.version != Self::VERSION, "unknown version")?;
        let extras = self.flags.get() & !Self::CHECK_UD_PORT != 0
            || self.wide_entries != 0
            || self.unicast_steering | self.memory_windows | self.log_doorbell_page != 0;
        bad.when(
            extras,
            "it enables a feature that the adapter does not offer",
        )?;
        let groups_fit = (7..=12).contains(&self.log_group_bytes)
            && self.log_group_buckets <= self.log_groups.min(16);
        bad.when(!groups_fit, "the multicast table has an impossible shape")?;
        Status::ExceedsLimit.when(
            self.log_mpts.max(self.log_groups) > Self::LOG_MAX_ENTRIES,
            "a table is too large",
        )
    }

    /// The logarithm of how many READs and atomics each queue pair has room to answer.
    pub fn log_reads(&self) -> u8 {
        Self::split(self.reads).1
    }

    fn split(table: TableBase) -> (u64, u8) {
        let word = table.base_and_log_entries.get();
        let log_entries = Self::LOG_ENTRIES.byte(word as u32);
        (word - u64::from(log_entries), log_entries)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Table {
    Qp,
    Srq,
    Cq,
    Eq,
    Mpt,
}

pub struct Icm {
    /// The host address of each mapped page.
    pages: HashMap<u64, u64>,
    pub config: HcaConfig,
}

impl Default for Icm {
    fn default() -> Self {
        Self {
            pages: HashMap::new(),
            config: HcaConfig::new_zeroed(),
        }
    }
}

impl Icm {
    /// The size that the driver declared is no limit: it maps its EQ table past that.
    pub fn map(&mut self, chunk: &Chunk) -> CommandResult {
        let address = chunk.icm_address.get();
        let fits = address % PAGE_BYTES == 0 && address < MAX_ICM_BYTES;
        Status::BadParameter.when(!fits, "the pages lie outside context memory")?;
        let numbers = address / PAGE_BYTES..address / PAGE_BYTES + chunk.pages()?;
        let taken = numbers
            .clone()
            .any(|number| self.pages.contains_key(&number));
        Status::BadParameter.when(taken, "a page is mapped already")?;
        self.pages.extend(
            numbers
                .zip(0..)
                .map(|(number, nth)| (number, chunk.host_address() + nth * PAGE_BYTES)),
        );
        Ok(())
    }

    /// The driver unmaps whole chunks of a table even if it mapped less, so holes are allowed.
    pub fn unmap(&mut self, address: u64, pages: u32) -> CommandResult {
        let numbers = address / PAGE_BYTES..address / PAGE_BYTES + u64::from(pages);
        let before = self.pages.len();
        self.pages.retain(|number, _| !numbers.contains(number));
        Status::BadParameter.when(self.pages.len() == before, "none of the pages is mapped")
    }

    fn host_address(&self, base: u64, offset: u64) -> Result<u64, Fault> {
        let address = base.wrapping_add(offset);
        let page = self
            .pages
            .get(&(address / PAGE_BYTES))
            .ok_or(Fault::IcmNotMapped(address))?;
        Ok(page + address % PAGE_BYTES)
    }

    /// The host address of a table's entry.
    pub fn entry(&self, table: Table, index: u32) -> CommandResult<u64> {
        let config = &self.config;
        let ((base, log_entries), bytes) = match table {
            Table::Qp => (HcaConfig::split(config.qps), QP_CONTEXT_BYTES),
            Table::Srq => (HcaConfig::split(config.srqs), CONTEXT_BYTES),
            Table::Cq => (HcaConfig::split(config.cqs), CONTEXT_BYTES),
            Table::Eq => (HcaConfig::split(config.eqs), CONTEXT_BYTES),
            Table::Mpt => ((config.mpt_base.get(), config.log_mpts), MPT_BYTES),
        };
        Status::BadIndex.when(index >> log_entries != 0, "the number is beyond its table")?;
        Ok(self.host_address(base, u64::from(index) * u64::from(bytes))?)
    }

    /// The index that a key selects. Its other bits only tell one use of the entry from the next.
    pub fn mpt_index(&self, stored_key: u32) -> u32 {
        stored_key & ((1 << self.config.log_mpts) - 1)
    }

    /// The host address of the translation entry at byte `offset` of its table.
    pub fn mtt_entry(&self, offset: u64) -> Result<u64, Fault> {
        self.host_address(self.config.mtt_base.get(), offset)
    }
}
