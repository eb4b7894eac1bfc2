// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The module's own files, compiled for the host on a `kernel` crate whose atomics are loom's.

#![cfg(test)]
#![allow(dead_code, reason = "the tests use only what is lock-free")]

extern crate self as kernel;
extern crate self as os;

mod atomic;
mod bindings;
mod model;
mod rcu;
mod stand_ins;
mod tests;

#[path = "../../../os/instance.rs"]
pub mod instance;
#[path = "../../../os/softirq/irq_poll.rs"]
mod irq_poll;
#[path = "../../../os/loan.rs"]
pub mod loan;
#[path = "../../../module/rds/news.rs"]
mod news;
#[path = "../../../os/ordered.rs"]
pub mod ordered;
#[path = "../../../os/softirq/poll.rs"]
mod poll;
#[path = "../../../rds/unloading.rs"]
mod unloading;

use stand_ins::{ffi, prelude, processor, sync, task, types};
