# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Show what has changed, between two kernel sources, in the C that the module relies on."""

import argparse
import difflib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from . import debian_kernel, definitions, errors, paths, sandbox
from .definitions import Definition, identifiers
from .errors import RigError

EPILOG = """\
Each is a source folder, or a supported series or release from Debian's backports.
The exit status is 0 if nothing has changed, and 1 if something has.

example: scripts/compare-kernels 7.3 ~/linux-7.4 | less
"""
RUST = paths.CHECKOUT / "rust"
VERSION = re.compile(r"[\d.]+")
RDS = "net/rds/"
# The transports that are not ours, and the core that serves ours.
OTHER_TRANSPORTS = re.compile(rf"{RDS}(ib|tcp|loop|rdma_transport)")
FILES = (
    f"{RDS}*.[ch]",
    "include/uapi/linux/rds.h",
    "include/rdma/*.h",
    "include/linux/mlx4/device.h",
    "drivers/infiniband/core/*.c",
    "lib/irq_poll.c",
)

# By kind and name
Source = dict[tuple[str, str], Definition]


def _read(root: Path) -> Source:
    files = sorted(str(it.relative_to(root)) for pattern in FILES for it in root.glob(pattern))
    found: Source = {}
    for each in definitions.find(root, [it for it in files if not OTHER_TRANSPORTS.match(it)]):
        # One name can have a definition on each side of an #ifdef.
        earlier = found.get((each.kind, each.name))
        text = (earlier.text if earlier else "") + each.text
        found[each.kind, each.name] = Definition(each.kind, each.name, each.file, text)
    return found


def _named() -> set[str]:
    """What the shims and the wrappers name."""
    layer = [*RUST.glob("bindings/*.[ch]"), *RUST.glob("series/*.h"), *RUST.glob("series/**/*.rs")]
    names = {name for file in layer for name in identifiers(file.read_text())}
    for crate in ("os", "rdma", "rds"):
        for file in (RUST / crate).rglob("*.rs"):
            names.update(re.findall(r"bindings::(\w+)", file.read_text()))
    return names


def _reasons(source: Source) -> dict[tuple[str, str], str]:
    """Why the module relies on each definition that it does rely on."""
    named = _named()
    table = re.findall(r"(\w+): Some\(", (RUST / "rds/callbacks.rs").read_text())
    callbacks = re.compile(rf"->({'|'.join(table)})\(")
    fields = {name for name in named if re.fullmatch(r"(c|cp|h|i|m|op|r|rs)_\w+", name)}
    reasons = {key: "the module names it" for key in source if key[1] in named}
    core = {key: it for key, it in source.items() if it.file.startswith(RDS)}
    for key, each in core.items():
        if call := callbacks.search(each.text):
            reasons.setdefault(key, f"it calls the transport's {call[1]}")
        elif each.kind == "function" and (used := each.uses & fields):
            reasons.setdefault(key, f"it uses {min(used)}")
    # What those do in turn is what changes silently.
    callers = [core[key] for key in reasons if key in core]
    for caller in callers:
        for key, each in core.items():
            if key not in reasons and each.name in caller.uses:
                reasons[key] = f"{caller.name} uses it"
                callers.append(each)
    return reasons


def changes(old_root: Path, new_root: Path) -> Iterator[str]:
    """A heading and a unified diff for each definition that differs, those of RDS first."""
    old, new = _read(old_root), _read(new_root)
    reasons = _reasons(old) | _reasons(new)
    files = {key: (new.get(key) or old[key]).file for key in reasons}
    for key in sorted(reasons, key=lambda it: (not files[it].startswith(RDS), files[it], it)):
        before, after = (it[key].text.splitlines(True) if key in it else [] for it in (old, new))
        if lines := list(difflib.unified_diff(before, after))[2:]:
            yield f"== {key[0]} {key[1]}, in {files[key]}: {reasons[key]}\n{''.join(lines)}"


def _folder(name: str) -> Path:
    if not Path(name, RDS, "rds.h").exists():
        raise RigError(f"{name} is not a kernel's source: it has no {RDS}rds.h")
    return Path(name).resolve()


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/compare-kernels",
        description=__doc__,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("old")
    parser.add_argument("new")
    options = parser.parse_args()
    sources = [it if VERSION.fullmatch(it) else _folder(it) for it in (options.old, options.new)]
    if not sandbox.current_tree():
        command = ["python3", "-m", "rig.compare_kernels", *map(str, sources)]
        sandbox.enter(command, [it for it in sources if isinstance(it, Path)])
    roots = [it if isinstance(it, Path) else debian_kernel.of(it).source for it in sources]
    found = list(changes(*roots))
    sys.stdout.write("\n".join(found))
    return int(bool(found))


if __name__ == "__main__":
    errors.exit_with(main)
