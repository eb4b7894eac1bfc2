// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The width and speed of a link.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub link_width: u8,
    /// Of one lane, in Mb/s.
    pub speed: u32,
}

impl Rate {
    /// Of a plain arrow.
    pub const DEFAULT: Self = Self {
        link_width: 4,
        speed: 2_500,
    };

    /// Applies one part of an arrow, such as `12x` or `10G`.
    pub(crate) fn with(self, part: &str) -> Option<Self> {
        let link_width = |link_width| Some(Self { link_width, ..self });
        let speed = |speed| Some(Self { speed, ..self });
        match part.to_ascii_lowercase().as_str() {
            "1x" => link_width(1),
            "2x" => link_width(2),
            "4x" => link_width(4),
            "8x" => link_width(8),
            "12x" => link_width(12),
            "2.5g" => speed(2_500),
            "5g" => speed(5_000),
            "10g" => speed(10_000),
            "14g" => speed(14_000),
            "25g" => speed(25_000),
            _ => None,
        }
    }

    pub fn falls_short_of(self, wanted: Self) -> bool {
        self.link_width < wanted.link_width || self.speed < wanted.speed
    }

    /// Joins two mentions of one link, either of which may have left the default.
    pub(crate) fn or(self, other: Self) -> Self {
        let link_width = if self.link_width == Self::DEFAULT.link_width {
            other.link_width
        } else {
            self.link_width
        };
        Self {
            link_width,
            speed: self.speed.max(other.speed),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}x {}G",
            self.link_width,
            f64::from(self.speed) / 1000.0
        )
    }
}
