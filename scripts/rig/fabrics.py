# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""What connects the guests. Each fabric's guest half is scripts/rig/in_guest/fabric-NAME."""

import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from . import cx3
from .guest import Hardware

NAMES = ("rxe", "cx3")


@contextmanager
def rxe(nodes: int) -> Iterator[list[Hardware]]:
    """An Ethernet cable between two guests. A single guest makes its own."""
    if nodes == 1:
        yield [Hardware()]
        return

    def card(number: int, end: socket.socket) -> Hardware:
        # This keeps the driver off its page pool. Soft-RoCE frees packets with interrupts off when
        # a QP fails, which that pool does not allow.
        big = "mrg_rxbuf=off,host_mtu=9000"
        options = [
            *("-netdev", f"stream,id=cable,server=off,addr.type=fd,addr.str={end.fileno()}"),
            *(
                "-device",
                f"virtio-net-pci,netdev=cable,romfile=,{big},mac=52:54:00:00:00:0{number}",
            ),
        ]
        return Hardware(options, [end.fileno()])

    first, second = socket.socketpair()
    with first, second:
        yield [card(1, first), card(2, second)]


def connect(
    name: str, nodes: int, model: cx3.Options, logs: Path
) -> AbstractContextManager[list[Hardware]]:
    return cx3.serve(nodes, model, logs) if name == "cx3" else rxe(nodes)
