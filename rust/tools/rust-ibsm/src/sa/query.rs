// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A query's template, and which of its components count.

use mad_port::smp::status;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The status of an answer.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u16)]
pub enum SaStatus {
    BadVersion = status::BAD_VERSION,
    UnsupportedMethod = status::UNSUPPORTED_METHOD,
    UnsupportedAttribute = status::UNSUPPORTED_ATTRIBUTE,
    NoResources = 0x0100,
    Invalid = 0x0200,
    NoRecords = 0x0300,
    TooManyRecords = 0x0400,
    InvalidGid = 0x0500,
    InsufficientComponents = 0x0600,
    Denied = 0x0700,
}

pub struct Refusal {
    pub status: SaStatus,
    /// For the log, if an operator could want to know.
    pub why: Option<String>,
}

impl SaStatus {
    pub fn because(self, why: impl Into<String>) -> Refusal {
        Refusal {
            status: self,
            why: Some(why.into()),
        }
    }
}

impl From<SaStatus> for Refusal {
    fn from(status: SaStatus) -> Self {
        Self { status, why: None }
    }
}

pub trait Record: FromBytes + IntoBytes + Immutable + Copy {
    const ID: u16;
    /// The width in bits of each component, in the order of the mask.
    const COMPONENTS: &[u16];
}

/// Declares a record, with the widths of its components.
macro_rules! record {
    ($name:ident = $id:literal, $widths:tt { $($fields:tt)* }) => {
        #[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C)]
        pub struct $name { $($fields)* }

        impl Record for $name {
            const ID: u16 = $id;
            const COMPONENTS: &[u16] = &$widths;
        }

        const _: () = {
            let (mut bits, mut at) = (0, 0);
            while at < $name::COMPONENTS.len() {
                (bits, at) = (bits + $name::COMPONENTS[at] as usize, at + 1);
            }
            assert!(bits == 8 * size_of::<$name>());
        };
    };
}
pub(super) use record;

#[derive(Clone, Copy)]
pub struct Query<R> {
    pub template: R,
    pub mask: u64,
}

impl<R: Record> Query<R> {
    pub fn new(payload: &[u8], mask: u64) -> Result<Self, SaStatus> {
        let (template, _) = R::read_from_prefix(payload).map_err(|_| SaStatus::Invalid)?;
        (mask >> R::COMPONENTS.len() == 0)
            .then_some(Self { template, mask })
            .ok_or(SaStatus::Invalid)
    }

    pub fn of(template: R, components: &[u32]) -> Self {
        Self {
            template,
            mask: components.iter().map(|it| 1 << it).sum(),
        }
    }

    pub fn has(&self, component: u32) -> bool {
        (self.mask >> component) & 1 != 0
    }

    /// With no other components than these.
    pub fn only(&self, components: &[u32]) -> Self {
        Self {
            mask: self.mask & Self::of(self.template, components).mask,
            ..*self
        }
    }

    pub fn without(&self, component: u32) -> Self {
        Self {
            mask: self.mask & !(1 << component),
            ..*self
        }
    }

    /// Whether `record` equals the template in each component that counts, but for `ignored`.
    pub fn matches(&self, record: &R, ignored: &[u32]) -> bool {
        let bit = |it: &R, at: u16| it.as_bytes()[usize::from(at / 8)] & (0x80 >> (at % 8));
        let mut start = 0;
        (0..).zip(R::COMPONENTS).all(|(component, width)| {
            let mut bits = start..start + width;
            start += width;
            !self.has(component)
                || ignored.contains(&component)
                || bits.all(|at| bit(record, at) == bit(&self.template, at))
        })
    }

    /// The constraints on the MTU and the rate, each by its selector and its byte.
    pub fn mtu_and_rate(
        &self,
        mtu: (u32, u8),
        rate: (u32, u8),
    ) -> Result<[Constraint; 2], Refusal> {
        let checked = |name, (selector, byte): (u32, u8), size: fn(u8) -> u32| match self
            .constraint(selector, byte)
        {
            Constraint::Any => Ok(Constraint::Any),
            constraint if size(byte & VALUE) != 0 => Ok(constraint),
            _ => Err(SaStatus::Invalid.because(format!("{} is no {name}", byte & VALUE))),
        };
        Ok([
            checked("MTU code", mtu, mtu_size)?,
            checked("rate code", rate, rate_size)?,
        ])
    }

    /// The constraint in `byte`, which is the components `selector` and the next.
    pub fn constraint(&self, selector: u32, byte: u8) -> Constraint {
        match (
            self.has(selector + 1),
            self.has(selector).then_some(byte >> 6),
        ) {
            (false, _) | (_, Some(3)) => Constraint::Any,
            (_, Some(0)) => Constraint::Above(byte & VALUE),
            (_, Some(1)) => Constraint::Below(byte & VALUE),
            _ => Constraint::Exactly(byte & VALUE),
        }
    }
}

/// The bits of an MTU, a rate or a lifetime that are not its selector.
pub const VALUE: u8 = 0x3f;
pub const EXACTLY: u8 = 2 << 6;
pub const FLOW_LABEL: u32 = 0xf_ffff;

#[derive(Clone, Copy)]
pub enum Constraint {
    Any,
    Above(u8),
    Below(u8),
    Exactly(u8),
}

impl Constraint {
    /// `size` gives the order of the codes.
    pub fn is_met_by(self, code: u8, size: fn(u8) -> u32) -> bool {
        match self {
            Self::Any => true,
            Self::Above(it) => size(code) > size(it),
            Self::Below(it) => size(code) < size(it),
            Self::Exactly(it) => code == it,
        }
    }

    /// The largest code that meets it and is no larger than `limit`.
    pub fn best(self, limit: u32, size: fn(u8) -> u32) -> Option<u8> {
        let fits = |&code: &u8| (1..=limit).contains(&size(code)) && self.is_met_by(code, size);
        (0..=VALUE).filter(fits).max_by_key(|&code| size(code))
    }
}

/// In bytes, or 0 for an unknown code.
pub fn mtu_size(code: u8) -> u32 {
    if (1..=5).contains(&code) {
        128 << code
    } else {
        0
    }
}

/// In Mb/s, or 0 for an unknown code.
pub fn rate_size(code: u8) -> u32 {
    const GIGABITS_FROM_3: [u32; 22] = [
        10, 30, 5, 20, 40, 60, 80, 120, 14, 56, 112, 168, 25, 100, 200, 300, 28, 50, 400, 600, 800,
        1200,
    ];
    match code {
        ..2 => 0,
        2 => 2_500,
        _ => GIGABITS_FROM_3
            .get(usize::from(code) - 3)
            .map_or(0, |it| it * 1000),
    }
}

pub fn lifetime_size(code: u8) -> u32 {
    u32::from(code) + 1
}
