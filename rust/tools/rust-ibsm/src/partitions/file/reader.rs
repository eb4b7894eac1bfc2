// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What has been read of a partition file so far.

use crate::{
    group_spec::{DEFAULT_MTU, DEFAULT_RATE},
    partitions::policy::{Membership, Policy},
};
use std::{collections::HashSet, net::Ipv6Addr};

#[derive(Clone, Copy)]
pub struct Flags {
    /// These two are as written, which need not be a code.
    pub mtu: u32,
    pub rate: u32,
    /// A bit for each scope.
    pub scopes: u16,
    pub qkey: u32,
    pub tclass: u8,
    pub sl: u8,
    pub has_own_sl: bool,
    pub flow_label: u32,
}

impl Default for Flags {
    fn default() -> Self {
        Self {
            mtu: DEFAULT_MTU.into(),
            rate: DEFAULT_RATE.into(),
            scopes: 0,
            qkey: 0,
            tclass: 0,
            sl: 0,
            has_own_sl: false,
            flow_label: 0,
        }
    }
}

pub fn expand<T: Copy>(words: &[(&str, T)], short: &str) -> Option<T> {
    let found = words.iter().find(|(word, _)| word.starts_with(short));
    found.map(|it| it.1)
}

/// `NAME` or `NAME=VALUE`.
pub type Item<'a> = (&'a str, Option<&'a str>);

/// What stands before a definition's colon.
#[derive(Clone, Copy)]
pub struct Header {
    pub pkey: u16,
    pub membership: Membership,
    pub is_index_0: bool,
    pub flags: Flags,
}

#[derive(Default)]
pub struct Reader {
    pub policy: Policy,
    /// In ascending order.
    pub generated: Vec<u16>,
    pub mgids: HashSet<Ipv6Addr>,
    /// The definition whose `;` is yet to come.
    pub open: Option<Header>,
    pub line: usize,
    pub warnings: Vec<(usize, String)>,
}

impl Reader {
    pub fn warn(&mut self, text: String) {
        self.warnings.push((self.line, text));
    }
}
