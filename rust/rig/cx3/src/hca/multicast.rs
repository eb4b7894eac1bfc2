// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The multicast group table: hash buckets whose chains the driver maintains by command.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::error::{CommandResult, Status};
use super::icm::HcaConfig;
use crate::layout::{layout, take, Field, LOW_24, U32};
use crate::packet::Gid;

const NEXT_ENTRY: Field = Field::bits(31, 6);
const BLOCKS_LOOPBACK: Field = Field::bit(30);

layout! {
    /// The start of an entry. A word for each member follows.
    struct Header: 32 bytes {
        next: U32,
        members: U32,
        _reserved: [U32; 2],
        group: Gid,
    }
}

pub struct Member {
    pub qp: u32,
    /// It does not receive what it sends.
    pub blocks_loopback: bool,
}

#[derive(Default)]
pub struct Groups(HashMap<u32, Vec<u8>>);

pub fn bucket(config: &HcaConfig, group: &Gid) -> u32 {
    let mut hasher = DefaultHasher::new();
    group.hash(&mut hasher);
    hasher.finish() as u32 % (1 << config.log_group_buckets)
}

impl Groups {
    pub fn entry(&mut self, config: &HcaConfig, index: u32) -> CommandResult<&mut [u8]> {
        Status::BadIndex.when(
            index >> config.log_groups != 0,
            "the entry is beyond the table",
        )?;
        Ok(self
            .0
            .entry(index)
            .or_insert_with(|| vec![0; 1 << config.log_group_bytes]))
    }

    pub fn members(&self, config: &HcaConfig, group: &Gid) -> Vec<Member> {
        let mut index = bucket(config, group);
        // A chain with a loop ends once it has had the chance to visit every entry.
        for _ in 0..self.0.len() {
            let mut entry = self.0.get(&index).map(Vec::as_slice).unwrap_or_default();
            let Some(header) = take::<Header>(&mut entry) else {
                break;
            };
            if header.group == *group {
                let words = std::iter::from_fn(|| take::<U32>(&mut entry))
                    .take(LOW_24.get(header.members) as usize);
                return words
                    .map(|word| Member {
                        qp: LOW_24.get(word),
                        blocks_loopback: BLOCKS_LOOPBACK.is_set(word),
                    })
                    .collect();
            }
            index = NEXT_ENTRY.get(header.next);
            if index == 0 {
                break;
            }
        }
        Vec::new()
    }
}
