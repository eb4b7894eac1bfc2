// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! RDS sockets, their tables, and traffic that is verified. It works on any RDS transport.

pub mod conform;
pub mod control;
pub mod info;
pub mod memory;
pub mod pattern;
pub mod socket;
