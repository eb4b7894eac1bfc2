// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The records that describe nodes, ports, links and managers.

use super::{
    query::{record, Query, Record},
    Sa,
};
use crate::{attributes::SmInfo, subnet::PortId};
use mad_port::attribute::{NodeDescription, NodeInfo, PortInfo};
use zerocopy::big_endian::{U16, U32};

record! {
    ClassPortInfo = 0x01, [576] {
        versions: [u8; 2],
        capabilities: U16,
        more_and_response_time: U32,
        redirection_and_traps: [u8; 64],
    }
}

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

const MULTICAST: u16 = 1 << 9;
const MATCHES_CAPABILITIES: u16 = 1 << 13;
const FULL_SENDERS: u32 = 1 << 12;
/// 4.096 us times two to this power.
const RESPONSE_TIME: u32 = 18;

const CAPABILITIES: u32 = 7;
/// In the modifier: a port matches if it has at least the template's capabilities.
const AT_LEAST: u32 = 1 << 31;

impl ClassPortInfo {
    pub fn ours() -> Self {
        Self {
            versions: [1, super::VERSION],
            capabilities: (MULTICAST | MATCHES_CAPABILITIES).into(),
            more_and_response_time: ((FULL_SENDERS << 5) | RESPONSE_TIME).into(),
            redirection_and_traps: [0; 64],
        }
    }
}

impl Sa<'_> {
    fn lid_of(&self, port: PortId) -> U16 {
        self.subnet[self.subnet.end_port(port)].lid.into()
    }

    /// Any of a port's LIDs stands for it.
    fn to_first(&self, lid: &mut U16) {
        *lid = self
            .subnet
            .owner_of(lid.get())
            .map_or(*lid, |it| self.lid_of(it));
    }

    pub(super) fn nodes(
        &self,
        mut query: Query<NodeRecord>,
    ) -> impl Iterator<Item = NodeRecord> + '_ {
        self.to_first(&mut query.template.lid);
        let records =
            self.subnet
                .end_ports()
                .filter(|it| self.may_see(it.0))
                .map(|(id, port, _)| {
                    let node = &self.subnet[id.node];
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
        self.to_first(&mut query.template.lid);
        let records = self
            .subnet
            .ports()
            .filter(|it| self.may_see(it.0))
            .map(|(id, _, info)| {
                let mut info = *info;
                info.m_key.set(0);
                PortInfoRecord {
                    lid: self.lid_of(id),
                    port: id.number,
                    options: 0,
                    info,
                }
            });
        let wanted = query.template.info.capabilities.get();
        let is_loose = query.has(CAPABILITIES) && modifier & AT_LEAST != 0;
        records.filter(move |it| match is_loose {
            true => {
                it.info.capabilities.get() & wanted == wanted && query.matches(it, &[CAPABILITIES])
            }
            false => query.matches(it, &[]),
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
        query: Query<SmInfoRecord>,
    ) -> impl Iterator<Item = SmInfoRecord> + '_ {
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
