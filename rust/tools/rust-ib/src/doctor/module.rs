// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Which module is the RDS transport.

use super::check::{fault, ok, warning, Check};
use crate::host;

fn how_to_load(first: &str) -> String {
    let release = host::read("/proc/sys/kernel/osrelease");
    let modules = host::read(format!("/lib/modules/{release}/modules.dep"));
    let must_sign = host::read("/sys/module/module/parameters/sig_enforce") == "Y"
        || host::read("/sys/kernel/security/lockdown").starts_with("none ");
    let load = format!("{first}modprobe rust_ib");
    match (modules.contains("/rust_ib.ko"), must_sign) {
        (false, _) => format!("install it for {release} (see `dkms status`), then: {load}"),
        (true, true) => format!("{load}; this kernel wants it signed with an enrolled key"),
        (true, false) => load,
    }
}

pub fn check() -> Check {
    match (host::transport(), host::is_loaded("rust_ib")) {
        (Some("rust_ib"), _) => ok("rust_ib is the RDS transport"),
        (Some(_), true) => ok("rds_rdma is the RDS transport, and rust_ib is loaded with rds=0"),
        (Some(_), false) => warning(
            "rds_rdma holds the slot of the RDS transport, so rust_ib cannot take it",
            how_to_load("close the RDS sockets; rmmod rds_rdma; "),
        ),
        (None, true) => fault(
            "rust_ib is loaded with rds=0, and there is no other transport",
            "remove rds=0 from /etc/modprobe.d, then: rmmod rust_ib; modprobe rust_ib",
        ),
        (None, false) => fault("rust_ib is not loaded", how_to_load("")),
    }
}
