# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Instructions per message between two guests on the adapter model, with rds_rdma at one end."""

from .. import cluster
from ..guest import Guest
from .common import Runs, boot, figure, print_table, ratio, spread, switch
from .counting import count_instructions, with_count
from .model import EVERYTHING, Choice, Row, connected, install_clients, instructions

ADDRESSES = {"guest1": "$ADDR1", "guest2": "$ADDR2"}


def _measure(leader: Guest, follower: Guest, choice: Choice) -> dict[Row, Runs]:
    def measure(row: Row) -> Runs:
        addresses = f"{ADDRESSES[leader.name]} {ADDRESSES[follower.name]}"
        scripts = {
            leader: row.script(f"{addresses} --role leader"),
            follower: row.script(f"{addresses} --role follower"),
        }
        count_instructions(with_count(scripts, row.work.count))
        return instructions(row, scripts, choice.runs)

    return {row: measure(row) for row in choice.rows()}


def run(choice: Choice = EVERYTHING) -> None:
    rows = choice.rows()
    config = cluster.Config(
        fabric="cx3",
        transport="mixed",
        nodes=2,
        umad=True,
        icount=True,
        parameters=choice.parameters,
    )
    both_c: dict[Row, Runs] = {}
    with boot("c-peer", config) as (first, second):
        for guest in (first, second):
            install_clients(guest)
        with connected(first):
            to_c, from_c = _measure(first, second, choice), _measure(second, first, choice)
        switch(first, " ".join(["rust_ib", *choice.parameters, "max_sgl=2"]))
        with connected(first):
            two_sges = _measure(first, second, choice)
        if choice.baselines:
            switch(first, "rds_rdma")
            with connected(first):
                both_c = _measure(first, second, choice)
        for guest in (first, second):
            guest.check_kernel()

    ours = {"to C": to_c, "2 SGEs": two_sges, "from C": from_c}
    lines = [["Work", "client", *ours, "rds_rdma", *(f"ratio {name}" for name in ours), "spread"]]
    for row in rows:
        mixed, c = [column[row] for column in ours.values()], both_c.get(row, ())
        cells = *map(figure, [*mixed, c]), *(ratio(c, runs) for runs in mixed)
        lines.append([row.work.name, row.client, *cells, spread(*mixed, c)])
    print_table(
        "Instructions per message of two guests together, on mlx4 and the adapter model. To C and\n"
        "from C have rds_rdma at the receiving end, and at the sending end. 2 SGEs is to C with\n"
        "max_sgl=2. Each ratio is the cost with rds_rdma at both ends to that one." + choice.note,
        lines,
    )
