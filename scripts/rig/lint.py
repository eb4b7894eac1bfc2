# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The linters and formatters, for every language in the checkout."""

import sys
from collections.abc import Iterator
from pathlib import Path

from . import build, cache, kernels, paths

Command = list[str | Path]

CARGO_MANIFEST = f"--manifest-path={build.WORKSPACE}/Cargo.toml"
SETTINGS = "scripts/pyproject.toml"
IN_GUEST = "scripts/rig/in_guest"
FUZZ_CRATES = ("rust/proto/fuzz", "rust/tools/chassis/fuzz")

# rustfmt follows `mod` lines from these. Cargo knows the other crates.
KERNEL_CRATES = [f"rust/{name}/lib.rs" for name in ("bindings", "os", "rdma", "rds", "module")]


def _python_tool(name: str) -> Path:
    requirements = paths.CHECKOUT / "scripts/rig/requirements.txt"

    def install(step: cache.Step) -> None:
        step.run("python3", "-m", "venv", ".")
        step.run("bin/pip", "install", "--no-cache-dir", "--requirement", requirements)

    inputs = [requirements.read_text(), sys.version]
    folder = cache.entry("linters", inputs, title="Python linters", seconds=20, fill=install)
    return folder / "bin" / name


def _ruff(action: str, *options: str) -> Command:
    settings = ["--no-cache", "--quiet", f"--config={SETTINGS}"]
    return [_python_tool("ruff"), action, *settings, *options, "scripts"]


def _shell_scripts() -> Iterator[Path]:
    for folder in (".ci", "scripts"):
        for file in sorted((paths.CHECKOUT / folder).rglob("*")):
            if file.is_file() and not file.suffix:
                first_line = file.read_bytes().partition(b"\n")[0]
                if first_line.startswith(b"#!") and first_line.endswith(b"sh"):
                    yield file


def _fuzz_checks() -> Iterator[tuple[str, Command]]:
    """They are workspaces of their own. Linking shows that each target can be built."""
    for crate in FUZZ_CRATES:
        manifest = f"--manifest-path={crate}/Cargo.toml"
        cargo: Command = ["env", "CXX=clang++", "cargo"]
        options = ["--quiet", "--locked", manifest, f"--target-dir={paths.BUILD}/fuzz"]
        yield f"rustfmt, {crate}", ["cargo", "fmt", manifest, "--check"]
        yield f"clippy, {crate}", [*cargo, "clippy", *options, "--", "-Dwarnings"]
        yield f"cargo build, {crate}", [*cargo, "build", *options]


def kernel_checks(kernel: kernels.Kernel) -> dict[str, Command]:
    """It builds the whole module. The KUnit suites are linted only if `kernel` can build them."""
    output = paths.BUILD / f"clippy-{kernel.key}"
    clippy = build.kbuild(kernel, output, "CLIPPY=1", "KRUSTFLAGS=-Dwarnings")
    return {f"clippy, kernel crates, {kernel.name}": clippy}


def checks() -> dict[str, Command]:
    """Those that need no kernel, by name."""
    mypy: Command = [_python_tool("mypy"), f"--config-file={SETTINGS}", "--no-error-summary"]
    mypy.append(f"--cache-dir={paths.BUILD}/mypy")
    return {
        "rustfmt, kernel crates": ["rustfmt", "--check", *KERNEL_CRATES],
        "rustfmt, Cargo crates": ["cargo", "fmt", CARGO_MANIFEST, "--all", "--check"],
        "clippy, Cargo crates": [
            *("cargo", "clippy", "--quiet", "--locked", CARGO_MANIFEST, "--all-targets"),
            *("--", "-Dwarnings"),
        ],
        "shellcheck": ["shellcheck", *_shell_scripts()],
        "ruff": _ruff("check"),
        "ruff format": _ruff("format", "--diff"),
        # Guests import their modules by other names than the host does.
        "mypy, host": [*mypy, "--exclude=in_guest", "scripts/rig", "scripts/kbuild"],
        "mypy, guest": [
            *("env", "-u", "PYTHONPATH", f"MYPYPATH={IN_GUEST}"),
            *(*mypy, "--explicit-package-bases", IN_GUEST),
        ],
        **dict(_fuzz_checks()),
        **{
            f"docutils, {page.name}": ["rst2html", "--strict", page, "/dev/null"]
            for page in sorted((paths.CHECKOUT / "Documentation").glob("*.rst"))
        },
    }


def formatters() -> list[Command]:
    fuzz: list[Command] = [
        ["cargo", "fmt", f"--manifest-path={it}/Cargo.toml"] for it in FUZZ_CRATES
    ]
    return [
        ["rustfmt", *KERNEL_CRATES],
        ["cargo", "fmt", CARGO_MANIFEST, "--all"],
        *fuzz,
        _ruff("check", "--fix-only"),
        _ruff("format"),
    ]
