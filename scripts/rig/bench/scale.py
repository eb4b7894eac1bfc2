# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""What connections cost: to keep, to make, to end, and to have many of."""

from .. import cluster
from ..errors import RigError
from ..guest import Guest
from .common import THROUGH_THE_ADAPTER, boot, figure, print_table, ratio, switch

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


def _load(guest: Guest, module: str) -> None:
    switch(guest, module)
    # At the default, a third of the memory, rds_rdma's empty rings stall the 249th connection.
    guest.run("echo 1200000 > /proc/sys/net/rds/ib/max_recv_allocation")


def _measure(module: str) -> dict[str, int]:
    """Each has a guest of its own, since rds_rdma can leave a warning when it is unloaded."""
    with boot("scale", cluster.Config(icount=True, memory="6G")) as (guest,):
        _load(guest, module)
        guest.run(ADD_SECOND_PAIR)
        costs = {}
        for connections in (32, 320):
            options = f"--connections {connections} --count 3200"
            command = f"rds-check bench round-trip {TWO_PAIRS} {options}"
            costs[f"Round trip on {connections} connections, instructions"] = int(
                guest.run(command)
            )

        _load(guest, module)
        free = _free_kib(guest)
        ping = f"rds-check ping $ADDR1 $ADDR2 --connections {CONNECTIONS}"
        costs["Connect and first ping, us"] = _nanoseconds(guest, ping) // CONNECTIONS // 10**3
        used = free - _free_kib(guest)
        costs["One end of an idle connection, KiB"] = used // (2 * CONNECTIONS)
        guest.check_kernel()
        unload = f"Unload with {CONNECTIONS} connections, ms"
        try:
            costs[unload] = _nanoseconds(guest, f"rmmod {module.split()[0]}") // 10**6
        except RigError:
            # rds_rdma can take the kernel down here. Its column then has no figure.
            if module != "rds_rdma":
                raise
        return costs


def run() -> None:
    ours, theirs = _measure(f"rust_ib {THROUGH_THE_ADAPTER}"), _measure("rds_rdma")
    rows = [["", "rust_ib", "rds_rdma", "rds_rdma/rust_ib"]]
    for name, rust in ours.items():
        c = [theirs[name]] if name in theirs else []
        rows.append([name, figure([rust]), figure(c), ratio(c, [rust])])
    print_table(
        "Connections through Soft-RoCE, one run. Times are on a clock that runs one instruction\n"
        "a nanosecond, and include waiting.",
        rows,
    )
