# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""What a kernel's build folder says about that kernel."""

import os
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Obstacle(Exception):
    """Why the module cannot be built, and what to do about it."""

    cause: str
    cure: str


def wants_rds() -> bool:
    """Whether the module gets its transport. make passes its variables in the environment."""
    return os.environ.get("CONFIG_RUST_IB_RDS") != "n"


def read_config(file: Path) -> dict[str, str]:
    return dict(re.findall(r'^CONFIG_(\w+)="?(.*?)"?$', file.read_text(), re.M))


@dataclass(frozen=True)
class Kernel:
    folder: Path
    # As `uname -r` prints it
    release: str
    # Such as 7.3.8
    version: str
    config: dict[str, str]

    @classmethod
    def at(cls, folder: Path) -> "Kernel":
        generated = folder / "include/generated"
        try:
            release = (generated / "utsrelease.h").read_text().split('"')[1]
            header = (generated / "uapi/linux/version.h").read_text()
            config = read_config(folder / ".config")
        except OSError as error:
            raise Obstacle(
                f"{folder} is not a kernel's build folder: {error.filename} cannot be read",
                "apt install linux-headers-$(uname -r), or name such a folder with KDIR=",
            ) from error
        numbers = re.findall(r"LINUX_VERSION_(?:MAJOR|PATCHLEVEL|SUBLEVEL) (\d+)", header)
        return cls(folder.resolve(), release, ".".join(numbers), config)

    @property
    def series(self) -> str:
        return self.version.rpartition(".")[0]

    @property
    def has_metadata(self) -> bool:
        """Whether Rust code can be compiled against it."""
        return (self.folder / "rust/libkernel.rmeta").exists()

    @property
    def is_complete(self) -> bool:
        """Whether it needs nothing from a separate copy of its source."""
        headers = (self.folder / top / "net/rds/rds.h" for top in (".", "source"))
        return self.has_metadata and (not wants_rds() or any(it.exists() for it in headers))
