// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The ports that have a MAD device, as sysfs lists them.

use anyhow::{ensure, Context, Result};
use std::{fs, path::PathBuf};

pub const CLASS: &str = "/sys/class/rust_ib_mad";
pub const MAD_NODE: &str = "rust_umad";

/// A port, by the number of its nodes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Port(u32);

impl Port {
    /// The port whose MAD node has this name.
    pub fn of_node(name: &str) -> Option<Self> {
        name.strip_prefix(MAD_NODE)?.parse().ok().map(Self)
    }

    pub fn node(&self) -> String {
        format!("{MAD_NODE}{}", self.0)
    }

    pub fn folder(&self) -> PathBuf {
        [CLASS, &self.node()].iter().collect()
    }

    pub fn attribute(&self, name: &str) -> Result<String> {
        let path = self.folder().join(name);
        let text = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
        Ok(text.trim_end().into())
    }
}

/// In order, and at least one.
pub fn all() -> Result<Vec<Port>> {
    let nodes = fs::read_dir(CLASS).ok();
    let nodes = nodes.context("no MAD device: load rust_ib, without mad=0")?;
    let mut ports: Vec<_> = nodes
        .filter_map(|node| Port::of_node(node.ok()?.file_name().to_str()?))
        .collect();
    ensure!(
        !ports.is_empty(),
        "no InfiniBand or RoCE port: load the adapter's driver"
    );
    ports.sort();
    Ok(ports)
}
