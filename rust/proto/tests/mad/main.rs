// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Property tests of the MAD device's formats and bookkeeping.

#[path = "../common/mod.rs"]
mod common;
mod formats;
mod ledger;
