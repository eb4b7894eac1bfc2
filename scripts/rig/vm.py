# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Build what is stale, boot, set up the fabric, and run CMD as root on the first guest."""

import argparse
import os
import re
import shlex
import shutil
import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from . import cluster, cx3, errors, fabrics, kernels, paths, sandbox
from .guest import Guest
from .in_guest import channel

EPILOG = """\
In a guest, $ADDR1 and $ADDR2 hold the two addresses, and `peer CMD` runs CMD where $ADDR2 is.
With --fabric cx3, `model COMMAND` gives the adapter model a command.
The exit status is CMD's, or 125 after a kernel warning, an oops, the time limit, or a DMA fault
behind the IOMMU.
Consoles are kept in build/logs/vm/.

example: scripts/vm --nodes 2 -- sh -c 'peer qperf & sleep 3; qperf $ADDR2 rds_lat'
"""


def _parameter(text: str) -> str:
    if not re.fullmatch(r"\w+=[^\s'\"\\]+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return text


def _topology(name: str) -> Path:
    if not (file := Path(name).resolve()).is_file():
        raise argparse.ArgumentTypeError(f"{name}: no such file in the checkout or a shared folder")
    return file


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/vm",
        description=__doc__,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    option = parser.add_argument
    option(
        "--kernel",
        choices=kernels.BY_NAME,
        default="stock",
        help="Debian's own (default); the one with KUnit, KASAN and lockdep; a series from"
        " backports; that of Debian testing; or another of Debian's flavours",
    )
    option(
        "--fabric",
        choices=fabrics.NAMES,
        default="rxe",
        help="Soft-RoCE (default), or modelled ConnectX-3 adapters with OpenSM and IPoIB up",
    )
    option(
        "--transport",
        choices=("rust", "c", "mixed"),
        default="rust",
        help="rust_ib (default); rds_rdma; or rust_ib on the first guest, rds_rdma on the second",
    )
    option(
        "--umad",
        action="store_true",
        help="run OpenSM and the diagnostics on ib_umad, so that rust_ib can be unloaded",
    )
    option(
        "--nodes",
        type=int,
        choices=(1, 2),
        help="one guest with two linked ports (default, except with mixed), or two guests",
    )
    option(
        "--set",
        metavar="NAME=VALUE",
        type=_parameter,
        action="append",
        default=[],
        help="a parameter of rust_ib; may repeat",
    )
    option(
        "--share",
        metavar="DIR",
        action="append",
        default=[],
        help="a host folder, visible at the same path; may repeat",
    )
    option("--icount", action="store_true", help="one CPU whose clock counts instructions")
    option(
        "--timeout",
        metavar="SECONDS",
        type=float,
        default=1800,
        help="CMD's time limit (default: 1800); 0 for none",
    )
    model = parser.add_argument_group("the adapter model").add_argument
    model("--strict", metavar="SEED", type=int, help="take time wherever hardware may")
    model("--topology", metavar="FILE", type=_topology, help="a subnet in ibsim's format")
    model("--capabilities", choices=("full", "basic"), help="default: full")
    model("--iommu", action="store_true", help="put each adapter behind an IOMMU")
    option("command", metavar="CMD", nargs="*", help="the default is a shell")
    options = parser.parse_args()
    if options.transport == "mixed" and options.nodes == 1:
        parser.error("--transport mixed needs two guests")
    if options.transport == "c" and options.set:
        parser.error("--set is for rust_ib, which --transport c does not load")
    options.model = cx3.Options(options.strict, options.topology, options.capabilities)
    if options.fabric != "cx3" and options.model != cx3.DEFAULTS:
        parser.error("--strict, --topology and --capabilities need --fabric cx3")
    options.nodes = options.nodes or (2 if options.transport == "mixed" else 1)
    return options


def _pass_on(stream: int, data: bytes) -> None:
    with suppress(BrokenPipeError):
        channel.write_all(stream, data)


@contextmanager
def _terminal_restored() -> Iterator[None]:
    """QEMU makes the terminal raw and non-blocking, and is given no chance to undo that."""
    settings = termios.tcgetattr(sys.stdin)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, settings)
        os.set_blocking(sys.stdin.fileno(), True)


def _shell(guest: Guest) -> int:
    columns, rows = shutil.get_terminal_size()
    term = shlex.quote(os.environ.get("TERM", "dumb"))
    script = f"stty rows {rows} cols {columns}; TERM={term} setsid --ctty --wait bash"
    return guest.start(f"exec <>/dev/hvc0 >&0 2>&0; {script}").wait(None)


def main() -> int:
    options = _parse()
    shares = [sandbox.shared_folder(name) for name in options.share]
    sandbox.ensure_inside(shares)
    terminal = not options.command and sys.stdin.isatty()
    config = cluster.Config(
        kernel=options.kernel,
        fabric=options.fabric,
        transport=options.transport,
        umad=options.umad,
        nodes=options.nodes,
        parameters=options.set,
        shares=shares,
        icount=options.icount,
        iommu=options.iommu,
        terminal=terminal,
        model=options.model,
    )
    logs = paths.BUILD / "logs/vm"
    with (
        _terminal_restored() if terminal else nullcontext(),
        cluster.boot(config, logs) as guests,
    ):
        if terminal:
            status = _shell(guests[0])
        else:
            stdin = None if sys.stdin.isatty() else sys.stdin.fileno()
            script = shlex.join(options.command or ["bash"])
            status = (
                guests[0].start(script, sink=_pass_on, stdin=stdin).wait(options.timeout or None)
            )
        for guest in guests:
            guest.run("sync")
            guest.check_kernel()
        if config.iommu:
            cx3.check_dma(logs)
    return status


if __name__ == "__main__":
    errors.exit_with(main)
