# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""What happens past the limits on connections and receive memory."""

import pytest

from support.hosts import eventually
from support.rigs import ADDR1, ADDR2
from support.traffic import Exchange, unread


@pytest.mark.on("cx3")
def test_a_connection_past_the_limit_is_refused_by_name(hosts):
    limited, peer = hosts
    hosts.reload("max_connections=2")
    limited.run(f"rds-check ping {ADDR1} {ADDR2} --connections 2")
    third = limited.start(f"rds-check ping {ADDR1} {ADDR2} --tos 2")
    assert third.wait() != 0
    assert "No space left on device" in third.stderr

    asking = peer.start(f"rds-check ping {ADDR2} {ADDR1} --tos 3")
    eventually(lambda: limited.counters()["ib_connect_limit"] > 2, "the peer is refused too")
    asking.kill()
    assert len(limited.connections()) == 2
    assert limited.log().count("connections are refused at the limit of max_connections") >= 1
    limited.ping(peer)


@pytest.mark.on("cx3")
def test_a_connection_that_nobody_reads_leaves_memory_to_the_others(hosts):
    sender, reader = hosts
    reader.sysctl(max_recv_allocation=16)
    with unread(sender, reader, 20, 9000):
        eventually(lambda: reader.counters()["ib_rx_alloc_limit"], "the limit is met")
        assert "messages wait at the limit of net.rds.ib.max_recv_allocation" in reader.log()
        assert Exchange(sender, reader, "--count 20 --sizes 9000", v6=True).finish() == [20, 20]
