# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Guest instructions per message on Soft-RoCE, and within one host."""

from .. import cluster
from ..guest import Guest
from .common import (
    RUNS,
    THROUGH_THE_ADAPTER,
    WORKS,
    Runs,
    Work,
    boot,
    figure,
    print_table,
    ratio,
    spread,
    switch,
)

# rds_tcp would use the loop transport between addresses that it can see are local.
TCP_LINK = """
ip netns add far
ip link add near mtu 9000 type veth peer far mtu 9000 netns far
ip address add 198.51.100.1/24 dev near
ip -netns far address add 198.51.100.2/24 dev far
ip link set near up
ip -netns far link set far up
"""


def _measure(guest: Guest, addresses: str = "$ADDR1 $ADDR2", *, rdma: bool = True) -> list[Runs]:
    def runs(work: Work) -> Runs:
        return [int(guest.run(f"{work.command} {addresses}")) for _ in range(RUNS)]

    return [runs(work) if rdma or not work.needs_rdma else [] for work in WORKS]


def _measure_tcp(guest: Guest) -> list[Runs]:
    def once(work: Work) -> int:
        command = f"{work.command} 198.51.100.1 198.51.100.2 --role"
        following = guest.start(f"ip netns exec far {command} follower")
        following.expect("ready")
        cost = int(guest.run(f"{command} leader").split()[0])
        following.finish()
        return cost

    guest.run(TCP_LINK.strip())
    switch(guest, "rds_tcp")
    return [[] if work.needs_rdma else [once(work) for _ in range(RUNS)] for work in WORKS]


def run() -> None:
    with boot("soft-roce", cluster.Config(icount=True)) as (guest,):
        release = guest.run("uname -r").strip()
        loop = _measure(guest, "127.0.0.1 127.0.0.1", rdma=False)
        local = _measure(guest)
        costs = []
        ours = f"rust_ib {THROUGH_THE_ADAPTER}"
        for module in (ours, f"{ours} packing=0", "rds_rdma"):
            switch(guest, module)
            costs.append(_measure(guest))
        tcp = _measure_tcp(guest)
        guest.check_kernel()

    rows = [
        ["Work", "rust_ib", "unpacked", "rds_rdma", "rds_tcp", "loop", "rds_rdma/rust_ib", "spread"]
    ]
    for work, rust, single, c, *others in zip(WORKS, *costs, tcp, loop, strict=True):
        figures = map(figure, (rust, single, c, *others))
        rows.append([work.name, *figures, ratio(c, rust), spread(rust, single, c)])
    print_table(
        f"Guest instructions per message, both ends together, median of {RUNS} runs.\n"
        f"Linux {release} under emulation, through Soft-RoCE. Unpacked is packing=0.",
        rows,
    )

    rows = [["Work", "rust_ib", "loop", "rust_ib/loop", "rds_rdma/rust_ib", "spread"]]
    for work, rust, floor, c in zip(WORKS, local, loop, costs[-1], strict=True):
        ratios = [ratio(rust, floor), ratio(c, rust), spread(rust, floor)]
        rows.append([work.name, figure(rust), figure(floor), *ratios])
    print_table("The same between two addresses of one host, with local delivery.", rows)
