// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! How much memory this process could take: the host's, within its control groups' limits.

use crate::host;
use anyhow::{Context, Result};
use std::path::Path;

const CGROUPS: &str = "/sys/fs/cgroup";

/// The lowest limit of the groups in `membership`, as in `/proc/self/cgroup`, and those above them.
fn cgroup_limit(membership: &str, read: impl Fn(&Path) -> String) -> Option<usize> {
    let of_hierarchy = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let files = match controllers {
            "" => &["memory.max", "memory.high"][..],
            "memory" => &["memory.limit_in_bytes"],
            _ => return None,
        };
        let top = Path::new(CGROUPS).join(controllers);
        let folders = Path::new(group).ancestors().map(|it| top.join(it));
        let files = folders.flat_map(|folder| files.iter().map(move |it| folder.join(it)));
        files.filter_map(|it| read(&it).parse().ok()).min()
    };
    membership.lines().filter_map(of_hierarchy).min()
}

pub fn available() -> Result<usize> {
    let kibibytes = |line: &str| {
        let number = line.strip_prefix("MemAvailable:")?.strip_suffix("kB")?;
        number.trim().parse::<usize>().ok()
    };
    let of_host = host::read("/proc/meminfo").lines().find_map(kibibytes);
    let of_host = of_host.context("/proc/meminfo does not tell the available memory")? << 10;
    let limit = cgroup_limit(&host::read("/proc/self/cgroup"), |it| host::read(it));
    Ok(of_host.min(limit.unwrap_or(usize::MAX)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_holds() {
        let read = |file: &Path| match file.strip_prefix(CGROUPS).unwrap().to_str().unwrap() {
            "a/memory.max" => "500".into(),
            "a/b/memory.max" => "max".into(),
            "a/c/memory.high" => "400".into(),
            "memory/memory.limit_in_bytes" => "300".into(),
            _ => String::new(),
        };
        assert_eq!(cgroup_limit("0::/a/b", read), Some(500));
        assert_eq!(cgroup_limit("0::/a/c", read), Some(400));
        assert_eq!(cgroup_limit("0::/", read), None);
        // A container on version 1 has its own group mounted as the top.
        let version_1 = "5:cpu,cpuacct:/a\n4:memory:/docker/1\n0::/";
        assert_eq!(cgroup_limit(version_1, read), Some(300));
    }
}
