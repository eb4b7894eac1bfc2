// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Runs the `bindgen` program, which building the module needs anyway.

use std::{env, path::Path, process::Command};

fn generate(name: &str, package: &str, options: &[&str]) {
    let folder = env::var_os("OUT_DIR").expect("set by Cargo");
    let header = format!("{name}.h");
    let status = Command::new("bindgen")
        .args([&header, "--rust-target=1.85", "--no-doc-comments"])
        .args(["--with-derive-default", "--no-debug=.*"])
        .args(options)
        .arg("--output")
        .arg(Path::new(&folder).join(name).with_extension("rs"))
        .status()
        .expect("bindgen is installed");
    assert!(status.success(), "bindgen needs the headers of {package}");
    println!("cargo::rerun-if-changed={header}");
}

fn main() {
    let from_kernel = "rds6?_info_.*|rds_rdma_notify|rds_cmsg_rx_trace|in6_addr.*";
    generate(
        "rds",
        "linux-libc-dev",
        &[
            "--allowlist-file=.*/linux/rds.h",
            "--default-macro-constant-type=signed",
            &format!("--with-derive-custom={from_kernel}=FromBytes,Immutable"),
        ],
    );
    let requests = "rdma_ucm_(cmd_hdr|create_id|resolve_addr|resolve_route|get_event)";
    generate(
        "ucma",
        "linux-libc-dev",
        &[
            &format!("--allowlist-type={requests}|rdma_ucm_(create_id_resp|event_resp|port_space)"),
            "--allowlist-var=RDMA_USER_CM_CMD_.*",
            "--no-prepend-enum-name",
            "--opaque-type=__kernel_sockaddr_storage",
            &format!(
                "--with-derive-custom={requests}|__kernel_sockaddr_storage=IntoBytes,Immutable"
            ),
            "--with-derive-custom=__kernel_sockaddr_storage=FromBytes",
        ],
    );
    generate(
        "umad",
        "libibumad-dev",
        &[
            "--dynamic-loading=Libibumad",
            "--dynamic-link-require-all",
            "--allowlist-function=umad_((get|release|open|close)_port|get_issm_path)",
            "--allowlist-function=umad_(size|register|send|recv|poll)",
        ],
    );
}
