# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Building what is stale: the module and the user programs."""

import filecmp
import functools
import shlex
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import cache, kernels, paths
from .errors import RigError

PROGRAMS = paths.CHECKOUT / "scripts/tests/programs"
WORKSPACE = paths.CHECKOUT / "rust/tools"
INCLUDE = paths.CHECKOUT / "include"
LIBRARIES = paths.BUILD / "lib"
PKG_CONFIG = LIBRARIES / "pkgconfig"
# Those of x86 serve i386 too. Debian's link to them cannot be installed beside a cross-compiler.
ASM_HEADERS = ("-idirafter", "/usr/include/x86_64-linux-gnu")
# The programs that are installed, and so have manual pages and completions.
DOCUMENTED = ("rust-ib", "rust-ibsm")


def _run_quietly(what: str, *command: str | Path) -> None:
    """Keep a build's output off standard output, which belongs to the guest's command."""
    if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=False).returncode:
        raise RigError(f"{what} failed")


def kbuild(kernel: kernels.Kernel, output: Path, *arguments: str) -> list[str | Path]:
    """The ordinary external-module build, with the suites if the kernel has KUnit."""
    variables = [f"KDIR={kernel.kdir}", f"MO={output}", "RUST_IB_KUNIT=y", *kernel.make_variables]
    # Debian ships no vmlinux to make BTF against, and Kbuild would say so each time.
    variables += ["CONFIG_DEBUG_INFO_BTF_MODULES="]
    make: list[str | Path] = ["make", "-s", kernels.JOBS, "-C", paths.CHECKOUT]
    return [*kernel.launcher, *make, *variables, *arguments]


@functools.cache
def module(kernel: kernels.Kernel) -> Path:
    """Return an up-to-date rust_ib.ko, less the debugging sections that slow a guest's read."""
    folder = paths.BUILD / kernel.key
    built = folder / "rust_ib.ko"
    stripped = paths.BUILD / kernel.name / built.name
    with cache.locked(folder.with_suffix(".lock"), "building the module"):
        _run_quietly("building the module", *kbuild(kernel, folder))
        fresh = folder / "stripped.ko"
        _run_quietly("stripping the module", "llvm-strip", "--strip-debug", "-o", fresh, built)
        _install(fresh, stripped)
    return stripped


def _install(source: Path, target: Path) -> None:
    """Replace by renaming, since a running guest may be reading the old file."""
    if target.exists() and filecmp.cmp(source, target, shallow=False):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target.with_suffix(".new"))
    target.with_suffix(".new").replace(target)


def version() -> str:
    manifest = tomllib.loads((WORKSPACE / "Cargo.toml").read_text())
    return str(manifest["workspace"]["package"]["version"])


def _install_library(library: Path, folder: Path) -> None:
    """Lay it out as the linker, the loader and pkg-config expect."""
    versioned = folder / f"{library.name}.1"
    _install(library, versioned)
    if not (folder / library.name).is_symlink():
        (folder / library.name).symlink_to(versioned.name)
    values = {
        "LIBDIR": folder,
        "INCLUDEDIR": INCLUDE,
        "UAPIDIR": INCLUDE / "uapi",
        "VERSION": version(),
    }
    text = (WORKSPACE / library.stem / f"{library.stem}.pc.in").read_text()
    for name, value in values.items():
        text = text.replace(f"@{name}@", str(value))
    fresh = library.with_suffix(".pc")
    fresh.write_text(text)
    _install(fresh, folder / PKG_CONFIG.name / fresh.name)


def cargo(options: Sequence[str], variables: Mapping[str, str]) -> None:
    """Build the workspace for release, with these environment variables."""
    command = ["env", *(f"{name}={value}" for name, value in variables.items())]
    command += ["cargo", "build", "-q", "--locked", "--release"]
    _run_quietly(
        "building the tools", *command, f"--manifest-path={WORKSPACE}/Cargo.toml", *options
    )


def install_tools(release: Path, output: Path) -> None:
    """Copy what Cargo has built to the folders bin and lib of `output`."""
    for program in release.iterdir():
        if program.is_file() and not program.suffix and program.stat().st_mode & 0o100:
            _install(program, output / "bin" / program.name)
    for library in release.glob("lib*.so"):
        _install_library(library, output / "lib")
    for archive in release.glob("lib*.a"):
        _install(archive, output / "lib" / archive.name)


@functools.cache
def tools() -> None:
    """Build the user programs into build/bin, the libraries into build/lib, and their manuals."""
    with cache.locked(paths.BUILD / "tools.lock", "building the tools"):
        release = paths.BUILD / "cargo/release"
        if not release.exists():
            print("[set-up] user programs: about 4:00 on two cores, once", file=sys.stderr)
        cargo([], {})
        install_tools(release, paths.BUILD)
        for name in DOCUMENTED:
            program, last = paths.BUILD / "bin" / name, paths.BUILD / f"share/fish/{name}.fish"
            if not last.exists() or last.stat().st_mtime < program.stat().st_mtime:
                _run_quietly("writing a manual", program, "--write-manual", paths.BUILD / "share")


def compile_c(program: Path, *arguments: str | Path, compiler: str = "gcc") -> Path:
    with cache.locked(program.with_suffix(".lock"), f"building {program.name}"):
        fresh = program.with_suffix(".fresh")
        options = ("-O2", "-Wall", "-Werror", "-o", fresh)
        _run_quietly(f"building {program.name}", compiler, *options, *arguments)
        _install(fresh, program)
    return program


def library_flags(*libraries: str, folder: Path = LIBRARIES) -> list[str]:
    """The compiler's arguments for libraries that pkg-config knows as libNAME."""
    flags = [f"-Wl,-rpath,{folder}"]
    search = f"--with-path={folder / PKG_CONFIG.name}"
    for library in libraries:
        ask = ["pkg-config", search, "--cflags", "--libs", f"lib{library}"]
        flags += shlex.split(subprocess.check_output(ask, text=True))
    return flags


@functools.cache
def c_program(name: str, *libraries: str) -> Path:
    """Build a C program for a guest."""
    flags = library_flags(*libraries)
    return compile_c(paths.BUILD / "programs" / name, PROGRAMS / f"{name}.c", *flags)


@functools.cache
def c_preload(name: str) -> Path:
    """Build a library for LD_PRELOAD."""
    library = paths.BUILD / "programs" / f"{name}.so"
    return compile_c(library, "-shared", "-fPIC", PROGRAMS / f"{name}.c")


@functools.cache
def c_program_32(name: str) -> Path:
    """The same for i386. The guests have no loader for that, so it is static."""
    program = paths.BUILD / "programs" / f"{name}-32"
    return compile_c(program, "-m32", "-static", *ASM_HEADERS, PROGRAMS / f"{name}.c")


@functools.cache
def c_module(name: str, kernel: kernels.Kernel) -> Path:
    """Build one of the tests' C modules."""
    module(kernel)
    output = paths.BUILD / "programs" / f"{name}-{kernel.key}"
    elsewhere = ["-C", str(kernel.kdir), f"M={PROGRAMS / name}"]
    # The symbols that rust_ib exports, as any module that uses them must name them.
    elsewhere.append(f"KBUILD_EXTRA_SYMBOLS={paths.BUILD / kernel.key}/Module.symvers")
    with cache.locked(output.with_suffix(".lock"), f"building {name}"):
        _run_quietly(f"building {name}", *kbuild(kernel, output, *elsewhere))
    return output / f"{name}.ko"
