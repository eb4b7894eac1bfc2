// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The chassis, and the panel port, that the user names.

use anyhow::{Context, Result};
use chassis::{Definition, End, Library, System};

#[derive(clap::Args)]
pub struct Choice {
    /// A type, or the path of a file: anything that has a slash or ends in .ibnl
    #[arg(value_name = "TYPE")]
    kind: String,
    /// Boards that are removed (R) or of another variant, as in leaf1=R,leaf2=12x
    #[arg(
        long,
        value_name = "BOARD=MODIFIER,...",
        default_value = "",
        hide_default_value = true
    )]
    cfg: String,
}

impl Choice {
    pub fn build(&self) -> Result<System> {
        let definition = match self.kind.contains('/') || self.kind.ends_with(".ibnl") {
            true => Definition::read(self.kind.as_ref()),
            false => Library::installed().find(&self.kind),
        };
        Ok(definition?.build(&self.cfg)?)
    }
}

pub fn panel_port(system: &System, name: &str) -> Result<End> {
    let found = system.behind_panel_port(name.trim());
    found.with_context(|| {
        format!(
            "{} has no panel port {name}; see `rust-ib chassis ports`",
            system.name()
        )
    })
}
