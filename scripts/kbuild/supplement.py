# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Making what a distribution's headers lack: the Rust metadata, and net/rds/rds.h."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from . import source
from .kernel import Kernel, Obstacle, read_config

PACKAGES = "rust-src flex bison bc pahole libelf-dev libdw-dev libssl-dev"
# These only decide what the kernel's own build links for user space, or how it signs. Debian's
# arm64 kernels have the last two, which would need a compiler for 32-bit Arm.
DISPENSABLE = ("CC_CAN_LINK", "OPENSSL_SUPPORTS_ML_DSA", "COMPAT_VDSO", "THUMB2_COMPAT_VDSO")
JOBS = f"-j{len(os.sched_getaffinity(0))}"


def _make_metadata(kernel: Kernel, tree: Path, output: Path, variables: list[str]) -> None:
    output.mkdir(parents=True)
    for name in (".config", "Module.symvers"):
        shutil.copy(kernel.folder / name, output)
    log = output / "make.log"
    # Our caller's variables are meant for the module's build.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "MFLAGS"))}

    def make(target: str) -> None:
        command = ["make", "-C", str(tree), f"O={output}", JOBS, *variables, target]
        with log.open("a") as out:
            done = subprocess.run(command, stdout=out, stderr=out, env=environment, check=False)
        if done.returncode:
            tail = "".join(log.read_text(errors="replace").splitlines(keepends=True)[-15:])
            raise Obstacle(
                f"`make {target}` failed; {log} ends:\n{tail}", f"apt install {PACKAGES}"
            )

    make("olddefconfig")
    # An option that is dropped for want of a tool can change the layout of a structure.
    kept = {*read_config(output / ".config"), *DISPENSABLE}
    lost = [name for name, value in kernel.config.items() if value == "y" and name not in kept]
    if lost:
        raise Obstacle(
            f"with this machine's tools the kernel's options lose CONFIG_{', '.join(lost[:5])}",
            f"apt install {PACKAGES}",
        )
    make("modules_prepare")


def complete(kernel: Kernel, compilers: list[str], store: Path) -> list[str]:
    """Return make's arguments for a kernel that lacks nothing. What is made is kept in `store`."""
    if kernel.is_complete:
        return ["-C", str(kernel.folder), *compilers]

    origin = source.find(kernel)
    inputs = f"{kernel.config} {kernel.has_metadata} {origin} {origin.stat().st_mtime}"
    folder = store / f"{kernel.release}-{hashlib.sha256(inputs.encode()).hexdigest()[:8]}"
    tree, output, stamp = folder / "source", folder / "prepared", folder / ".complete"
    variables = [*compilers, f"KERNELRELEASE={kernel.release}"]
    if not stamp.exists():
        what = "RDS headers" if kernel.has_metadata else "Rust metadata: 3 minutes on two cores"
        print(f"rust_ib: from {origin}, once: the kernel's {what}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        if kernel.has_metadata:
            source.unpack(kernel, origin, source.RDS_HEADERS, tree)
        else:
            unpacked = source.unpack(kernel, origin, source.ALL, tree)
            _make_metadata(kernel, unpacked, output, variables)
        stamp.touch()
    if kernel.has_metadata:
        headers = (origin if origin.is_dir() else tree) / "net/rds"
        return ["-C", str(kernel.folder), *compilers, f"RDS_HEADERS={headers}"]
    return ["-C", str(output), *variables]
