// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Partitions: who is in which, and which groups each has.

pub mod file;
pub mod groups;
pub mod members;
pub mod policy;
pub mod smps;
