# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Drivers that no guest has, played by mlx4 with their habits."""

from contextlib import contextmanager

import pytest

from rig import build
from support.hosts import NO_TIMEOUTS
from support.traffic import conform

pytestmark = pytest.mark.on("cx3", fresh=False)


@contextmanager
def driver(hosts, name):
    """Gives them to the second host. Yields a way to count the requests that it has refused."""
    host = hosts[1]
    host.run(f"insmod {build.c_module('other_driver', host.guest.machine.kernel)} name={name}")
    hosts.reload(NO_TIMEOUTS, NO_TIMEOUTS)
    yield lambda: int(host.run("cat /sys/module/other_driver/parameters/refusals"))
    host.run(f"{host.UNLOAD}; rmmod other_driver")


def test_hfi1_gets_the_bounds_at_mapping_and_a_lid_in_its_paths(hosts):
    with driver(hosts, "hfi1") as refusals:
        conform(hosts[1], hosts[1], ["write", "read", "exact-range", "atomics"])
        assert refusals() == 0


@pytest.mark.parametrize(
    ("name", "cases"), [("mlx5", ["no-atomics"]), ("irdma", ["atomics", "no-masked-atomics"])]
)
def test_an_atomic_that_is_only_claimed_fails_without_a_reset(hosts, name, cases):
    peer, ours = hosts
    with driver(hosts, name) as refusals:
        conform(ours, peer, cases)
        assert (refusals(), ours.counters()["ib_atomic_declined"]) == (0, 1)
        assert "last_reset" not in ours.connection(peer.address)


def test_a_post_that_is_refused_is_the_failure_of_its_operation(hosts):
    with driver(hosts, "unknown") as refusals:
        conform(*hosts[::-1], ["no-atomics"])
        assert refusals() == 1


def test_firmware_that_refuses_atomic_access_is_asked_once(hosts):
    with driver(hosts, "mlx5") as refusals:
        conform(*hosts, ["write", "read", "get-mr", "refused-atomics"])
        assert refusals() == 1
