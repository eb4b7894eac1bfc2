// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Binds rdma-core with the `bindgen` program, which building the module needs anyway.

use std::{env, path::Path, process::Command};

const SHIMS: &str = "verbs.c";

fn main() {
    let output = Path::new(&env::var_os("OUT_DIR").expect("set by Cargo")).join("verbs.rs");
    let status = Command::new("bindgen")
        .args([SHIMS, "--rust-target=1.85", "--no-prepend-enum-name"])
        .args([
            "--with-derive-default",
            "--no-doc-comments",
            "--no-debug=.*",
        ])
        .arg("--allowlist-function=shim_.*|mlx4dv_(init_obj|create_qp)|ibv_(modify_qp|destroy_qp)")
        .arg("--allowlist-function=ibv_((get|free)_device_list|(open|close)_device|(de)?alloc_pd)")
        .arg("--allowlist-function=ibv_((create|destroy)_cq|(de)?reg_mr)")
        .arg("--allowlist-type=ibv_(access_flags|qp_init_attr_mask|rereg_mr_flags)")
        .arg("--allowlist-type=mlx4_cqe|mlx4dv_(obj_type|qp_init_attr_mask)|ibv_qp_attr_mask")
        .arg("--allowlist-var=MLX4_CQE_.*|UVERBS_ATTR_F_.*")
        .arg("--allowlist-type=rdma_driver_id|uverbs_(default_objects|methods_(device|mr))")
        .arg("--allowlist-type=uverbs_attrs_(info_handles_id|query_mr_cmd_attr_ids)")
        .arg("--output")
        .arg(output)
        .status()
        .expect("bindgen is installed");
    assert!(
        status.success(),
        "bindgen needs the headers of libibverbs-dev"
    );
    cc::Build::new().file(SHIMS).compile("shims");

    println!("cargo::rerun-if-changed={SHIMS}");
    println!("cargo::rustc-link-lib=mlx4");
    println!("cargo::rustc-link-lib=ibverbs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmlx4exp.so.1");
    // Contexts go on calling into the library after a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
