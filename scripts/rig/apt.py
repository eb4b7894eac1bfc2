# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Downloading Debian's packages from inside the tree, without installing them or being root."""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import cache, tree

BACKPORTS = f"{tree.SUITE}-backports"
TESTING = "testing"


@dataclass(frozen=True)
class Archive:
    """Fresh package lists. Packages go to the step's folder."""

    step: cache.Step
    options: Sequence[str]

    def versions(self, package: str) -> list[str]:
        """Newest first."""
        table = subprocess.check_output(["apt-cache", *self.options, "madison", package], text=True)
        return [row.split("|")[1].strip() for row in table.splitlines()]

    def names(self, prefix: str) -> list[str]:
        command = ["apt-cache", *self.options, "pkgnames", prefix]
        return subprocess.check_output(command, text=True).split()

    def download(self, *packages: str) -> None:
        self.step.run("apt-get", *self.options, "download", *packages)

    def download_for_install(self, *arguments: str) -> None:
        """Download what `apt-get install` would, dependencies included."""
        only = ("--download-only", "--no-install-recommends", "-oDebug::NoLocking=1", "--yes")
        self.step.run("apt-get", *self.options, *only, "install", *arguments)
        for package in self.step.folder.glob("apt/archives/*.deb"):
            package.rename(self.step.folder / package.name)


@contextmanager
def archive(step: cache.Step, suite: str = BACKPORTS, architecture: str = "") -> Iterator[Archive]:
    """With an architecture, apt takes nothing for installed. Without, it describes the tree."""
    folder = step.folder / "apt"
    for name in ("lists/partial", "archives/partial"):
        (folder / name).mkdir(parents=True)
    options = [
        f"-oDir::State::Lists={folder}/lists",
        f"-oDir::Cache={folder}",
        "-oAcquire::Languages=none",
        "-oAPT::Sandbox::User=root",
    ]
    if architecture:
        options += [f"-oAPT::Architecture={architecture}", f"-oAPT::Architectures={architecture}"]
        options.append("-oDir::State::status=/dev/null")
    if suite != BACKPORTS:
        # It comes from the tree's own mirror.
        line = Path("/etc/apt/sources.list.d/backports.list").read_text()
        (folder / "suite.list").write_text(line.replace(BACKPORTS, suite))
        options += ["-oDir::Etc::SourceList=/dev/null", f"-oDir::Etc::SourceParts={folder}"]
    step.run("apt-get", *options, "--error-on=any", "update")
    yield Archive(step, options)
    shutil.rmtree(folder)


def extract(step: cache.Step) -> None:
    """Unpack the downloaded packages into the step's folder `root`. None of their scripts runs."""
    for package in sorted(step.folder.glob("*.deb")):
        step.run("dpkg-deb", "--extract", package, "root")
        package.unlink()
