// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A port's P_Keys, and at which index each belongs.

use crate::attributes::{PKeyBlock, DEFAULT_PARTITION, FULL_MEMBER};
use serde::{Deserialize, Serialize};
use std::{array, fmt};

pub const KEYS_PER_BLOCK: usize = 32;

/// Names the partition, whatever the membership. 0 is none.
pub fn base(pkey: u16) -> u16 {
    pkey & !FULL_MEMBER
}

pub fn is_default(pkey: u16) -> bool {
    pkey | FULL_MEMBER == DEFAULT_PARTITION
}

/// By index, without the zeroes at its end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PKeyTable(Box<[u16]>);

impl FromIterator<u16> for PKeyTable {
    fn from_iter<T: IntoIterator<Item = u16>>(keys: T) -> Self {
        let keys = Vec::from_iter(keys);
        let length = keys.iter().rposition(|&it| it != 0).map_or(0, |it| it + 1);
        Self(keys[..length].into())
    }
}

impl PKeyTable {
    /// What a port has after a reset.
    pub fn factory() -> Self {
        Self([DEFAULT_PARTITION].into())
    }

    pub fn is_factory(&self) -> bool {
        *self.0 == [DEFAULT_PARTITION]
    }

    /// The entries that it needs.
    pub fn extent(&self) -> usize {
        self.0.len()
    }

    fn get(&self, index: usize) -> u16 {
        self.0.get(index).copied().unwrap_or(0)
    }

    pub fn keys(&self) -> impl Iterator<Item = u16> + '_ {
        self.0.iter().copied().filter(|&it| base(it) != 0)
    }

    pub fn holds(&self, pkey: u16) -> bool {
        self.keys().any(|it| it == pkey)
    }

    /// Of the partition, in either membership.
    pub fn index_of(&self, pkey: u16) -> Option<usize> {
        let is_same = |&it: &u16| base(it) == base(pkey) && base(it) != 0;
        self.0.iter().position(is_same)
    }

    pub fn is_in(&self, pkey: u16) -> bool {
        self.index_of(pkey).is_some()
    }

    /// Both are in the partition, and at least one is a full member.
    pub fn reaches(&self, other: &Self, pkey: u16) -> bool {
        let full = pkey | FULL_MEMBER;
        (self.holds(full) && other.is_in(pkey)) || (other.holds(full) && self.is_in(pkey))
    }

    /// Our key for a partition in which the two can talk. It is the one that OpenSM chooses.
    pub fn shared_with(&self, other: &Self) -> Option<u16> {
        let is_usable =
            |&it: &u16| other.is_in(it) && (it != base(it) || other.holds(it | FULL_MEMBER));
        self.keys().filter(is_usable).min_by_key(|&it| order(it))
    }

    pub fn block(&self, block: usize) -> PKeyBlock {
        let keys = array::from_fn(|at| self.get(block * KEYS_PER_BLOCK + at).into());
        PKeyBlock { keys }
    }

    /// What an answer has beyond `capacity` means nothing.
    pub fn set_block(&mut self, block: usize, keys: &PKeyBlock, capacity: usize) {
        let entry = |at: usize| match at / KEYS_PER_BLOCK == block {
            true => keys.keys[at % KEYS_PER_BLOCK].get(),
            false => self.get(at),
        };
        let length = self.extent().max((block + 1) * KEYS_PER_BLOCK);
        *self = (0..length.min(capacity)).map(entry).collect();
    }

    /// With a full membership of the default partition, unless there is no room for it.
    pub fn promoted(&self, capacity: usize) -> Self {
        let mut keys = self.0.to_vec();
        keys.resize(capacity.max(keys.len()), 0);
        let index =
            (self.index_of(DEFAULT_PARTITION)).or(keys.iter().position(|&it| base(it) == 0));
        if let Some(index) = index.filter(|_| !self.holds(DEFAULT_PARTITION)) {
            keys[index] = DEFAULT_PARTITION;
        }
        Self::from_iter(keys)
    }

    /// For the switch's port that faces this one, where indices do not matter.
    pub fn packed(&self) -> Self {
        let is_needed = |&it: &u16| it != base(it) || !self.holds(it | FULL_MEMBER);
        self.keys().filter(is_needed).collect()
    }

    /// With the keys of `older` wherever this has none.
    pub fn over(&self, older: &Self) -> Self {
        let entry = |at| {
            Some(self.get(at))
                .filter(|&it| it != 0)
                .unwrap_or(older.get(at))
        };
        (0..self.extent().max(older.extent())).map(entry).collect()
    }
}

impl fmt::Display for PKeyTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = Vec::from_iter(self.0.iter().map(|it| format!("{it:#06x}")));
        write!(f, "[{}]", keys.join(" "))
    }
}

/// OpenSM sorts partitions by their keys in network order, read as a little-endian number.
fn order(pkey: u16) -> (u16, u16) {
    (base(pkey).swap_bytes(), pkey)
}

/// Lays keys out. A QP names its partition by index, so none moves unless `index_0` makes it, and
/// an index is given to another partition only when the table is otherwise full.
pub struct Layout<'a> {
    pub present: &'a PKeyTable,
    /// The last key that each index has had.
    pub past: &'a PKeyTable,
    pub capacity: usize,
    pub index_0: u16,
    /// The two memberships of a partition are different keys.
    pub allows_both: bool,
}

impl Layout<'_> {
    fn is_same(&self, one: u16, other: u16) -> bool {
        one == other || (!self.allows_both && base(one) == base(other))
    }

    /// Returns the table, and the keys that it has no room for.
    pub fn place(&self, mut keys: Vec<u16>) -> (PKeyTable, Vec<u16>) {
        let mut table = vec![0; self.capacity.max(1)];
        // Without the default partition a host cannot reach the SA, so that one is never left out.
        let is_crowded = keys.len() > table.len();
        keys.sort_by_key(|&it| (!(is_crowded && is_default(it)), order(it)));
        if let Some(at) = keys.iter().position(|&it| self.is_same(it, self.index_0)) {
            table[0] = keys.remove(at);
        }
        for earlier in [self.present, self.past] {
            keys.retain(|&key| {
                let was_here = |&at: &usize| table[at] == 0 && self.is_same(earlier.get(at), key);
                let index = (0..earlier.extent().min(table.len())).find(was_here);
                index.inspect(|&at| table[at] = key).is_none()
            });
        }
        let unused = self.present.extent().max(self.past.extent()).max(1);
        keys.retain(|&key| {
            let mut indices = (unused..table.len()).chain(1..table.len());
            let index = indices.find(|&at| table[at] == 0);
            index.inspect(|&at| table[at] = key).is_none()
        });
        (PKeyTable::from_iter(table), keys)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(keys: &[u16]) -> PKeyTable {
        keys.iter().copied().collect()
    }

    fn placed(present: &[u16], past: &[u16], index_0: u16, keys: &[u16]) -> (Vec<u16>, Vec<u16>) {
        let layout = Layout {
            present: &table(present),
            past: &table(past),
            capacity: 5,
            index_0,
            allows_both: false,
        };
        let (table, left_out) = layout.place(keys.into());
        (table.0.into(), left_out)
    }

    #[test]
    fn a_key_keeps_its_index_and_a_free_index_is_not_reused() {
        let present = [0xffff, 0x8009, 0x8002];
        let (keys, _) = placed(&present, &[], 0xffff, &[0x8001, 0x0002, 0x7fff]);
        assert_eq!(keys, [0x7fff, 0, 0x0002, 0x8001]);
        let (keys, _) = placed(&[0xffff], &present, 0xffff, &[0x8001, 0x8009, 0xffff]);
        assert_eq!(keys, [0xffff, 0x8009, 0, 0x8001]);
    }

    #[test]
    fn only_index_0_moves_a_key() {
        let (keys, _) = placed(&[0xffff, 1, 2], &[], 2, &[1, 2, 0xffff]);
        assert_eq!(keys, [2, 1, 0, 0xffff]);
    }

    #[test]
    fn a_full_table_loses_nothing_that_it_has() {
        let present = [0xffff, 5, 9, 7, 8];
        let outcome = placed(&present, &[], 0xffff, &[1, 2, 5, 7, 8, 0xffff]);
        assert_eq!(outcome, (vec![0xffff, 5, 1, 7, 8], vec![2]));
        assert_eq!(table(&[1, 2]).promoted(2), table(&[1, 2]));
        assert_eq!(table(&[1, 2]).promoted(3), table(&[1, 2, 0xffff]));
        assert_eq!(table(&[0, 0x7fff]).promoted(3), table(&[0, 0xffff]));
    }

    #[test]
    fn two_limited_members_share_nothing() {
        let (limited, full) = (table(&[0x7fff, 1]), table(&[0xffff, 0x8001]));
        assert_eq!(limited.shared_with(&limited), None);
        assert_eq!(limited.shared_with(&full), Some(1));
        assert!(limited.reaches(&full, 0x8001) && !limited.reaches(&limited, 0x8001));
        assert!(!table(&[0x8000, 0xffff]).reaches(&table(&[0x8000, 0xffff]), 0x8000));
    }
}
