# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Finding and unpacking the source that a kernel was built from."""

import os
import re
import subprocess
from pathlib import Path

from .checks import answer
from .kernel import Kernel, Obstacle

ALL = ["--exclude=*/drivers/*.c", "--exclude=*/drivers/gpu/drm/amd/*.h", "--exclude=*.dts*"]
RDS_HEADERS = ["--no-wildcards-match-slash", "--wildcards", "*/Makefile", "*/net/rds/*.h"]


def _installed(package: str) -> str:
    return answer("dpkg-query", "--show", "--showformat=${Version}", package)


def _cure(kernel: Kernel) -> str:
    version = _installed(f"linux-headers-{kernel.release}")
    package = f"linux-source-{kernel.series}{version and '='}{version}"
    return f"apt install {package}, or name the source's folder or archive with KSRC="


def find(kernel: Kernel) -> Path:
    """Return a folder or an archive."""
    package = f"linux-source-{kernel.series}"
    source = Path(os.environ.get("KSRC") or f"/usr/src/{package}.tar.xz")
    if not source.exists():
        lacking = "net/rds/rds.h" if kernel.has_metadata else "the Rust metadata"
        raise Obstacle(
            f"{kernel.folder} lacks {lacking}, which comes from the kernel's source,"
            f" and there is no {source}",
            _cure(kernel),
        )
    ours, theirs = _installed(package), _installed(f"linux-headers-{kernel.release}")
    if not os.environ.get("KSRC") and ours and theirs and ours != theirs:
        raise Obstacle(f"{package} is version {ours}, but the kernel is {theirs}", _cure(kernel))
    return source.resolve()


def unpack(kernel: Kernel, source: Path, parts: list[str], into: Path) -> Path:
    """Return a folder that has at least those parts of the source."""
    folder = source
    if not source.is_dir():
        folder = into
        folder.mkdir(parents=True)
        tar = ["tar", "-xf", str(source), "-C", str(folder), "--strip-components=1"]
        if subprocess.run([*tar, "--no-same-owner", *parts], check=False).returncode:
            raise Obstacle(f"{source} could not be unpacked into {folder}", _cure(kernel))
    makefile = folder / "Makefile"
    text = makefile.read_text() if makefile.exists() else ""
    version = ".".join(re.findall(r"^(?:VERSION|PATCHLEVEL|SUBLEVEL) = (\d+)", text, re.M))
    if version != kernel.version:
        found = f"Linux {version}" if version else "no kernel"
        raise Obstacle(f"{source} holds {found}, not Linux {kernel.version}", _cure(kernel))
    return folder
