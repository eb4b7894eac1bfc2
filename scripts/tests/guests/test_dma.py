# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""What the adapter finds in the transport's buffers and lists, also through bounce buffers."""

import re

import pytest

from support.hosts import NO_TIMEOUTS
from support.traffic import Exchange, conform

FOUR_GIB = 1 << 32


@pytest.mark.on("cx3", fresh=False)
@pytest.mark.parametrize("max_sgl", [1, 2])
def test_the_adapter_sees_no_list_longer_than_max_sgl(hosts, max_sgl):
    ours, peer = hosts
    hosts.reload(f"max_sgl={max_sgl} {NO_TIMEOUTS}", NO_TIMEOUTS)
    ours.model("counters node1 --clear")
    assert Exchange(ours, peer, "--count 20 --sizes 0,64,70000").finish() == [20, 20]
    counters = ours.model_counters()
    assert (counters["largest_send_list"], counters["largest_receive_list"]) == (max_sgl, 1)
    assert counters["requests_failed"] == counters["cq_overruns"] == 0


@pytest.mark.on("cx3-debug-mixed", fresh=False)
@pytest.mark.parametrize("max_sgl", [1, 2])
def test_messages_survive_bounce_buffers(hosts, max_sgl):
    """Adapter and CPU now see different copies of each buffer, and only a sync joins them."""
    ours, peer = hosts
    ends = re.findall(r"-(\w+) : System RAM", ours.run("cat /proc/iomem"))
    assert int(ends[-1], 16) > FOUR_GIB

    def bounced_slots():
        return int(ours.run("cat /sys/kernel/debug/swiotlb/io_tlb_used"))

    hosts.reload(f"max_sgl={max_sgl} {NO_TIMEOUTS}")
    before = bounced_slots()
    exchange = Exchange(ours, peer, "--count 15 --sizes 0,64,4096,4097,300000")
    assert exchange.finish(seconds=120) == [15, 15]
    assert "last_reset" not in ours.connection(peer.address)
    assert bounced_slots() > before + 100, "the receive ring is bounced"


@pytest.mark.thorough
@pytest.mark.on("cx3-debug-unbounced")
def test_dma_debugging_accepts_a_page_that_is_registered_twice(hosts):
    ours, peer = hosts
    conform(peer, ours, ["atomics", "write", "read"])
    assert "DMA-API: mlx4_core" not in ours.log()
