# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Which kernels Debian's DKMS builds for. Nothing is compiled: each source is one Makefile."""

import re
import shutil
import subprocess

import pytest

from kbuild.series import HEADER, SERIES
from rig import debian_kernel, paths

HEADERS = (".config", "include/generated/utsrelease.h", "include/generated/uapi/linux/version.h")
OLDER, NEWER = f"{SERIES[-1]}.1", f"{SERIES[-1]}.2"
OF_OLDEST_SERIES, OF_UNKNOWN_SERIES = f"{SERIES[0]}.3", "7.99.1"
INSTALL_PACKAGE = "/usr/lib/dkms/common.postinst rust-ib 1"
INSTALL_KERNEL = f"dkms add rust-ib/1; /etc/kernel/postinst.d/dkms {NEWER}"


class Machine:
    """Has the headers of some releases, and the package's files."""

    def __init__(self, root, releases=(OLDER, NEWER)):
        self.root = root
        real = debian_kernel.ensure()
        for release in releases:
            _, minor, patch = release.split(".")
            for name in (*HEADERS, "Module.symvers"):
                text = (real.headers / name).read_text().replace(real.release, release)
                text = re.sub(r"SUBLEVEL \d+", f"SUBLEVEL {patch}", text)
                text = re.sub(r"PATCHLEVEL \d+", f"PATCHLEVEL {minor}", text)
                self.write(f"usr/lib/modules/{release}/build/{name}", text)
        package = root / "usr/src/rust-ib-1"
        shutil.copytree(paths.CHECKOUT / "scripts/kbuild", package / "scripts/kbuild")
        shutil.copy(paths.CHECKOUT / "Makefile", package)
        self.write(package / HEADER.relative_to(paths.CHECKOUT), HEADER.read_text())
        settings = (paths.CHECKOUT / "scripts/debian/rust-ib-dkms.dkms").read_text()
        (package / "dkms.conf").write_text(settings.replace("#MODULE_VERSION#", "1"))
        (root / "var/lib/dkms").mkdir(parents=True)

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def install_source(self, release):
        numbers = "VERSION = {}\nPATCHLEVEL = {}\nSUBLEVEL = {}\n".format(*release.split("."))
        self.write("linux/Makefile", numbers)
        archive = self.root / f"usr/src/linux-source-{release.rpartition('.')[0]}"
        shutil.make_archive(archive, "xztar", self.root, "linux")

    def run(self, script):
        """Return its status, its output, and the kernels for which a build began."""
        enter = 'for it in usr/lib/modules usr/src var; do mount --bind "$0/$it" "/$it"; done'
        done = subprocess.run(
            ["unshare", "--mount", "--map-root-user", "sh", "-ec", f"{enter}; {script}", self.root],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        logs = self.root.glob("var/lib/dkms/rust-ib/1/build/make.log")
        begun = [re.search(r"for kernel (\S+)", it.read_text())[1] for it in logs]
        return done.returncode, done.stdout, begun


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_a_kernel_whose_source_has_gone_does_not_hold_up_the_newer(machine):
    machine.install_source(NEWER)
    _, said, begun = machine.run(INSTALL_PACKAGE)
    assert f"holds Linux {NEWER}, not Linux {OLDER}" in said
    assert begun == [NEWER]


def test_a_kernel_of_another_compiler_does_not_hold_up_the_newer(machine):
    machine.install_source(NEWER)
    config = machine.root / f"usr/lib/modules/{OLDER}/build/.config"
    config.write_text(config.read_text().replace('="rustc 1', '="rustc 0'))
    _, said, begun = machine.run(INSTALL_PACKAGE)
    assert "built with rustc 0" in said
    assert begun == [NEWER]


@pytest.mark.parametrize("source", [None, OLDER])
def test_a_kernel_that_comes_before_its_source_is_installed_all_the_same(machine, source):
    if source:
        machine.install_source(source)
    status, said, begun = machine.run(INSTALL_KERNEL)
    assert (status, begun) == (0, [])
    assert f"Cure:  apt install linux-source-{SERIES[-1]}" in said


@pytest.mark.parametrize("release", [OF_OLDEST_SERIES, NEWER])
def test_each_series_is_built_from_its_own_source(tmp_path, release):
    machine = Machine(tmp_path, [release])
    for source in (OF_OLDEST_SERIES, NEWER):
        machine.install_source(source)
    assert machine.run(INSTALL_PACKAGE)[2] == [release]


def test_an_unknown_series_is_skipped_even_with_its_source(tmp_path):
    machine = Machine(tmp_path, [OF_UNKNOWN_SERIES])
    machine.install_source(OF_UNKNOWN_SERIES)
    status, said, begun = machine.run(INSTALL_PACKAGE)
    assert (status, begun) == (0, [])
    assert "Cure:  upgrade rust_ib" in said
