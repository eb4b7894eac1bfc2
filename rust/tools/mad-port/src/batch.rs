// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Many messages in one buffer, laid out as the MAD device takes and gives them.

use crate::smp::PERMISSIVE_LID;
use proto::mad::abi::{self, HEADER_SIZE};
use zerocopy::{FromBytes, IntoBytes};

/// What goes with a MAD: its agent, its peer's address, its timeout and its fate.
pub type UmadHeader = abi::Header;

#[derive(Default)]
pub struct Batch {
    /// Words, so that each record is aligned.
    buffer: Vec<u64>,
    used: usize,
    count: usize,
}

impl Batch {
    /// The umad header of a directed-route request that is sent once.
    pub fn directed(agent: u32, timeout_ms: u32) -> UmadHeader {
        UmadHeader {
            id: agent,
            lid: PERMISSIVE_LID.into(),
            timeout_ms,
            ..UmadHeader::default()
        }
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn clear(&mut self) {
        (self.used, self.count) = (0, 0);
    }

    pub fn push(&mut self, mut umad_header: UmadHeader, mad: &[u8]) {
        let length = HEADER_SIZE + mad.len();
        umad_header.length = length as u32;
        let (head, rest) = self.room(length).split_at_mut(HEADER_SIZE);
        head.copy_from_slice(umad_header.as_bytes());
        rest.copy_from_slice(mad);
        self.keep(1);
    }

    pub fn iter(&self) -> impl Iterator<Item = (UmadHeader, &[u8])> {
        let mut offset = 0;
        (0..self.count).map(move |_| {
            let message = self.message(offset);
            offset = self.after(offset);
            message
        })
    }

    pub(crate) fn message(&self, offset: usize) -> (UmadHeader, &[u8]) {
        let umad_header = self.umad_header(offset);
        let record = &self.buffer.as_bytes()[offset..][..umad_header.length as usize];
        (umad_header, &record[HEADER_SIZE..])
    }

    fn umad_header(&self, offset: usize) -> UmadHeader {
        let read = UmadHeader::read_from_prefix(&self.buffer.as_bytes()[offset..]);
        read.expect("a record starts here").0
    }

    /// Where the record after the one at `offset` starts.
    pub(crate) fn after(&self, offset: usize) -> usize {
        abi::Batch::next_offset(offset, self.umad_header(offset).length as usize)
    }

    /// The records from the one at `offset` on.
    pub(crate) fn records(&mut self, offset: usize) -> &mut [u8] {
        &mut self.buffer.as_mut_bytes()[offset..self.used]
    }

    /// Space after the last record, aligned to 8 bytes.
    pub(crate) fn room(&mut self, bytes: usize) -> &mut [u8] {
        let words = (self.used + bytes).div_ceil(size_of::<u64>());
        self.buffer.resize(words.max(self.buffer.len()), 0);
        &mut self.buffer.as_mut_bytes()[self.used..][..bytes]
    }

    /// The umad header that has been written to the room.
    pub(crate) fn next_umad_header(&self) -> UmadHeader {
        self.umad_header(self.used)
    }

    /// Adds the records that have been written to the room.
    pub(crate) fn keep(&mut self, records: usize) {
        self.used = (0..records).fold(self.used, |offset, _| self.after(offset));
        self.count += records;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_any_length_come_back_as_they_went_in() {
        let mads = [vec![1; 256], vec![2; 57], vec![], vec![3; 1000]];
        let mut batch = Batch::default();
        for mad in &mads {
            batch.push(UmadHeader::default(), mad);
        }
        assert!(batch.iter().map(|(_, mad)| mad).eq(&mads));
        assert_eq!(batch.after(320), 320 + 64 + 64);
    }
}
