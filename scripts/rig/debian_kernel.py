# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Debian's kernel packages, unpacked into the cache."""

import functools
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kbuild.series import SERIES

from . import apt, cache, sandbox
from .errors import RigError

# The release that the tests are known to pass on.
RELEASE = "7.3.8"
VERSION_VARIABLE = "RUST_IB_KERNEL"
BINARY_PACKAGES = ("linux-headers", "linux-modules", "linux-binary-unsigned")
FLAVOUR = "amd64"


@dataclass(frozen=True)
class DebianKernel:
    """The source, configuration, image and modules of one flavour of one release."""

    folder: Path
    source: Path

    @property
    def release(self) -> str:
        return (self.folder / "release").read_text()

    @property
    def upstream(self) -> str:
        return self.release.partition("+")[0]

    @property
    def series(self) -> str:
        return series_of(self.upstream)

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


@dataclass(frozen=True)
class Offer:
    """The packages of one release, as `apt-get` takes them."""

    release: str
    source: str
    binaries: list[str]


def series_of(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _offers(archive: apt.Archive, flavour: str = FLAVOUR) -> dict[str, Offer]:
    """Each release that has all its packages, by its upstream name, newest first."""
    offers: dict[str, Offer] = {}
    for series in reversed(SERIES):
        source = f"linux-source-{series}"
        for version in archive.versions(source):
            upstream = re.split("[-~]", version)[0]
            for name in archive.names(f"linux-headers-{upstream}+"):
                if not (found := re.fullmatch(rf"linux-headers-([^-]+-{flavour})", name)):
                    continue
                binaries = [f"{kind}-{found[1]}" for kind in BINARY_PACKAGES]
                if all(version in archive.versions(it) for it in binaries):
                    pinned = [f"{it}={version}" for it in binaries]
                    offers.setdefault(upstream, Offer(found[1], f"{source}={version}", pinned))
    return offers


def choose(offered: Sequence[str], wanted: str, *, may_leave_series: bool = False) -> str:
    """The wanted release while it is offered, and otherwise the newest of its series."""
    if wanted in offered:
        return wanted
    candidates = [it for it in offered if series_of(it) == series_of(wanted)]
    if candidates := candidates or (list(offered) if may_leave_series else []):
        return candidates[0]
    instead = f"; {VERSION_VARIABLE} may name {', '.join(offered)}" if offered else ""
    raise RigError(f"Debian has no complete set of packages for Linux {series_of(wanted)}{instead}")


def _unpack(step: cache.Step, offer: Offer) -> None:
    apt.extract(step)
    step.run("depmod", "--basedir", "root/usr", offer.release)
    (step.folder / "release").write_text(offer.release)


def _download(step: cache.Step, wanted: str, suite: str, may_leave_series: bool) -> None:
    with apt.archive(step, suite, "amd64") as archive:
        offers = _offers(archive)
        offer = offers[choose(list(offers), wanted, may_leave_series=may_leave_series)]
        archive.download(offer.source, *offer.binaries)
    _unpack(step, offer)
    source = next(step.folder.glob("root/usr/src/linux-source-*.tar.xz"))
    step.run("tar", "--no-same-owner", "--use-compress-program=xz -T0", "-xf", source)
    source.unlink()


@functools.cache
def of(wanted: str, suite: str = apt.BACKPORTS, *, may_leave_series: bool = False) -> DebianKernel:
    """A release, or a series' newest. Once chosen it stays, so that warm runs need no network."""
    if not re.fullmatch(r"\d+\.\d+(\.\d+)?", wanted) or series_of(wanted) not in SERIES:
        raise RigError(f"{wanted} is not a series or a release of Linux {' or '.join(SERIES)}")
    folder = cache.entry(
        "linux",
        [series_of(wanted), wanted] if suite == apt.BACKPORTS else [suite, wanted],
        title=f"Debian's Linux {wanted} packages",
        seconds=60,
        fill=lambda step: _download(step, wanted, suite, may_leave_series),
    )
    kernel = DebianKernel(folder, next(folder.glob("linux-source-*")))
    if wanted not in (kernel.upstream, kernel.series):
        print(f"[set-up] {suite} has no Linux {wanted}: using {kernel.upstream}", file=sys.stderr)
    return kernel


def ensure() -> DebianKernel:
    """The release in use."""
    if wanted := os.environ.get(VERSION_VARIABLE):
        return of(wanted)
    return of(RELEASE, may_leave_series=True)


def in_testing() -> DebianKernel:
    """The newest that Debian testing has, of any supported series."""
    return of(SERIES[0], apt.TESTING, may_leave_series=True)


def _offer_of(kernel: DebianKernel, archive: apt.Archive, flavour: str = FLAVOUR) -> Offer:
    if not (offer := _offers(archive, flavour).get(kernel.upstream)):
        raise RigError(f"backports has dropped Linux {kernel.upstream}; delete {kernel.folder}")
    return offer


def flavoured(kernel: DebianKernel, flavour: str, architecture: str) -> DebianKernel:
    """Another of Debian's builds of the same source."""

    def download(step: cache.Step) -> None:
        with apt.archive(step, architecture=architecture) as archive:
            offer = _offer_of(kernel, archive, flavour)
            archive.download(*offer.binaries)
        _unpack(step, offer)

    title = f"Debian's Linux {kernel.upstream} for {flavour}"
    folder = cache.entry(
        f"linux-{flavour}",
        [str(kernel.folder), kernel.release],
        title=title,
        seconds=30,
        fill=download,
    )
    return DebianKernel(folder, kernel.source)


def installable(kernel: DebianKernel) -> list[Path]:
    """The packages that put its source, headers and modules on the Debian tree."""

    def download(step: cache.Step) -> None:
        with apt.archive(step) as archive:
            offer = _offer_of(kernel, archive)
            *binaries, _image = offer.binaries
            archive.download_for_install("-t", apt.BACKPORTS, offer.source, *binaries)

    inputs = [kernel.release, str(sandbox.current_tree())]
    title = "Debian's kernel packages, to install"
    return sorted(cache.entry("debs", inputs, title=title, seconds=20, fill=download).glob("*.deb"))
