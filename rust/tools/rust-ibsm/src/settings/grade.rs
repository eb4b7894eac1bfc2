// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The options for grading routes without a subnet.

use clap::Args;

#[derive(Args, Clone)]
pub struct GradeOptions {}
