# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Finding and unpacking the source that a kernel was built from."""

import os
import re
import subprocess
from pathlib import Path

from .checks import answer
from .kernel import Kernel, Obstacle

ALL = ["--exclude=*/drivers/*.c", "--exclude=*/drivers/gpu/drm/amd/*.h", "--exclude=*.dts*"]
AT_THE_TOP = ["--no-wildcards-match-slash", "--wildcards"]
RDS_HEADERS = [*AT_THE_TOP, "*/net/rds/*.h"]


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


def _makefile(source: Path) -> str:
    """The top one, or nothing. An archive is read only as far as that."""
    if source.is_dir():
        file = source / "Makefile"
        return file.read_text() if file.exists() else ""
    tar = ["tar", "-xOf", str(source), "--occurrence", *AT_THE_TOP, "*/Makefile"]
    return subprocess.run(tar, capture_output=True, text=True, check=False).stdout


def check_version(kernel: Kernel, source: Path) -> None:
    numbers = re.findall(r"^(?:VERSION|PATCHLEVEL|SUBLEVEL) = (\d+)", _makefile(source), re.M)
    version = ".".join(numbers)
    if version != kernel.version:
        found = f"Linux {version}" if version else "no kernel"
        raise Obstacle(f"{source} holds {found}, not Linux {kernel.version}", _cure(kernel))


def unpack(kernel: Kernel, source: Path, parts: list[str], into: Path) -> Path:
    """Return a folder that has at least those parts of the source."""
    check_version(kernel, source)
    if source.is_dir():
        return source
    into.mkdir(parents=True)
    tar = ["tar", "-xf", str(source), "-C", str(into), "--strip-components=1"]
    if subprocess.run([*tar, "--no-same-owner", *parts], check=False).returncode:
        raise Obstacle(f"{source} could not be unpacked into {into}", _cure(kernel))
    return into
