# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""What connections cost: to keep, to make, to end, and to have many of."""

from .. import cluster
from ..guest import Guest
from .common import THROUGH_THE_ADAPTER, boot, print_table, ratio, switch

CONNECTIONS = 256
# One pair of addresses has only 256 types of service.
TWO_PAIRS = "$ADDR1,192.0.2.3 $ADDR2,192.0.2.4"
ADD_SECOND_PAIR = f"""ip address add 192.0.2.3/32 dev eth0; ip address add 192.0.2.4/32 dev eth1
ADDR1=192.0.2.3 ADDR2=192.0.2.4 {cluster.GUEST_SCRIPTS}/cross-route eth0 eth1"""


def _nanoseconds(guest: Guest, command: str) -> int:
    return int(guest.run(f"a=$(date +%s%N); {command} >&2; echo $(($(date +%s%N) - a))"))


def _free_kib(guest: Guest) -> int:
    # The pages that each CPU keeps at hand are not counted as free until compaction drains them.
    refresh = "echo 1 > /proc/sys/vm/compact_memory; cat /proc/sys/vm/stat_refresh"
    return int(guest.run(f"{refresh}; grep MemFree /proc/meminfo").split()[1])


def _measure(module: str) -> dict[str, int]:
    """Each has a guest of its own, since rds_rdma can leave a warning when it is unloaded."""
    with boot("scale", cluster.Config(icount=True, memory="6G")) as (guest,):
        switch(guest, module)
        guest.run(ADD_SECOND_PAIR)
        costs = {}
        for connections in (32, 320):
            options = f"--connections {connections} --count 3200"
            command = f"rds-check bench round-trip {TWO_PAIRS} {options}"
            costs[f"Round trip on {connections} connections, instructions"] = int(
                guest.run(command)
            )

        switch(guest, module)
        free = _free_kib(guest)
        ping = f"rds-check ping $ADDR1 $ADDR2 --connections {CONNECTIONS}"
        costs["Connect and first ping, us"] = _nanoseconds(guest, ping) // CONNECTIONS // 10**3
        used = free - _free_kib(guest)
        costs["One end of an idle connection, KiB"] = used // (2 * CONNECTIONS)
        guest.check_kernel()
        unload = _nanoseconds(guest, f"rmmod {module.split()[0]}")
        costs[f"Unload with {CONNECTIONS} connections, ms"] = unload // 10**6
        return costs


def run() -> None:
    ours, theirs = _measure(f"rust_ib {THROUGH_THE_ADAPTER}"), _measure("rds_rdma")
    rows = [["", "rust_ib", "rds_rdma", "rds_rdma/rust_ib"]]
    for name, rust in ours.items():
        rows.append([name, f"{rust:,}", f"{theirs[name]:,}", ratio([theirs[name]], [rust])])
    print_table(
        "Connections through Soft-RoCE, one run. Times are on a clock that runs one instruction\n"
        "a nanosecond, and include waiting.",
        rows,
    )
