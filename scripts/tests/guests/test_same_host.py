# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The slots and the two ways of delivery between addresses of one host."""

import json

import pytest

from rig.waiting import eventually
from support import injection
from support.rigs import ADDR1, ADDR2
from support.traffic import Exchange


def queue_pairs(host):
    """Without their send PSNs, which IPoIB's and the subnet manager's datagrams advance."""
    return [each | {"sq-psn": None} for each in json.loads(host.run("rdma -j resource show qp"))]


@pytest.mark.on("cx3")
def test_plain_messages_never_touch_the_adapter(hosts):
    host = hosts[1]
    injection.prepare(hosts)
    before = queue_pairs(host)
    # The countdown also shows a call that leaves no QP behind.
    host.run(injection.fail_verb("any", 1000))
    assert Exchange(host, host, "--count 30 --sizes 0,64,70000").finish() == [30, 30]
    assert queue_pairs(host) == before
    assert host.connection(host.address)["slot"] == "0"
    assert injection.calls_left(host) == 1000
    injection.disarm(host)


@pytest.mark.on("cx3")
@pytest.mark.parametrize(("threshold", "handed_over"), [(5000, 2), (4999, 4)])
def test_the_threshold_decides_between_copying_and_handing_over(hosts, threshold, handed_over):
    host = hosts[0]
    hosts.reload(f"local_rendezvous_threshold={threshold}")
    assert Exchange(host, host, "--count 3 --sizes 4999,5000,5001").finish() == [3, 3]
    assert host.counters()["ib_local_handed_over"] == handed_over


@pytest.mark.on("stock-single")
def test_the_257th_connection_uses_the_adapter(hosts):
    (host,) = hosts
    host.run(f"rds-check ping {ADDR1} {ADDR2} --connections 256")
    slots = {(each["tos"], each["slot"]) for each in host.connections()}
    assert slots == {(str(number), str(number)) for number in range(256)}

    assert Exchange(host, host, "--count 10 --sizes 64,9000").finish() == [10, 10]
    late = [each for each in host.connections() if each["local"] == each["remote"]]
    assert [(each["device"], "slot" in each) for each in late] == [("rxe0", False)] * 2
    assert host.counters()["ib_local_slots_full"] == 1


@pytest.mark.on("stock-single")
def test_a_slot_is_given_back_and_the_lowest_is_taken(hosts):
    (host,) = hosts
    host.run(f"rds-check ping {ADDR1} {ADDR1}; rds-check ping {ADDR2} {ADDR2}")
    # An operation puts the first connection on the adapter, whose removal then ends it for good.
    host.run(f"rds-check bench rdma {ADDR1} {ADDR1} --count 5; rdma link del rxe0")
    eventually(lambda: "slot" not in host.connection(ADDR1), "the first has detached")
    host.run(f"rds-check ping {ADDR2} {ADDR2} --tos 1 --connections 2")
    slots = {each["tos"]: each["slot"] for each in host.connections() if each["local"] == ADDR2}
    assert slots == {"0": "1", "1": "0", "2": "2"}
    host.run("rdma link add rxe0 type rxe netdev eth0")
