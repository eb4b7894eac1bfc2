// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The options for grading routes without a subnet.

use clap::Args;
use std::path::PathBuf;

#[derive(Args, Clone)]
pub struct GradeOptions {
    /// Route the subnet in a file from ibnetdiscover or for ibsim, print the grade of the routes as
    /// JSON, and exit. It needs no port
    #[arg(long, value_name = "FILE", conflicts_with_all = ["check", "plan", "once"])]
    pub grade: Option<PathBuf>,
    /// With --grade, leave out this switch, or the link at this port. A switch goes by its name or
    /// its GUID
    #[arg(long, value_name = "SWITCH[:PORT]", requires = "grade")]
    pub without: Vec<String>,
}
