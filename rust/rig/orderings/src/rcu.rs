// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `os::rcu`, on loom. A grace period makes a full barrier of each barrier for the compiler.

use crate::model;
use loom::sync::atomic::{fence, Ordering::SeqCst};

pub fn synchronize() {
    fence(SeqCst);
}

pub fn barrier_for_grace_period() {
    if !model::is_weakened() {
        fence(SeqCst);
    }
}
