# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""What must hold before anything is compiled."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from .kernel import Kernel, Obstacle, wants_rds
from .series import SERIES

ARCHITECTURES = ("X86_64", "ARM64")
LARGEST_PAGE_SHIFT = 14
OPTIONS = {
    "RUST": "Rust",
    "RDS": "RDS",
    "INFINIBAND_ADDR_TRANS": "the RDMA connection manager",
}
BACKPORTS = "on Debian 13: apt install -t trixie-backports linux-image-{0} linux-headers-{0}"


def answer(program: str, *arguments: str) -> str:
    """The first line that a program prints, or nothing if it is missing or fails."""
    try:
        command = [*shlex.split(program), *arguments]
        output = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        return ""
    return output.partition("\n")[0]


def _numbers(series: str) -> list[int]:
    return [int(it) for it in series.split(".")]


def check_kernel(kernel: Kernel) -> None:
    backports = BACKPORTS.format("arm64" if "ARM64" in kernel.config else "amd64")
    if kernel.series not in SERIES:
        is_newer = _numbers(kernel.series) > _numbers(SERIES[-1])
        raise Obstacle(
            f"{kernel.release} is Linux {kernel.series}, and rust_ib needs {' or '.join(SERIES)}",
            "upgrade rust_ib, boot such a kernel, or add the series as kernels.rst says"
            if is_newer
            else f"install such a kernel and build for it; {backports}",
        )
    if not any(it in kernel.config for it in ARCHITECTURES) or "CPU_BIG_ENDIAN" in kernel.config:
        raise Obstacle(
            f"{kernel.release} is for neither x86-64 nor little-endian arm64",
            "use rds_rdma on this host; rust_ib on the others works with it",
        )
    if int(kernel.config["PAGE_SHIFT"]) > LARGEST_PAGE_SHIFT:
        raise Obstacle(
            f"{kernel.release} has pages of more than 16 KiB",
            "use a kernel with pages of 4 or 16 KiB, as Debian's are",
        )
    for option, subject in OPTIONS.items():
        if option not in kernel.config and (option != "RDS" or wants_rds()):
            raise Obstacle(
                f"{kernel.release} was built without CONFIG_{option}: {subject}",
                f"use a kernel that has it; {backports}",
            )


def check_rdma_stack(kernel: Kernel, modules: Path = Path("/lib/modules")) -> None:
    """A vendor's ib_core has other structures than the kernel's headers declare."""
    index = modules / kernel.release / "modules.dep"
    found = index.exists() and re.search(r"^(\S*/ib_core\.ko\S*):", index.read_text(), re.M)
    if found and not found[1].startswith("kernel/"):
        raise Obstacle(
            f"a vendor's RDMA stack replaces the kernel's own: {index.parent / found[1]}",
            "uninstall it (ofed_uninstall.sh for MLNX_OFED and DOCA-OFED), then run depmod",
        )


def _rustc(kernel: Kernel) -> str:
    wanted = kernel.config["RUSTC_VERSION_TEXT"]
    # rustup's often comes first on PATH.
    candidates = [os.environ["RUSTC"]] if "RUSTC" in os.environ else ["rustc", "/usr/bin/rustc"]
    for candidate in candidates:
        if answer(candidate, "--version") == wanted:
            return candidate
    found = answer(candidates[0], "--version") or "missing"
    raise Obstacle(
        f"the kernel was built with {wanted}, but {candidates[0]} is {found}",
        "install that compiler (on Debian: apt install rustc rust-src), or name it with RUSTC=",
    )


def _c_compiler(kernel: Kernel) -> str:
    family = "clang" if "CC_IS_CLANG" in kernel.config else "gcc"
    code = int(kernel.config[f"{family.upper()}_VERSION"])
    major, minor = code // 10000, code // 100 % 100
    candidates = [os.environ["CC"]] if "CC" in os.environ else [f"{family}-{major}", family]
    for candidate in candidates:
        is_clang = "clang" in answer(candidate, "--version")
        version = answer(candidate, "-dumpversion" if is_clang else "-dumpfullversion")
        if is_clang == (family == "clang") and version.startswith(f"{major}.{minor}."):
            return candidate
    found = answer(candidates[-1], "--version") or "missing"
    raise Obstacle(
        f"the kernel was built with {kernel.config['CC_VERSION_TEXT']},"
        f" but {candidates[-1]} is {found}",
        f"apt install {family}-{major}, or name it with CC=",
    )


def compilers(kernel: Kernel) -> list[str]:
    """The variables that make Kbuild use the compilers that built the kernel."""
    rustc, compiler = _rustc(kernel), _c_compiler(kernel)
    if not answer(os.environ.get("BINDGEN", "bindgen"), "--version"):
        raise Obstacle("bindgen is missing", "apt install bindgen, or name it with BINDGEN=")
    # Kbuild warns of a compiler that it calls by another name than the kernel's build did.
    recorded = kernel.config["CC_VERSION_TEXT"]
    if "CC" not in os.environ and answer(recorded.split()[0], "--version") == recorded:
        compiler = recorded.split()[0]
    linker = ["LLVM=1"] if "LD_IS_LLD" in kernel.config and "LLVM" not in os.environ else []
    return [f"RUSTC={rustc}", f"CC={compiler}", *linker]
