// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The records that show the tables of switches and ports.

use super::{
    query::{record, Query, Record},
    Sa, LID,
};
use crate::{
    attributes::{PKeyBlock, SlToVlTable, VlArbitrationBlock},
    partitions::smps,
    pkey_table::KEYS_PER_BLOCK,
    port_tables::TableId,
    subnet::{Node, PortId},
};
use mad_port::attribute::{Attribute, Data, SwitchInfo};
use zerocopy::{big_endian::U16, FromZeros};

record! {
    SlToVlRecord = 0x13, [16, 8, 8, 32, 64] {
        lid: U16,
        input: u8,
        output: u8,
        reserved: [u8; 4],
        table: [u8; 8],
    }
}

record! {
    SwitchInfoRecord = 0x14, [16, 16, 16, 16, 16, 16, 8, 8, 8, 5, 1, 2, 16, 16, 1, 1, 1, 1, 1, 11, 16] {
        lid: U16,
        reserved: U16,
        info: SwitchInfo,
    }
}

record! {
    LinearTableRecord = 0x15, [16, 16, 32, 512] {
        lid: U16,
        block: U16,
        reserved: [u8; 4],
        table: Data,
    }
}

record! {
    MulticastTableRecord = 0x17, [16, 4, 3, 9, 32, 512] {
        lid: U16,
        position_and_block: U16,
        reserved: [u8; 4],
        table: Data,
    }
}

record! {
    PKeyTableRecord = 0x33, [16, 16, 8, 24, 512] {
        lid: U16,
        block: U16,
        port: u8,
        reserved: [u8; 3],
        table: Data,
    }
}

record! {
    ArbitrationRecord = 0x36, [16, 8, 8, 32, 512] {
        lid: U16,
        port: u8,
        block: u8,
        reserved: [u8; 4],
        table: Data,
    }
}

const ENTRIES_PER_BLOCK: u8 = 32;

/// The three records of ports have their table at this offset, and as this component.
pub const TABLE_OFFSET: usize = 8;
const TABLE: u32 = 4;

/// Where a record's table comes from.
pub enum Source {
    Known(Data),
    Port(TableId),
}

/// An adapter's LID names its port, so the `numbers` of ports count only on a switch.
fn fits<R: Record>(query: &Query<R>, record: &R, port: PortId, numbers: &[u32]) -> bool {
    let numbers = if port.number == 0 { &[] } else { numbers };
    query.without(TABLE).matches(record, numbers)
}

impl Sa<'_> {
    fn switches(&self, is_given: bool, lid: &mut U16) -> impl Iterator<Item = (U16, &Node)> + '_ {
        let switches = self.addressed(is_given, lid).filter(|it| it.number == 0);
        switches.map(|it| (self.lid_of(it), &self.subnet[it.node]))
    }

    pub(super) fn switch_infos(
        &self,
        mut query: Query<SwitchInfoRecord>,
    ) -> impl Iterator<Item = SwitchInfoRecord> + '_ {
        let switches = self.switches(query.has(LID), &mut query.template.lid);
        let records = switches.filter_map(|(lid, node)| {
            Some(SwitchInfoRecord {
                lid,
                reserved: U16::ZERO,
                info: node.switch?,
            })
        });
        records.filter(move |it| query.matches(it, &[]))
    }

    pub(super) fn linear_tables(
        &self,
        mut query: Query<LinearTableRecord>,
    ) -> impl Iterator<Item = LinearTableRecord> + '_ {
        let switches = self.switches(query.has(LID), &mut query.template.lid);
        let records = switches.flat_map(|(lid, node)| {
            let blocks = (0..).zip(self.tables.unicast_blocks(node.guid()));
            blocks.map(move |(block, table)| LinearTableRecord {
                lid,
                block: U16::new(block),
                reserved: [0; 4],
                table,
            })
        });
        records.filter(move |it| query.matches(it, &[]))
    }

    pub(super) fn multicast_tables(
        &self,
        mut query: Query<MulticastTableRecord>,
    ) -> impl Iterator<Item = MulticastTableRecord> + '_ {
        let switches = self.switches(query.has(LID), &mut query.template.lid);
        let records = switches.flat_map(|(lid, node)| {
            let blocks = self.tables.multicast_blocks(node.guid());
            blocks.map(move |(block, position, table)| MulticastTableRecord {
                lid,
                position_and_block: ((u16::from(position) << 12) | block).into(),
                reserved: [0; 4],
                table,
            })
        });
        records.filter(move |it| query.matches(it, &[]))
    }

    fn at_port(&self, end_port: PortId, attribute: u16, modifier: u32) -> Source {
        Source::Port(TableId {
            port: self.subnet[end_port].guid,
            attribute,
            modifier,
        })
    }

    /// This and the next two give each record without its table.
    pub(super) fn sl_to_vl_tables(
        &self,
        mut query: Query<SlToVlRecord>,
    ) -> impl Iterator<Item = (SlToVlRecord, Source)> + '_ {
        let ends = self.addressed(query.has(LID), &mut query.template.lid);
        ends.flat_map(move |end| {
            let numbers = self.ports_behind(end).map(move |it| it.number - end.number);
            let pairs =
                (numbers.clone()).flat_map(move |to| numbers.clone().map(move |it| (it, to)));
            pairs.filter_map(move |(input, output)| {
                let record = SlToVlRecord {
                    lid: self.lid_of(end),
                    input,
                    output,
                    ..SlToVlRecord::new_zeroed()
                };
                let modifier = u16::from_be_bytes([input, output]).into();
                fits(&query, &record, end, &[1, 2])
                    .then(|| (record, self.at_port(end, SlToVlTable::ID, modifier)))
            })
        })
    }

    /// Blocks 1 and 2 are of low priority, and 3 and 4 of high. One that a port lacks is empty.
    pub(super) fn arbitration_tables(
        &self,
        mut query: Query<ArbitrationRecord>,
    ) -> impl Iterator<Item = (ArbitrationRecord, Source)> + '_ {
        let ends = self.addressed(query.has(LID), &mut query.template.lid);
        let ports = ends.flat_map(|end| self.ports_behind(end).map(move |it| (end, it)));
        ports.flat_map(move |(end, port)| {
            (1..=4).filter_map(move |block: u8| {
                let record = ArbitrationRecord {
                    lid: self.lid_of(end),
                    port: port.number,
                    block,
                    ..ArbitrationRecord::new_zeroed()
                };
                let [high, low] = self.subnet[port].info?.arbitration_capacity;
                let capacity = if block <= 2 { low } else { high };
                let modifier = (u32::from(block) << 16) | u32::from(port.number);
                let source = match capacity > (block - 1) % 2 * ENTRIES_PER_BLOCK {
                    true => self.at_port(end, VlArbitrationBlock::ID, modifier),
                    false => Source::Known(Data::new_zeroed()),
                };
                fits(&query, &record, end, &[1]).then_some((record, source))
            })
        })
    }

    pub(super) fn pkey_tables(
        &self,
        mut query: Query<PKeyTableRecord>,
    ) -> impl Iterator<Item = (PKeyTableRecord, Source)> + '_ {
        let ends = self.addressed(query.has(LID), &mut query.template.lid);
        let ports = ends.flat_map(|end| self.ports_behind(end).map(move |it| (end, it)));
        ports.flat_map(move |(end, port)| {
            let blocks = 0..smps::capacity(self.subnet, port).div_ceil(KEYS_PER_BLOCK);
            blocks.filter_map(move |block| {
                let record = PKeyTableRecord {
                    lid: self.lid_of(end),
                    block: (block as u16).into(),
                    port: port.number,
                    ..PKeyTableRecord::new_zeroed()
                };
                let source = match &self.subnet[port].pkeys {
                    Some(table) => Source::Known(table.block(block).to_data()),
                    None => {
                        self.at_port(end, PKeyBlock::ID, smps::modifier(self.subnet, port, block))
                    }
                };
                fits(&query, &record, end, &[2]).then_some((record, source))
            })
        })
    }
}
