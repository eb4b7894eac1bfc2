# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Harming the paths between two guests on the adapter model, and measuring the gap."""

from collections.abc import Iterator
from contextlib import contextmanager

from . import cluster, cx3, paths
from .dialogue import Dialogue
from .guest import Guest
from .waiting import eventually

REDUNDANT = paths.CHECKOUT / "rust/rig/cx3/redundant.net"
# The ports of each switch there that have a cable.
SWITCH_PORTS = {"switch1": (1, 2, 7, 8), "switch2": (1, 2, 3, 7, 8)}


class Gaps(Dialogue):
    """Pings from one guest to an address, over RDS and if asked over IP."""

    def __init__(self, guest: Guest, local: str, remote: str, with_ip: bool = False) -> None:
        options = "--ip" if with_ip else ""
        super().__init__(
            guest, f"exec python3 {cluster.GUEST_SCRIPTS}/gaps.py {local} {remote} {options}"
        )
        self.take()

    def take(self) -> dict[str, int]:
        """The longest gaps since the last call, in the guest's milliseconds, once answers come."""
        self.say("")
        return {name: int(value) for name, value in (it.split("=") for it in self.hear().split())}

    def close(self) -> int:
        """It may be waiting for an answer that never comes."""
        self.job.kill()
        return super().close()


def connections(guest: Guest) -> list[dict[str, str]]:
    return guest.records("cat /sys/kernel/debug/rust_ib/connections")


def await_path(guests: list[Guest], path: str) -> None:
    """Wait until all connections are up on their `first` path with a spare, or on the `spare`."""

    def is_there(it: dict[str, str]) -> bool:
        is_ready = it["state"] == "up" and (path == "spare" or "spare_port" in it)
        return is_ready and it.get("path") == path

    def are_there() -> bool:
        return all((found := connections(guest)) and all(map(is_there, found)) for guest in guests)

    eventually(are_there, f"the connections are on their {path} path")


def _port_states(guest: Guest) -> list[str]:
    return guest.run("cat /sys/class/infiniband/mlx4_0/ports/*/state").split()[1::2]


@contextmanager
def pulled(guests: list[Guest], *cables: tuple[str, int]) -> Iterator[None]:
    """Pull the cables at these ports. Afterwards, wait until the guests' ports are as before."""
    before = list(map(_port_states, guests))
    for node, port in cables:
        cx3.control(guests[0], f"link {node} {port} down")
    yield
    for node, port in cables:
        cx3.control(guests[0], f"link {node} {port} up")
    # A manager whose own port was down would wait for its next sweep.
    guests[0].run("kill -HUP $(pidof opensm)")
    eventually(lambda: list(map(_port_states, guests)) == before, "the ports are active again")


def switch_cables(switch: str) -> list[tuple[str, int]]:
    return [(switch, port) for port in SWITCH_PORTS[switch]]


@contextmanager
def silent(guest: Guest, node: str, port: int, kind: str = "non-smp") -> Iterator[None]:
    """Lose what leaves a port, while its link stays up."""
    cx3.control(guest, f"drop {node} {port} 100 --only {kind}")
    yield
    cx3.control(guest, f"drop {node} {port} 0")


def make_bond(guest: Guest, address: str) -> None:
    """Move `address` from ib0 to an active-backup bond of both ports."""
    guest.run(f"""set -e
        modprobe bonding max_bonds=0
        ip link add bond0 type bond mode active-backup miimon 100
        ip address flush dev ib0
        for link in ib0 ib1; do ip link set $link down; ip link set $link master bond0; done
        ip link set bond0 up
        ip address add {address}/24 dev bond0""")


def activate_slave(guest: Guest, link: str) -> None:
    status = "cat /proc/net/bonding/bond0"
    eventually(lambda: guest.run(status).count("MII Status: up") == 3, "both slaves are up")
    guest.run(f"ip link set bond0 type bond active_slave {link}")
