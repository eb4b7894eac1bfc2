// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Chassis descriptions in IBNL: which chips a system has, how they are wired, which chip's port is
//! behind which panel port, and the directed routes between chips.
//!
//! ```no_run
//! let system = chassis::Library::installed().find("MTS3610")?.build("leaf18=R")?;
//! let (from, to) = (system.chip_named("SYS/leaf1/U1"), system.chip_named("SYS/leaf2/U1"));
//! for exits in system.routes(from.unwrap(), to.unwrap()) {
//!     println!("{exits:?}");
//! }
//! # Ok::<(), chassis::Error>(())
//! ```

#![forbid(unsafe_code)]

mod build;
mod definition;
mod error;
pub mod export;
mod library;
mod parse;
mod rate;
mod routes;
pub mod survey;
mod system;

pub use definition::Definition;
pub use error::{Error, Position};
pub use library::Library;
pub use rate::Rate;
pub use system::{Chip, ChipId, End, Kind, Link, System, Wire};

/// Input past one of these is refused.
pub mod limit {
    pub const FILE_BYTES: usize = 4 << 20;
    pub const NAME_BYTES: usize = 128;
    /// Of boards within boards.
    pub const DEPTH: usize = 16;
    pub const CHIPS: usize = 16_384;
    /// Instances and links, counted once for each time that their board is used.
    pub const PARTS: usize = 1 << 20;
}
