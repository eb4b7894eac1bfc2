# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""What `make` says of a kernel that the module cannot be built for."""

import re
import shutil
import subprocess

import pytest

from kbuild import checks
from kbuild.kernel import Kernel, Obstacle
from rig import build, debian_kernel, kernels, paths

VERSION_HEADER = "include/generated/uapi/linux/version.h"


@pytest.fixture
def headers(tmp_path):
    """What the checks read of Debian's headers package."""
    for name in (".config", "Module.symvers", "include/generated/utsrelease.h", VERSION_HEADER):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(debian_kernel.ensure().headers / name, tmp_path / name)
    return tmp_path


def refusal(folder, *variables):
    command = ["make", "-C", paths.CHECKOUT, f"KDIR={folder}", *variables]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode != 0
    return re.search(r"Cause: (.*)\n  Cure:  (.*)", done.stderr, re.S).groups()


@pytest.mark.parametrize(
    ("file", "old", "new", "cause", "cure"),
    [
        (".config", "CONFIG_RUST=y", "", "without CONFIG_RUST", "trixie-backports"),
        (".config", "CONFIG_RDS=m", "", "without CONFIG_RDS", "trixie-backports"),
        (".config", '="rustc 1', '="rustc 2', "built with rustc 2", "RUSTC="),
        (".config", "GCC_VERSION=14", "GCC_VERSION=8", "but gcc is gcc", "apt install gcc-8"),
        (VERSION_HEADER, "MAJOR 7", "MAJOR 6", "is Linux 6.", "trixie-backports"),
        (VERSION_HEADER, "MAJOR 7", "MAJOR 10", "is Linux 10.", "add the series as kernels.rst"),
        (".config", "CONFIG_X86_64=y", "", "neither x86-64 nor", "use rds_rdma"),
        (".config", "CONFIG_PAGE_SHIFT=12", "CONFIG_PAGE_SHIFT=16", "more than 16 KiB", "4 or 16"),
        (".config", "", "", "lacks the Rust metadata", "apt install linux-source-7."),
    ],
)
def test_an_unfit_kernel_is_refused_with_cause_and_cure(headers, file, old, new, cause, cure):
    (headers / file).write_text((headers / file).read_text().replace(old, new))
    said = refusal(headers)
    assert cause in said[0] and cure in said[1]


def test_missing_headers_and_another_compiler_are_named(headers):
    assert "linux-headers" in refusal(headers / "absent")[1]
    assert "but clang is Debian clang" in refusal(headers, "CC=clang")[0]
    assert "but absent is missing" in refusal(headers, "RUSTC=absent")[0]
    assert "apt install bindgen" in refusal(headers, "BINDGEN=absent")[1]


def test_the_source_of_another_release_is_refused(headers):
    (headers / "Makefile").write_text("VERSION = 7\nPATCHLEVEL = 1\nSUBLEVEL = 5\n")
    assert "holds Linux 7.1.5, not Linux 7." in refusal(headers, f"KSRC={headers}")[0]


def test_a_vendors_rdma_stack_is_refused(headers):
    kernel = Kernel.at(headers)
    checks.check_rdma_stack(kernel, debian_kernel.ensure().modules)
    (headers / kernel.release).mkdir()
    (headers / kernel.release / "modules.dep").write_text("updates/dkms/ib_core.ko.xz: a.ko\n")
    with pytest.raises(Obstacle, match=r"updates/dkms/ib_core.*uninstall"):
        checks.check_rdma_stack(kernel, headers)


def test_without_the_transport_the_kernel_needs_neither_rds_nor_its_source(headers, monkeypatch):
    config = headers / ".config"
    config.write_text(config.read_text().replace("CONFIG_RDS=m", ""))
    (headers / "rust").mkdir()
    (headers / "rust/libkernel.rmeta").touch()
    assert not Kernel.at(headers).is_complete
    monkeypatch.setenv("CONFIG_RUST_IB_RDS", "n")
    checks.check_kernel(Kernel.at(headers))
    assert Kernel.at(headers).is_complete


def needs(module):
    """The modules that it depends on, and the symbols that it leaves undefined."""
    depends = re.search(rb"\0depends=([^\0]*)", module.read_bytes())[1].decode().split(",")
    symbols = subprocess.check_output(["nm", "-u", "--format=just-symbols", module], text=True)
    return set(depends), {name for name in symbols.split() if name.startswith("rds_")}


def test_the_module_can_be_built_without_the_transport_and_tracepoints():
    kernel = kernels.stock()
    output = paths.BUILD / f"no-rds-{kernel.key}"
    switch = ("CONFIG_RUST_IB_RDS=n", "RDS_HEADERS=/absent", "CONFIG_RUST_IB_TRACE=n")
    subprocess.run(build.kbuild(kernel, output, *switch), check=True)
    depends, rds_symbols = needs(output / "rust_ib.ko")
    assert "ib_core" in depends and "rds" not in depends and not rds_symbols
    assert "net/rds" not in (output / "rust/bindings/.shims.o.cmd").read_text()
    assert b"__tracepoint_rust_ib" not in (output / "rust_ib.ko").read_bytes()

    assert b"__tracepoint_rust_ib" in build.module(kernel).read_bytes()
    assert b"static_key_count" not in build.module(kernel).read_bytes(), "they are static branches"
    depends, rds_symbols = needs(build.module(kernel))
    assert "rds" in depends and "rds_trans_register" in rds_symbols
