// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The attributes of a netlink message.

use netlink_packet_core::{
    parse_ip, parse_ipv6, parse_string, parse_u16, parse_u32, parse_u64, DecodeError, DefaultNla,
    Emitable, NlasIterator, ParseableParametrized,
};
use netlink_packet_generic::{GenlFamily, GenlHeader};
use proto::rds::netlink::{FAMILY, VERSION};
use std::net::{IpAddr, Ipv6Addr};

/// Each getter gives `None` for an attribute that is absent, or is not of its type.
#[derive(Debug)]
pub struct Attributes(Vec<(u16, Vec<u8>)>);

impl Attributes {
    fn parse(bytes: &[u8]) -> Result<Self, DecodeError> {
        let each = NlasIterator::new(bytes).map(|it| it.map(|it| (it.kind(), it.value().into())));
        each.collect::<Result<_, _>>().map(Self)
    }

    fn all(&self, kind: u16) -> impl Iterator<Item = &[u8]> {
        let ours = self.0.iter().filter(move |it| it.0 == kind);
        ours.map(|it| it.1.as_slice())
    }

    pub fn has(&self, kind: u16) -> bool {
        self.all(kind).next().is_some()
    }

    pub fn uint<T: TryFrom<u64>>(&self, kind: u16) -> Option<T> {
        let bytes = self.all(kind).next()?;
        let value = parse_u32(bytes).map(u64::from).or(parse_u64(bytes));
        value.ok()?.try_into().ok()
    }

    pub fn u16(&self, kind: u16) -> Option<u16> {
        parse_u16(self.all(kind).next()?).ok()
    }

    pub fn string(&self, kind: u16) -> Option<String> {
        parse_string(self.all(kind).next()?).ok()
    }

    pub fn address(&self, kind: u16) -> Option<IpAddr> {
        parse_ip(self.all(kind).next()?).ok()
    }

    pub fn gid(&self, kind: u16) -> Option<Ipv6Addr> {
        parse_ipv6(self.all(kind).next()?).ok().map(Into::into)
    }

    pub fn nests(&self, kind: u16) -> impl Iterator<Item = Self> + '_ {
        self.all(kind).filter_map(|it| Self::parse(it).ok())
    }
}

impl ParseableParametrized<[u8], GenlHeader> for Attributes {
    fn parse_with_param(bytes: &[u8], _: GenlHeader) -> Result<Self, DecodeError> {
        Self::parse(bytes)
    }
}

#[derive(Debug)]
pub struct Request {
    pub family: u16,
    pub command: u8,
    pub attributes: Vec<DefaultNla>,
}

impl GenlFamily for Request {
    fn family_name() -> &'static str {
        FAMILY.to_str().expect("it is ASCII")
    }

    fn family_id(&self) -> u16 {
        self.family
    }

    fn command(&self) -> u8 {
        self.command
    }

    fn version(&self) -> u8 {
        VERSION
    }
}

impl Emitable for Request {
    fn buffer_len(&self) -> usize {
        self.attributes.as_slice().buffer_len()
    }

    fn emit(&self, buffer: &mut [u8]) {
        self.attributes.as_slice().emit(buffer)
    }
}
