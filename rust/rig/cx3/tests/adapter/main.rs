// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Drives the adapter model through its registers, as a driver would.

mod commands;
mod driver;
mod holds;
mod mappings;
mod notification;
mod protection;
mod strict;
mod transport;
mod verbs;
