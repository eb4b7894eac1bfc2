// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The mlx4 extension verbs: what an adapter's attributes are, and how receives are sized.

pub mod abi;
pub mod capabilities;
pub mod sizing;
