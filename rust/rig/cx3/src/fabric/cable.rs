// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What a cable can carry, which decides how its link trains.

use clap::{Args, ValueEnum};

/// With their codes in LinkWidthActive.
#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Width {
    #[value(name = "1x")]
    X1 = 1,
    #[default]
    #[value(name = "4x")]
    X4 = 2,
}

/// With their codes in LinkSpeedActive.
#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Speed {
    Sdr = 1,
    Ddr = 2,
    #[default]
    Qdr = 4,
}

#[derive(Args, Clone, Copy, Default)]
pub struct Cable {
    /// The most lanes that train
    #[arg(long, value_enum, default_value_t)]
    pub width: Width,
    /// The highest speed at which they do
    #[arg(long, value_enum, default_value_t)]
    pub speed: Speed,
    /// How many symbol errors each end counts in a second
    #[arg(long, default_value_t)]
    pub symbol_errors: u16,
}
