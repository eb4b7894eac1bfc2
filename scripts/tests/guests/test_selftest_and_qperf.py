# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Programs that were written for rds_rdma, unmodified."""

import re

import pytest

from rig import qperf

SELFTEST = "python3 $KERNEL_SOURCE/tools/testing/selftests/net/rds/test.py -T rdma"
SELFTEST_MESSAGES = 50000


@pytest.mark.on("stock-single")
@pytest.mark.parametrize("loss", [0, pytest.param(1, marks=pytest.mark.thorough)])
def test_the_kernels_selftest(hosts, loss):
    (host,) = hosts
    hosts.reload("local_delivery=0")
    # It makes Soft-RoCE devices of its own, under the names of ours.
    host.run("rdma link del rxe0; rdma link del rxe1")
    delivered = host.counters()["recv_delivered"]
    output = host.run(f"{SELFTEST} --loss {loss}", seconds=1500)
    assert re.search(r"^ok 1 rds selftest rdma", output, re.MULTILINE), output
    counters = host.counters()
    assert counters["recv_delivered"] >= delivered + SELFTEST_MESSAGES
    assert counters["ib_local_copied"] == counters["ib_local_handed_over"] == 0
    host.run("rdma link add rxe0 type rxe netdev eth0; rdma link add rxe1 type rxe netdev eth1")


@pytest.mark.on("pair", "mixed")
def test_qperf(hosts):
    ours, peer = hosts
    for test, result in (("rds_lat", "latency"), ("rds_bw", "bw")):
        received = ours.counters()["ib_rx_cq_event"]
        output = qperf.run(ours.guest, peer.guest, test, 2)
        found = re.search(rf"{result} += +([\d.,]+)", output)
        assert found, output
        assert float(found[1].replace(",", "")) > 0
        assert ours.counters()["ib_rx_cq_event"] > received + 10
