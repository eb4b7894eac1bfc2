# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""What the IOMMU's rigs prove. Their traffic is in test_conformance and test_messages."""

import pytest

from rig import cx3
from support.hosts import rising


@pytest.mark.on("cx3-iommu")
def test_the_adapter_reaches_only_what_is_mapped(hosts):
    for host in hosts:
        # Unlike DMA-FQ, this kind removes a mapping before the unmapping call returns.
        assert host.run("cat /sys/class/infiniband/mlx4_0/device/iommu_group/type") == "DMA\n"
        counters = host.model_counters()
        memory = int(host.run("getconf _PHYS_PAGES"))
        assert 0 < counters["pages_mapped"] - counters["pages_unmapped"] < memory / 4

    # IPoIB maps each packet that it sends, whatever the transport keeps mapped.
    first, second = hosts
    with (
        rising(lambda: first.model_counters()["pages_mapped_read_only"], "a page is mapped"),
        rising(lambda: first.model_counters()["pages_unmapped"], "a page is unmapped"),
    ):
        first.reach(second)


@pytest.mark.last(3)
@pytest.mark.on("cx3-iommu", "cx3-iommu-mixed")
def test_no_test_has_caused_a_dma_fault(hosts):
    """A fault only resets a connection, so the test that caused it may have passed."""
    cx3.check_dma(hosts[0].guest.console.parent)
    assert [host.model_counters()["dma_faults"] for host in hosts] == [0, 0]
