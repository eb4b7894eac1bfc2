// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The host's InfiniBand ports, as sysfs shows them.

use crate::attribute::capability::IS_SM;
use std::{
    fmt, fs,
    net::Ipv6Addr,
    path::{Path, PathBuf},
};

pub(crate) const CLASSES: &str = "/sys/class";
const IS_SM_DISABLED: u32 = 1 << 10;

/// The best for a manager comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    Active,
    /// It waits for a manager.
    Up,
    Down,
}

/// An InfiniBand port with QP0. Its methods ask the adapter each time.
#[derive(Clone, Debug)]
pub struct LocalPort {
    pub device: String,
    pub number: u8,
    pub guid: u64,
    /// The N of its MAD nodes.
    pub(crate) node: u32,
    /// The adapter's, in sysfs.
    pub(crate) folder: PathBuf,
}

fn read(file: PathBuf) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.trim_end().into())
}

impl LocalPort {
    /// The ports that have an IsSM node in `class`, in the order of those nodes.
    pub(crate) fn list(classes: &Path, class: &str) -> Vec<Self> {
        let entries = fs::read_dir(classes.join(class)).into_iter().flatten();
        let ports = entries.filter_map(|it| Self::of_node(classes, &it.ok()?.path()));
        let mut ports = Vec::from_iter(ports);
        ports.sort_by_key(|it| it.node);
        ports
    }

    fn of_node(classes: &Path, node: &Path) -> Option<Self> {
        let index = node.file_name()?.to_str()?.split_once("issm")?.1;
        let device = read(node.join("ibdev"))?;
        let mut port = Self {
            folder: classes.join("infiniband").join(&device),
            device,
            number: read(node.join("port"))?.parse().ok()?,
            guid: 0,
            node: index.parse().ok()?,
        };
        let gid: Ipv6Addr = port.attribute("gids/0")?.parse().ok()?;
        port.guid = gid.to_bits() as u64;
        // On older kernels, ib_umad gives RoCE ports an IsSM node too.
        (port.attribute("link_layer")? == "InfiniBand").then_some(port)
    }

    fn attribute(&self, name: &str) -> Option<String> {
        read(self.folder.join(format!("ports/{}/{name}", self.number)))
    }

    fn has(&self, capability: u32) -> bool {
        let mask = self.attribute("cap_mask").unwrap_or_default();
        u32::from_str_radix(mask.trim_start_matches("0x"), 16).is_ok_and(|it| it & capability != 0)
    }

    pub fn link(&self) -> Link {
        match self.attribute("state").unwrap_or_default().bytes().next() {
            Some(b'4') => Link::Active,
            Some(b'2' | b'3') => Link::Up,
            _ => Link::Down,
        }
    }

    pub fn has_manager(&self) -> bool {
        self.has(IS_SM)
    }

    /// A virtual machine does not see `physfn`, so there it depends on what the port admits.
    pub fn is_virtual_function(&self) -> bool {
        self.folder.join("device/physfn").exists() || self.has(IS_SM_DISABLED)
    }

    /// For the message that none of `ports` is the one that was asked for.
    pub fn none_fits(ports: &[Self]) -> String {
        let names = Vec::from_iter(ports.iter().map(Self::to_string));
        match names.is_empty() {
            true => "no InfiniBand port: load the adapter's driver, and rust_ib or ib_umad; \
                     a RoCE port has no subnet management"
                .into(),
            false => format!("no such InfiniBand port; there are {}", names.join(", ")),
        }
    }
}

impl fmt::Display for LocalPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (device, number, guid) = (&self.device, self.number, self.guid);
        write!(f, "{device} port {number} ({guid:#018x})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(classes: &Path, name: &str, text: &str) {
        let file = classes.join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, format!("{text}\n")).unwrap();
    }

    #[test]
    fn roce_is_left_out_and_virtual_functions_are_known() {
        let classes = tempfile::tempdir().unwrap();
        let put = |name: String, text| put(classes.path(), &name, text);
        for (node, device, layer, state, mask) in [
            ("issm10", "late", "InfiniBand", "2: INIT", "0x02514868"),
            ("issm2", "early", "InfiniBand", "4: ACTIVE", "0x0251486a"),
            ("issm3", "roce", "Ethernet", "4: ACTIVE", "0x04010000"),
            ("umad4", "no_qp0", "InfiniBand", "4: ACTIVE", "0x02514868"),
            ("issm11", "on_host", "InfiniBand", "1: DOWN", "0x02514868"),
            ("issm12", "in_guest", "InfiniBand", "1: DOWN", "0x2651ec48"),
        ] {
            put(format!("mad/{node}/ibdev"), device);
            put(format!("mad/{node}/port"), "2");
            let gid = "fe80:0000:0000:0000:0002:c903:0000:0012";
            let attributes = ["link_layer", "state", "cap_mask", "gids/0"];
            for (name, text) in attributes.into_iter().zip([layer, state, mask, gid]) {
                put(format!("infiniband/{device}/ports/2/{name}"), text);
            }
        }
        put("infiniband/on_host/device/physfn/vendor".into(), "0x15b3");
        // Its adapter is being removed.
        put("mad/issm5/ibdev".into(), "gone");
        put("mad/issm5/port".into(), "1");

        let ports = LocalPort::list(classes.path(), "mad");
        let facts = ports.iter().map(|it| {
            let flags = (it.has_manager(), it.is_virtual_function());
            (it.device.as_str(), it.link(), flags)
        });
        let expected = [
            ("early", Link::Active, (true, false)),
            ("late", Link::Up, (false, false)),
            ("on_host", Link::Down, (false, true)),
            ("in_guest", Link::Down, (false, true)),
        ];
        assert_eq!(Vec::from_iter(facts), expected);
        assert_eq!(ports[0].to_string(), "early port 2 (0x0002c90300000012)");
    }
}
