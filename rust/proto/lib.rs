// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Wire formats and state machines. Nothing here does I/O, allocates or panics.
//!
//! Kbuild links this crate into the module, and Cargo builds it for the tests on the host.

// Kbuild adds the attribute itself.
#![cfg_attr(not(MODULE), no_std)]
#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

pub mod exp;
pub mod mad;
pub mod rds;
