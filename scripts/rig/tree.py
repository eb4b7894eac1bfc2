# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The Debian 13 tree: build environment, source of QEMU, and the guests' root."""

import os
import shlex
import subprocess
from pathlib import Path

from . import cache, paths

SUITE = "trixie"

# The adapter is served over vfio-user, which needs a newer QEMU than the suite's own.
BACKPORTS_PIN = f"""\
Package: src:qemu src:seabios
Pin: release n={SUITE}-backports
Pin-Priority: 900
"""

HOST_APT_OPTIONS = (
    "Acquire::http::Proxy",
    "Acquire::https::Proxy",
    "Acquire::Check-Valid-Until",
    "Acquire::Check-Date",
)

DPKG_OPTIONS = (
    "force-unsafe-io",
    "path-exclude=/usr/share/doc/*",
    "path-exclude=/usr/share/locale/*",
)


def _packages() -> list[str]:
    lines = (paths.CHECKOUT / "scripts/rig/packages.txt").read_text().splitlines()
    return sorted(name for line in lines for name in line.partition("#")[0].split())


def _host_apt_options() -> list[str]:
    dump = ["apt-config", "dump", "--no-empty", *HOST_APT_OPTIONS]
    return subprocess.check_output(dump, text=True).splitlines()


def _bootstrap(step: cache.Step) -> None:
    # Backports comes from whichever mirror mmdebstrap chose for the suite.
    add_backports = (
        f'sed -n "s/ {SUITE} main/ {SUITE}-backports main/p" "$1/etc/apt/sources.list"'
        ' > "$1/etc/apt/sources.list.d/backports.list"'
    )
    add_pin = f'printf %s {shlex.quote(BACKPORTS_PIN)} > "$1/etc/apt/preferences.d/backports"'
    archive = step.folder / "tree.tar"
    step.run(
        "mmdebstrap",
        f"--mode={'root' if os.geteuid() == 0 else 'unshare'}",
        "--variant=apt",
        *(f"--include={package}" for package in _packages()),
        f"--setup-hook={add_backports}",
        f"--setup-hook={add_pin}",
        '--customize-hook=mkdir -p "$1/usr/lib/modules"',
        *(f"--aptopt={option}" for option in _host_apt_options()),
        *(f"--dpkgopt={option}" for option in DPKG_OPTIONS),
        SUITE,
        archive,
    )
    # Going through an archive leaves every file the caller's own, so `rm -r` clears the cache.
    step.run("tar", "--no-same-owner", "-xf", archive, "./usr", "./etc", "./var")
    archive.unlink()


def ensure() -> Path:
    """Return the tree's root, making it first if need be."""
    return cache.entry(
        "tree",
        [SUITE, BACKPORTS_PIN, *DPKG_OPTIONS, *_packages()],
        title="Debian 13 environment",
        seconds=180,
        fill=_bootstrap,
    )
