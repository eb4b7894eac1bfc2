// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Binds rdma-core with the `bindgen` program, which building the module needs anyway.

use std::{env, path::Path, process::Command};

const SHIMS: &str = "verbs.c";
const HEADERS: &str = "../../../include";

fn main() {
    let output = Path::new(&env::var_os("OUT_DIR").expect("set by Cargo")).join("verbs.rs");
    let status = Command::new("bindgen")
        .args([SHIMS, "--rust-target=1.85", "--no-prepend-enum-name"])
        .args([
            "--with-derive-default",
            "--no-doc-comments",
            "--no-debug=.*",
        ])
        .arg("--allowlist-function=shim_.*|mlx4dv_(init_obj|create_qp)|ibv_(de)?(reg_mr|alloc_pd)")
        .arg("--allowlist-function=ibv_((get|free)_device_list|(open|close|query)_device)")
        .arg("--allowlist-function=ibv_((create|destroy)_(cq|qp|srq)|modify_qp|qp_to_qp_ex)")
        .arg("--allowlist-type=(ibv|mlx4|mlx4dv)_.*")
        .arg("--allowlist-var=(IBV|MLX4|UVERBS_ATTR_F)_.*")
        .arg("--allowlist-type=rdma_driver_id|uverbs_(default_objects|methods_(device|mr))")
        .arg("--allowlist-type=uverbs_attrs_(info_handles_id|query_mr_cmd_attr_ids)")
        .arg("--output")
        .arg(output)
        .args(["--", "-I", HEADERS])
        .status()
        .expect("bindgen is installed");
    assert!(
        status.success(),
        "bindgen needs the headers of libibverbs-dev"
    );
    cc::Build::new()
        .include(HEADERS)
        .file(SHIMS)
        .compile("shims");

    println!("cargo::rerun-if-changed={SHIMS}");
    println!("cargo::rerun-if-changed={HEADERS}/infiniband");
    println!("cargo::rustc-link-lib=mlx4");
    println!("cargo::rustc-link-lib=ibverbs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmlx4exp.so.1");
    // Contexts go on calling into the library after a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
