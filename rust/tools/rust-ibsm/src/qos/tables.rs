// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The SL-to-VL and VL arbitration tables that the settings ask for.

use crate::attributes::{SlToVlTable, VlArbitrationBlock};
use serde_json::json;
use std::array;

pub const SLS: usize = 16;
/// An SL that is mapped to it is dropped.
const VL15: u8 = 15;
pub const ENTRIES_PER_BLOCK: usize = 32;
const MOST_ENTRIES: usize = 2 * ENTRIES_PER_BLOCK;

/// Each has tables of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PortKind {
    Adapter,
    /// A switch's enhanced port 0.
    Management,
    /// A switch's other ports.
    External,
    Router,
}

/// The VL of each SL.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SlToVl([u8; SLS]);

/// Pairs of a VL and its weight.
#[derive(Clone, Debug, PartialEq)]
pub struct Arbitration(Vec<[u8; 2]>);

#[derive(Clone, Debug, PartialEq)]
pub struct Tables {
    pub high_limit: u8,
    pub high: Arbitration,
    pub low: Arbitration,
    pub sl_to_vl: SlToVl,
}

/// OpenSM's.
impl Default for Tables {
    fn default() -> Self {
        let weights = |first, others| {
            let weight = |vl| if vl == 0 { first } else { others };
            Arbitration((0..VL15).map(|vl| [vl, weight(vl)]).collect())
        };
        Self {
            high_limit: 0,
            high: weights(4, 0),
            low: weights(0, 4),
            sl_to_vl: SlToVl(array::from_fn(|sl| if sl == 15 { 7 } else { sl as u8 })),
        }
    }
}

impl Tables {
    pub fn to_json(&self) -> serde_json::Value {
        let pairs = |it: &Arbitration| {
            Vec::from_iter(it.0.iter().map(|[vl, weight]| format!("{vl}:{weight}"))).join(",")
        };
        json!({
            "high_limit": self.high_limit,
            "vlarb_high": pairs(&self.high),
            "vlarb_low": pairs(&self.low),
            "sl2vl": self.sl_to_vl.0.map(|it| it.to_string()).join(","),
        })
    }
}

/// A VL that the link lacks loses its upper bits. `operational_vls` is `PortInfo`'s code.
fn fold(vl: u8, operational_vls: u8) -> u8 {
    vl & ((1 << (operational_vls.clamp(1, 5) - 1)) - 1)
}

fn items(text: &str, most: usize) -> Result<Vec<&str>, String> {
    let items = Vec::from_iter(text.trim().trim_end_matches(',').split(','));
    match items.len() {
        count if count > most => Err(format!("expected at most {most} entries, not {count}")),
        _ => Ok(items),
    }
}

fn number(text: &str, what: &str, most: u8) -> Result<u8, String> {
    let number = cli::number(text.trim()).ok().filter(|&it| it <= most);
    number.ok_or_else(|| format!("`{}` is not {what} from 0 to {most}", text.trim()))
}

impl SlToVl {
    /// The SLs that are left out get VL 0.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut vls = [0; SLS];
        for (vl, item) in vls.iter_mut().zip(items(text, SLS)?) {
            *vl = number(item, "a VL", VL15)?;
        }
        Ok(Self(vls))
    }

    /// A bit for each SL that is dropped.
    pub fn dropped(&self) -> u16 {
        let dropped = (0..SLS).filter(|&sl| self.0[sl] == VL15);
        dropped.map(|sl| 1 << sl).sum()
    }

    pub fn for_link(&self, operational_vls: u8) -> SlToVlTable {
        let vl = |sl: usize| match self.0[sl] {
            VL15 => VL15,
            vl => fold(vl, operational_vls),
        };
        let vls = array::from_fn(|at| (vl(2 * at) << 4) | vl(2 * at + 1));
        SlToVlTable { vls }
    }
}

impl Arbitration {
    pub fn parse(text: &str) -> Result<Self, String> {
        let entry = |item: &str| {
            let (vl, weight) = (item.split_once(':'))
                .ok_or_else(|| format!("expected VL:WEIGHT, not `{}`", item.trim()))?;
            Ok([
                number(vl, "a VL", VL15 - 1)?,
                number(weight, "a weight", u8::MAX)?,
            ])
        };
        let entries = items(text, MOST_ENTRIES)?.into_iter().map(entry);
        entries.collect::<Result<_, String>>().map(Self)
    }

    /// The blocks of a table with room for `capacity` entries, each with how many of them it has.
    pub fn for_link(
        &self,
        operational_vls: u8,
        capacity: u8,
    ) -> impl Iterator<Item = (VlArbitrationBlock, usize)> + '_ {
        let capacity = usize::from(capacity).min(MOST_ENTRIES);
        (0..capacity).step_by(ENTRIES_PER_BLOCK).map(move |first| {
            let length = (capacity - first).min(ENTRIES_PER_BLOCK);
            let entries = array::from_fn(|at| match self.0.get(first + at) {
                Some(&[vl, weight]) if at < length => [fold(vl, operational_vls), weight],
                _ => [0, 0],
            });
            (VlArbitrationBlock { entries }, length)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vls_that_a_link_lacks_fold_onto_those_that_it_has() {
        let table = SlToVl::parse("0, 5,15,0xe,").unwrap();
        for (code, expected) in [
            (0, [0, 0xf0]),
            (2, [1, 0xf0]),
            (4, [5, 0xf6]),
            (15, [5, 0xfe]),
        ] {
            assert_eq!(table.for_link(code).vls[..3], [expected[0], expected[1], 0]);
        }
        assert_eq!(table.dropped(), 0b100);
    }

    #[test]
    fn an_arbitration_table_is_cut_to_the_ports_capacity() {
        let text = Vec::from_iter((0..64).map(|it| format!("{}:{}", it % 15, it + 1))).join(",");
        let table = Arbitration::parse(&text).unwrap();
        for (capacity, lengths) in [
            (0, &[][..]),
            (8, &[8]),
            (32, &[32]),
            (33, &[32, 1]),
            (64, &[32, 32]),
            (255, &[32, 32]),
        ] {
            let (blocks, found): (Vec<_>, Vec<_>) = table.for_link(3, capacity).unzip();
            assert_eq!(found, lengths);
            for (at, entry) in (0..).zip(blocks.iter().flat_map(|it| it.entries)) {
                let expected = [at % 15 % 4, at + 1].map(|it| it * u8::from(at < capacity));
                assert_eq!(entry, expected);
            }
        }
        assert!(Arbitration::parse(&(text + ",0:1")).is_err());
    }
}
