// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Quality of service: the tables that give each SL its VL and its share of a link, and the policy
//! that gives each path its SL.

pub mod file;
pub mod policy;
pub mod smps;
pub mod tables;
