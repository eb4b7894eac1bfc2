// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The width and speed of a link.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub lanes: u8,
    /// Of one lane, in Mb/s.
    pub speed: u32,
}

impl Rate {
    /// Of a plain arrow.
    pub const DEFAULT: Self = Self {
        lanes: 4,
        speed: 2_500,
    };

    /// Applies one part of an arrow, such as `12x` or `10G`.
    pub(crate) fn with(self, part: &str) -> Option<Self> {
        let lanes = |lanes| Some(Self { lanes, ..self });
        let speed = |speed| Some(Self { speed, ..self });
        match part.to_ascii_lowercase().as_str() {
            "1x" => lanes(1),
            "2x" => lanes(2),
            "4x" => lanes(4),
            "8x" => lanes(8),
            "12x" => lanes(12),
            "2.5g" => speed(2_500),
            "5g" => speed(5_000),
            "10g" => speed(10_000),
            "14g" => speed(14_000),
            "25g" => speed(25_000),
            _ => None,
        }
    }

    pub fn falls_short_of(self, wanted: Self) -> bool {
        self.lanes < wanted.lanes || self.speed < wanted.speed
    }

    /// Joins two mentions of one link, either of which may have left the default.
    pub(crate) fn or(self, other: Self) -> Self {
        let lanes = if self.lanes == Self::DEFAULT.lanes {
            other.lanes
        } else {
            self.lanes
        };
        Self {
            lanes,
            speed: self.speed.max(other.speed),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x {}G", self.lanes, f64::from(self.speed) / 1000.0)
    }
}
