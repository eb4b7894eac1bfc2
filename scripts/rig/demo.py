# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""`make demo`: the MAD device, the extension verbs and RDS, in two guests on mlx4."""

import json
import re
from contextlib import closing

from . import availability, cluster, cx3, paths, qperf
from .guest import Guest

PORT_FACTS = "CA type|State|Base lid"
EXTENSIONS = "^ *(device|inline_recv_sz|hca_core_clock):"
MESSAGES = "--count 60 --sizes 0,64,4096,4097,65536,1048576"


def _show(guest: Guest, output: str) -> None:
    for line in output.splitlines():
        print(f"  {guest.name}: {line}", flush=True)


def _exchange(first: Guest, second: Guest) -> None:
    answering = second.start(f"rds-check exchange $ADDR2:4002 $ADDR1:4001 --answer {MESSAGES}")
    answering.expect("ready")
    _show(first, first.run(f"rds-check exchange $ADDR1:4001 $ADDR2:4002 {MESSAGES}"))
    _show(second, answering.finish().removeprefix("ready\n"))


def _show_path(guest: Guest) -> None:
    it, *_ = json.loads(guest.run("rust-ib status --json"))["connections"]
    _show(
        guest,
        f"on its {it['path']} path, from {it['device']} port {it['port']} to {it['remote_gid']}",
    )


def _pull_cable(first: Guest, second: Guest) -> None:
    print("Failover: a cable is pulled in mid-stream, with nothing configured", flush=True)
    stream = "--count 20 --until /tmp/stop --sizes 64,4096"
    exchange = f"nice -n 19 rds-check exchange {{}} {{}} {stream}"
    answering = second.start(exchange.format("$ADDR2:4004", "$ADDR1:4003") + " --answer")
    answering.expect("ready")
    asking = first.start(exchange.format("$ADDR1:4003", "$ADDR2:4004"))
    with closing(availability.Gaps(first, "$ADDR1", "$ADDR2")) as gaps:
        _show_path(second)
        gaps.take()
        with availability.pulled([first, second], ("node2", 1)):
            availability.await_path([first, second], "spare")
            _show(first, f"the gap was {gaps.take()['rds']} ms (emulated timing)")
            _show_path(second)
            for guest in (first, second):
                guest.run(": > /tmp/stop")
            _show(first, asking.finish())
            _show(second, answering.finish().removeprefix("ready\n"))


def _show_manager(guest: Guest) -> None:
    print("The MAD device, without ib_umad: Debian's OpenSM and diagnostics", flush=True)
    guest.run("test ! -d /sys/module/ib_umad")
    found = re.findall(r'^(?:Switch|Ca).*# "(\w+)"', guest.run("ibnetdiscover -t 10000"), re.M)
    _show(guest, f"ibnetdiscover finds {', '.join(sorted(found))}")
    port, *_ = json.loads(guest.run("rust-ib counters --json"))
    (manager,) = (file["counters"] for file in port["files"] if file["command"] == "opensm")
    shown = ", ".join(f"{name} {manager[name]}" for name in ("sent", "received", "timed_out"))
    _show(guest, f"opensm on {port['node']}: {shown}")


def run() -> int:
    config = cluster.Config(
        fabric="cx3", nodes=2, model=cx3.Options(topology=availability.REDUNDANT)
    )
    with cluster.boot(config, paths.BUILD / "logs/demo") as (first, second):
        print(f"Two guests on Linux {first.run('uname -r').strip()}, with the in-tree mlx4 driver")
        print("on modelled ConnectX-3 adapters, in a subnet that OpenSM manages", flush=True)
        for guest in (first, second):
            _show(guest, " ".join(guest.run(f"ibstat | grep -m 3 -E '{PORT_FACTS}'").split()))
        _show_manager(first)
        print("The extension verbs: `rust-ib query`, in part", flush=True)
        _show(first, " ".join(first.run(f"rust-ib query | grep -E '{EXTENSIONS}'").split()))

        print("rust_ib to rust_ib: messages of 0 bytes to 1 MiB, both ways at once", flush=True)
        _exchange(first, second)

        print("rust_ib to rust_ib: Debian's qperf, unmodified (emulated timings)", flush=True)
        _show(first, " ".join(qperf.run(first, second, "rds_lat", 1).split()))

        _pull_cable(first, second)

        print("rust_ib to the in-tree rds_rdma: the same messages", flush=True)
        second.run("rmmod rust_ib; modprobe rds_rdma")
        _exchange(first, second)

        _show(first, first.run("dmesg --notime | grep 'rust_ib: .* connected' | tail -n 1"))
        for guest in (first, second):
            guest.check_kernel()
    print("Done. `scripts/vm --fabric cx3 --nodes 2` opens a shell in such a guest.")
    return 0
