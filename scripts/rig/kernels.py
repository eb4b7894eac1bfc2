# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The two kernels that guests boot, each with a folder to build modules against."""

import functools
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import cache, debian_kernel, paths
from .errors import RigError

JOBS = f"-j{len(os.sched_getaffinity(0))}"


@dataclass(frozen=True)
class Kernel:
    """A bootable kernel."""

    name: str
    image: Path
    modules: Path
    source: Path
    kdir: Path
    make_variables: tuple[str, ...]


def _compiler_versions(*compilers: str) -> list[str]:
    return [subprocess.check_output([name, "--version"], text=True) for name in compilers]


@functools.cache
def stock() -> Kernel:
    """Debian's own kernel. Its headers lack the Rust metadata, which is made again here."""
    debian = debian_kernel.ensure()
    variables = ("CC=x86_64-linux-gnu-gcc-14", f"KERNELRELEASE={debian.release}")

    def prepare(step: cache.Step) -> None:
        for name in (".config", "Module.symvers"):
            shutil.copy(debian.headers / name, step.folder)
        make = ("make", "-C", debian.source, f"O={step.folder}", JOBS, *variables)
        step.run(*make, "olddefconfig", "modules_prepare")

    kdir = cache.entry(
        "stock",
        [str(debian.folder), debian.release, *_compiler_versions("rustc", "gcc", "bindgen")],
        title="Rust metadata of the stock kernel",
        seconds=120,
        fill=prepare,
    )
    return Kernel("stock", debian.image, debian.modules, debian.source, kdir, variables)


def _settings(config: Path) -> set[str]:
    lines = config.read_text().splitlines()
    return {line for line in lines if line.startswith(("CONFIG_", "# CONFIG_"))}


@functools.cache
def debug() -> Kernel:
    """The same source with KUnit, KASAN, lockdep, kmemleak and DMA debugging."""
    debian = debian_kernel.ensure()
    fragment = paths.CHECKOUT / "kunit/debug.config"
    variables = ("LLVM=1",)

    def build(step: cache.Step) -> None:
        make = ("make", "-C", debian.source, f"O={step.folder}", JOBS, *variables)
        step.run(*make, f"KCONFIG_ALLCONFIG={fragment}", "allnoconfig")
        if lost := _settings(fragment) - _settings(step.folder / ".config"):
            raise RigError(f"{fragment}: these did not take effect: {', '.join(sorted(lost))}")
        # Looking for warnings, which nobody would read, takes a tenth of the compiler's time.
        step.run(*make, "KCFLAGS=-w", "bzImage", "modules")
        step.run(*make, f"INSTALL_MOD_PATH={step.folder}/installed", "modules_install")

    kdir = cache.entry(
        "debug",
        [
            str(debian.folder),
            debian.release,
            *sorted(_settings(fragment)),
            *_compiler_versions("rustc", "clang", "bindgen"),
        ],
        title="debug kernel",
        seconds=20 * 60,
        fill=build,
    )
    image = kdir / "arch/x86/boot/bzImage"
    return Kernel("debug", image, kdir / "installed/lib/modules", debian.source, kdir, variables)


BY_NAME = {"stock": stock, "debug": debug}
