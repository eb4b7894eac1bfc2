# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""A peer that runs the released module, which is built from the repository's history."""

import subprocess

import pytest

from rig import build, kernels
from support.hosts import NO_TIMEOUTS
from support.release import released_source
from support.traffic import Exchange, conform

OPERATIONS = ["write", "read", "atomics", "bad-key"]


@pytest.fixture(scope="module")
def released():
    source = released_source()
    output = source / "build/module"
    subprocess.run(build.kbuild(kernels.stock(), output, "-C", str(source)), check=True)
    return output / "rust_ib.ko"


@pytest.mark.thorough
@pytest.mark.on("cx3", fresh=False)
@pytest.mark.parametrize("role", ["active", "passive"])
def test_messages_and_operations_pass_both_ways(released, hosts, role):
    ours, peer = hosts
    hosts.everywhere(lambda host: host.UNLOAD)
    ours.run(ours.load_command(NO_TIMEOUTS))
    peer.run(f"insmod {released} {NO_TIMEOUTS}")
    first, second = hosts if role == "active" else hosts[::-1]
    sizes = "0,1,256,4096,4097,65536,1048576"
    assert Exchange(first, second, f"--count 28 --sizes {sizes}").finish() == [28, 28]
    ends = ours.connection(peer.address), peer.connection(ours.address)
    assert ends[0]["role"] == role
    assert [(end["version"], end["framing"]) for end in ends] == [("4.1", "packed")] * 2
    assert "paged" not in ends[0] and "failover" not in ends[0]
    conform(first, second, OPERATIONS)
    hosts.reload()
