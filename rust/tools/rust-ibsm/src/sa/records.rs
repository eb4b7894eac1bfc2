// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The records that describe nodes, ports, links and managers.

use super::{
    query::{record, Query, Record},
    Sa, LID,
};
use crate::attributes::SmInfo;
use mad_port::attribute::{NodeDescription, NodeInfo, PortInfo};
use zerocopy::big_endian::U16;

record! {
    NodeRecord = 0x11, [16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512] {
        lid: U16,
        reserved: U16,
        info: NodeInfo,
        description: NodeDescription,
    }
}

record! {
    PortInfoRecord = 0x12, [
        16, 8, 8, 64, 64, 16, 16, 32, 16, 16, 8, 8, 8, 8, 4, 4, 4, 4, 2, 3, 3, 4, 4, 4, 4, 4, 4,
        8, 8, 8, 4, 4, 3, 5, 4, 1, 1, 1, 1, 16, 16, 16, 8, 3, 5, 3, 5, 4, 4, 16, 8, 24, 16,
        4, 4, 3, 5
    ] {
        lid: U16,
        port: u8,
        options: u8,
        info: PortInfo,
    }
}

record! {
    SmInfoRecord = 0x18, [16, 16, 64, 64, 32, 4, 4] {
        lid: U16,
        reserved: U16,
        info: SmInfo,
    }
}

record! {
    LinkRecord = 0x20, [16, 8, 8, 16, 16] {
        from_lid: U16,
        from_port: u8,
        to_port: u8,
        to_lid: U16,
        reserved: U16,
    }
}

/// The requester says there that it knows of extended speeds, which a record always has.
const OPTIONS: u32 = 2;
const CAPABILITIES: u32 = 7;
/// In the modifier: a port matches if it has at least the template's capabilities.
const AT_LEAST: u32 = 1 << 31;

impl Sa<'_> {
    pub(super) fn nodes(
        &self,
        mut query: Query<NodeRecord>,
    ) -> impl Iterator<Item = NodeRecord> + '_ {
        let records = self
            .addressed(query.has(LID), &mut query.template.lid)
            .map(|id| {
                let (node, port) = (&self.subnet[id.node], &self.subnet[id]);
                let mut info = node.info;
                (info.local_port, info.port_guid) = (id.number, port.guid.into());
                NodeRecord {
                    lid: port.lid.into(),
                    reserved: U16::ZERO,
                    info,
                    description: node.description,
                }
            });
        records.filter(move |it| query.matches(it, &[]))
    }

    pub(super) fn ports(
        &self,
        mut query: Query<PortInfoRecord>,
        modifier: u32,
    ) -> impl Iterator<Item = PortInfoRecord> + '_ {
        let records = self
            .addressed(query.has(LID), &mut query.template.lid)
            .flat_map(|it| self.ports_behind(it))
            .filter_map(|id| {
                let mut info = self.subnet[id].info?;
                info.m_key.set(0);
                Some(PortInfoRecord {
                    lid: self.lid_of(id),
                    port: id.number,
                    options: 0,
                    info,
                })
            });
        let wanted = query.template.info.capabilities.get();
        let is_loose = query.has(CAPABILITIES) && modifier & AT_LEAST != 0;
        records.filter(move |it| match is_loose {
            true => {
                it.info.capabilities.get() & wanted == wanted
                    && query.matches(it, &[OPTIONS, CAPABILITIES])
            }
            false => query.matches(it, &[OPTIONS]),
        })
    }

    pub(super) fn links(
        &self,
        mut query: Query<LinkRecord>,
    ) -> impl Iterator<Item = LinkRecord> + '_ {
        self.to_first(&mut query.template.from_lid);
        self.to_first(&mut query.template.to_lid);
        let records = self.subnet.ports().filter_map(|(near, port, _)| {
            let far = port
                .peer
                .filter(|&it| self.may_see(near) && self.may_see(it))?;
            Some(LinkRecord {
                from_lid: self.lid_of(near),
                from_port: near.number,
                to_port: far.number,
                to_lid: self.lid_of(far),
                reserved: U16::ZERO,
            })
        });
        records.filter(move |it| query.matches(it, &[]))
    }

    pub(super) fn managers(
        &self,
        mut query: Query<SmInfoRecord>,
    ) -> impl Iterator<Item = SmInfoRecord> + '_ {
        self.to_first(&mut query.template.lid);
        let all = [self.own]
            .into_iter()
            .chain(self.remote_sms.iter().map(|it| it.info));
        let records = all.filter_map(|mut info| {
            info.key.set(0);
            let port = self
                .subnet
                .by_port_guid
                .get(&info.guid.get())
                .filter(|&&it| self.may_see(it))?;
            Some(SmInfoRecord {
                lid: self.lid_of(*port),
                reserved: U16::ZERO,
                info,
            })
        });
        records.filter(move |it| query.matches(it, &[]))
    }
}
