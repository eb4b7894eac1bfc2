# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Building programs for arm64 guests, against the libraries of their root."""

import functools
from pathlib import Path

from . import build, cache, paths, roots

TARGET = "aarch64-unknown-linux-gnu"
COMPILER = "aarch64-linux-gnu-gcc"
OUTPUT = paths.BUILD / "aarch64"
HOST_ONLY = ("cx3", "rds-sim")


@functools.cache
def tools() -> None:
    """Build the programs into build/aarch64/bin, and the libraries into build/aarch64/lib."""
    root = roots.arm64()
    sysroot = f"--sysroot={root}"
    of_target = TARGET.upper().replace("-", "_")
    variables = {
        f"CARGO_TARGET_{of_target}_LINKER": COMPILER,
        f"CARGO_TARGET_{of_target}_RUSTFLAGS": f"{sysroot}/usr -Clink-arg={sysroot}",
        f"CFLAGS_{TARGET}": sysroot,
        f"BINDGEN_EXTRA_CLANG_ARGS_{TARGET}": f"--target={TARGET} {sysroot}",
    }
    options = [f"--target={TARGET}", "--workspace", *(f"--exclude={it}" for it in HOST_ONLY)]
    with cache.locked(OUTPUT.with_suffix(".lock"), "building the tools for arm64"):
        build.cargo(options, variables)
        build.install_tools(paths.BUILD / "cargo" / TARGET / "release", OUTPUT)


@functools.cache
def c_program(name: str, *libraries: str) -> Path:
    """Build one of the tests' C programs."""
    tools()
    flags = [f"--sysroot={roots.arm64()}", *build.library_flags(*libraries, folder=OUTPUT / "lib")]
    return build.compile_c(OUTPUT / name, build.PROGRAMS / f"{name}.c", *flags, compiler=COMPILER)
