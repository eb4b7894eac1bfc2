# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The initramfs that mounts a guest's root."""

import lzma
import shutil
from pathlib import Path

from . import cache, paths
from .kernels import Kernel

SCRIPTS = [
    paths.CHECKOUT / "scripts/rig/in_guest" / name for name in ("init", "agent.py", "channel.py")
]

# In load order. The debug kernel has them built in.
ROOT_MODULES = ("fs/netfs/netfs", "net/9p/9pnet", "net/9p/9pnet_virtio", "fs/9p/9p")


def ensure(kernel: Kernel) -> Path:
    def pack(step: cache.Step) -> None:
        root = step.folder / "root"
        for folder in ("bin", "modules"):
            (root / folder).mkdir(parents=True)
        shutil.copy(kernel.root / "usr/bin/busybox", root / "bin")
        for script in SCRIPTS:
            shutil.copy(script, root)
        for order, name in enumerate(ROOT_MODULES):
            for packed in kernel.modules.glob(f"*/kernel/{name}.ko.xz"):
                (root / f"modules/{order}.ko").write_bytes(lzma.decompress(packed.read_bytes()))
        step.run("sh", "-c", "cd root && find . | cpio -o -H newc -R 0:0 > ../initramfs")

    inputs = [str(kernel.modules), *ROOT_MODULES, *(script.read_text() for script in SCRIPTS)]
    folder = cache.entry("initramfs", inputs, title="initramfs", seconds=1, fill=pack)
    return folder / "initramfs"
