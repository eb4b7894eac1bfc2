// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What sysfs and procfs say of this host's adapters and RDS modules.

use serde::Serialize;
use std::{
    collections::BTreeMap,
    fmt, fs,
    net::{IpAddr, Ipv6Addr},
    path::{Path, PathBuf},
};

const DEVICES: &str = "/sys/class/infiniband";
pub const INTERFACES: &str = "/sys/class/net";

/// Empty if it cannot be read: devices come and go, and drivers differ in what they have.
pub fn read(file: impl AsRef<Path>) -> String {
    let bytes = fs::read(file).unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim_end().into()
}

pub fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .map(|it| it.file_name().to_string_lossy().into())
        .collect();
    names.sort();
    names
}

pub fn device_names() -> Vec<String> {
    names_in(DEVICES)
}

pub fn is_loaded(module: &str) -> bool {
    Path::new("/sys/module").join(module).exists()
}

/// The module that is RDS's InfiniBand transport.
pub fn transport() -> Option<&'static str> {
    match read("/sys/module/rust_ib/parameters/rds").as_str() {
        "1" => Some("rust_ib"),
        _ => is_loaded("rds_rdma").then_some("rds_rdma"),
    }
}

/// The parameters and sysctls of both transports, under their full names.
pub fn settings() -> BTreeMap<String, String> {
    let places = [
        ("rust_ib", "/sys/module/rust_ib/parameters"),
        ("rds_rdma", "/sys/module/rds_rdma/parameters"),
        ("net.rds.ib", "/proc/sys/net/rds/ib"),
    ];
    let of = |(prefix, folder): (&'static str, &'static str)| {
        let entry = move |name| (format!("{prefix}.{name}"), read(format!("{folder}/{name}")));
        names_in(folder).into_iter().map(entry)
    };
    places.into_iter().flat_map(of).collect()
}

pub fn is_in_initial_network_namespace() -> bool {
    // Settings of the whole kernel are shown only there.
    Path::new("/proc/sys/net/core/netdev_max_backlog").exists()
}

#[derive(Serialize)]
pub struct Adapter {
    pub device: String,
    model: String,
    firmware: Option<String>,
    node_guid: String,
    description: String,
}

pub fn adapters() -> Vec<Adapter> {
    let describe = |device: String| {
        let attribute = |name| read(format!("{DEVICES}/{device}/{name}"));
        let model = Some(attribute("hca_type")).filter(|it| !it.is_empty());
        Adapter {
            model: model.unwrap_or_else(|| label(&attribute("node_type"))),
            firmware: Some(attribute("fw_ver")).filter(|it| !it.is_empty()),
            node_guid: attribute("node_guid"),
            description: attribute("node_desc"),
            device,
        }
    };
    device_names().into_iter().map(describe).collect()
}

/// Of `4: ACTIVE`, `ACTIVE`.
fn label(text: &str) -> String {
    text.rsplit(": ").next().unwrap_or_default().into()
}

#[derive(Default, Serialize)]
pub struct Port {
    pub device: String,
    pub port: u8,
    pub link_layer: String,
    pub state: String,
    pub physical: String,
    pub rate: String,
    pub lid: Option<u16>,
    pub manager_lid: Option<u16>,
    pub interfaces: Vec<String>,
    pub addresses: Vec<IpAddr>,
}

/// Of a file such as `lid` or `pkey`.
pub fn read_hex(file: impl AsRef<Path>) -> Option<u16> {
    u16::from_str_radix(read(file).trim_start_matches("0x"), 16).ok()
}

impl Port {
    pub fn is_infiniband(&self) -> bool {
        self.link_layer == "InfiniBand"
    }

    pub fn adapter_folder(&self) -> PathBuf {
        Path::new(DEVICES).join(&self.device)
    }

    pub fn folder(&self) -> PathBuf {
        self.adapter_folder().join(format!("ports/{}", self.port))
    }

    /// On InfiniBand, the subnet prefix and then the port's GUID.
    pub fn gid(&self) -> u128 {
        let gid = read(self.folder().join("gids/0")).parse();
        gid.map_or(0, Ipv6Addr::to_bits)
    }

    /// `None` if the adapter does not tell.
    pub fn counter(&self, name: &str) -> Option<u64> {
        read(self.folder().join("counters").join(name)).parse().ok()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.device, self.port)
    }
}

/// The network interfaces whose addresses lead to a port.
fn interfaces_of(port: &Path) -> Vec<String> {
    // RoCE names them.
    let named = port.join("gid_attrs/ndevs");
    let mut found: Vec<_> = (names_in(&named).iter())
        .map(|index| read(named.join(index)))
        .filter(|name| !name.is_empty())
        .collect();
    // An IPoIB interface's hardware address ends with the port's GUID.
    let digits = |file: PathBuf| read(file).replace(':', "");
    let gid = digits(port.join("gids/0"));
    found.extend(names_in(INTERFACES).into_iter().filter(|name| {
        let address = digits([INTERFACES, name, "address"].iter().collect());
        address.len() == 40 && address.get(24..) == gid.get(16..)
    }));
    found.sort();
    found.dedup();
    found
}

pub fn ports() -> Vec<Port> {
    let assigned = if_addrs::get_if_addrs().unwrap_or_default();
    let mut ports = Vec::new();
    for device in device_names() {
        let parent = Path::new(DEVICES).join(&device).join("ports");
        for port in names_in(&parent)
            .iter()
            .filter_map(|it| it.parse::<u8>().ok())
        {
            let folder = parent.join(port.to_string());
            let attribute = |name| read(folder.join(name));
            let lid = |name| read_hex(folder.join(name)).filter(|&it| !matches!(it, 0 | u16::MAX));
            let interfaces = interfaces_of(&folder);
            // An alias such as ib0:1 is the same interface.
            let is_ours = |name: &str| {
                interfaces
                    .iter()
                    .any(|it| name.split(':').next() == Some(it))
            };
            let addresses = assigned.iter().filter(|it| is_ours(&it.name));
            ports.push(Port {
                device: device.clone(),
                port,
                link_layer: attribute("link_layer"),
                state: label(&attribute("state")),
                physical: label(&attribute("phys_state")),
                rate: attribute("rate"),
                lid: lid("lid"),
                manager_lid: lid("sm_lid"),
                addresses: addresses.map(|it| it.ip()).collect(),
                interfaces,
            });
        }
    }
    ports
}

pub fn port_of(address: IpAddr) -> Option<Port> {
    ports()
        .into_iter()
        .find(|it| it.addresses.contains(&address))
}
