# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Debian's packages of one kernel release, unpacked."""

import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import cache, sandbox
from .errors import RigError

SERIES = "7.3"
# The release that the tests are known to pass on.
RELEASE = f"{SERIES}.8"
FLAVOUR = "+deb13-amd64"
VERSION_VARIABLE = "RUST_IB_KERNEL"
SOURCE_PACKAGE = f"linux-source-{SERIES}"
BINARY_PACKAGES = ("linux-headers", "linux-modules", "linux-binary-unsigned")


@dataclass(frozen=True)
class DebianKernel:
    """The source, configuration, image and modules of one release."""

    folder: Path

    @property
    def release(self) -> str:
        return (self.folder / "release").read_text()

    @property
    def upstream(self) -> str:
        return self.release.removesuffix(FLAVOUR)

    @property
    def source(self) -> Path:
        return self.folder / SOURCE_PACKAGE

    @property
    def headers(self) -> Path:
        return self.folder / f"root/usr/src/linux-headers-{self.release}"

    @property
    def modules(self) -> Path:
        """The folder that a guest sees as /usr/lib/modules."""
        return self.folder / "root/usr/lib/modules"

    @property
    def image(self) -> Path:
        return next((self.folder / "root").rglob("vmlinuz*"))


def _versions(apt_options: list[str], package: str) -> list[str]:
    """List a package's versions, newest first."""
    table = subprocess.check_output(["apt-cache", *apt_options, "madison", package], text=True)
    return [row.split("|")[1].strip() for row in table.splitlines()]


def _offers(apt_options: list[str]) -> dict[str, list[str]]:
    """The packages of each release that has them all, by its upstream name, newest first."""
    offers: dict[str, list[str]] = {}
    for version in _versions(apt_options, SOURCE_PACKAGE):
        upstream = re.split("[-~]", version)[0]
        binaries = [f"{kind}-{upstream}{FLAVOUR}" for kind in BINARY_PACKAGES]
        if all(version in _versions(apt_options, name) for name in binaries):
            offers.setdefault(upstream, [f"{it}={version}" for it in (SOURCE_PACKAGE, *binaries)])
    return offers


def choose(offered: Sequence[str], wanted: str) -> str:
    """The wanted release while it is offered, and otherwise the first of those that are."""
    if not re.fullmatch(rf"{re.escape(SERIES)}(\.\d+)?", wanted):
        raise RigError(f"{VERSION_VARIABLE}={wanted}: not a release of Linux {SERIES}")
    if not offered:
        raise RigError(f"backports has no complete set of packages for Linux {SERIES}")
    return wanted if wanted in offered else offered[0]


def _refresh_lists(step: cache.Step) -> list[str]:
    """Return the options that keep apt's files in the step's folder `apt`."""
    apt = step.folder / "apt"
    (apt / "partial").mkdir(parents=True)
    apt_options = [
        f"-oDir::State::Lists={apt}",
        f"-oDir::Cache={apt}",
        "-oAcquire::Languages=none",
        "-oAPT::Sandbox::User=root",
    ]
    step.run("apt-get", *apt_options, "--error-on=any", "update")
    return apt_options


def _download(step: cache.Step, wanted: str) -> None:
    apt_options = _refresh_lists(step)
    offers = _offers(apt_options)
    upstream = choose(list(offers), wanted)
    release = f"{upstream}{FLAVOUR}"
    step.run("apt-get", *apt_options, "download", *offers[upstream])
    shutil.rmtree(step.folder / "apt")
    for package in step.folder.glob("*.deb"):
        step.run("dpkg-deb", "--extract", package, "root")
        package.unlink()
    archive = step.folder / f"root/usr/src/{SOURCE_PACKAGE}.tar.xz"
    step.run("tar", "--no-same-owner", "--use-compress-program=xz -T0", "-xf", archive)
    archive.unlink()
    step.run("depmod", "--basedir", "root/usr", release)
    (step.folder / "release").write_text(release)


@functools.cache
def ensure() -> DebianKernel:
    """Return the release in use. Once chosen it stays, so that warm runs need no network."""
    wanted = os.environ.get(VERSION_VARIABLE) or RELEASE
    folder = cache.entry(
        "linux",
        [SERIES, wanted],
        title=f"Debian's Linux {wanted} packages",
        seconds=60,
        fill=lambda step: _download(step, wanted),
    )
    kernel = DebianKernel(folder)
    if kernel.upstream != wanted:
        instead = f"using {kernel.upstream}, the newest of its series"
        print(f"[set-up] backports has no Linux {wanted}: {instead}", file=sys.stderr)
    return kernel


def installable(kernel: DebianKernel) -> list[Path]:
    """The packages that put its source, headers and modules on the Debian tree."""

    def download(step: cache.Step) -> None:
        apt_options = _refresh_lists(step)
        if not (offer := _offers(apt_options).get(kernel.upstream)):
            raise RigError(f"backports has dropped Linux {kernel.upstream}; delete {kernel.folder}")
        *packages, _image = offer
        archives = step.folder / "apt/archives"
        (archives / "partial").mkdir(parents=True)
        apt_options += ["--download-only", "--no-install-recommends", "-oDebug::NoLocking=1"]
        step.run("apt-get", *apt_options, "-y", "-t", "trixie-backports", "install", *packages)
        for package in archives.glob("*.deb"):
            package.rename(step.folder / package.name)
        shutil.rmtree(step.folder / "apt")

    inputs = [kernel.release, str(sandbox.current_tree())]
    title = "Debian's kernel packages, to install"
    return sorted(cache.entry("debs", inputs, title=title, seconds=20, fill=download).glob("*.deb"))
