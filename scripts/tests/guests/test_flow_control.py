# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Credits, packing and signalling: how a sender paces its frames."""

import pytest

from rig.waiting import eventually
from support import programs
from support.hosts import NO_TIMEOUTS
from support.rigs import ADDR1, ADDR2
from support.traffic import Exchange, unread

BURST = 200


@pytest.mark.on("pair")
def test_credits_hold_the_sender_back_before_the_adapter_must(hosts):
    sender, reader = hosts
    sender.sysctl(flow_control=1)
    reader.sysctl(max_recv_wr=16, max_recv_allocation=1)
    naks = sender.not_ready_naks()
    with unread(sender, reader, 12, 20000):
        eventually(lambda: sender.counters()["ib_tx_throttle"], "the credits run out")
    assert sender.not_ready_naks() == naks
    assert all(host.counters()["ib_rx_credit_updates"] for host in hosts)


@pytest.mark.on("mixed")
def test_rds_rdma_runs_on_our_credits(hosts):
    ours, peer = hosts
    for host in hosts:
        host.sysctl(flow_control=1)
    grants = peer.counters()["ib_rx_credit_updates"]
    assert Exchange(ours, peer, "--count 10 --sizes 64,500000").finish() == [10, 10]
    peer.sysctl(flow_control=0)
    assert "flow control" in peer.log()
    assert peer.counters()["ib_rx_credit_updates"] > grants + 10


@pytest.mark.on("cx3", fresh=False)
@pytest.mark.parametrize("packing", [0, 1])
def test_messages_are_packed_only_behind_one_in_flight(hosts, packing):
    sender, receiver = hosts
    hosts.reload(NO_TIMEOUTS, f"{NO_TIMEOUTS} packing={packing}")
    sender.ping(receiver)

    arguments = f"rds-check bench round-trip {ADDR1} {ADDR2} --count 50 --role"
    following = receiver.start(f"{arguments} follower")
    following.expect("ready")
    frames = receiver.counters()["ib_rx_cq_event"]
    sender.run(f"{arguments} leader")
    following.finish()
    assert receiver.counters()["ib_rx_cq_event"] >= frames + 60

    # Nothing completes until all have been sent.
    sender.ping(receiver)
    before = sender.counters()["ib_tx_cq_event"], receiver.counters()["recv_drop_no_sock"]
    sender.hold("data")
    burst = sender.start(f"{programs.python('burst')} {ADDR1} {ADDR2} {BURST}")
    burst.expect("sent")
    frames = receiver.counters()["ib_rx_cq_event"]
    sender.release()
    burst.finish()
    frames = receiver.counters()["ib_rx_cq_event"] - frames
    assert receiver.counters()["recv_drop_no_sock"] == before[1] + BURST
    assert frames < 10 if packing else frames > BURST
    assert sender.counters()["ib_tx_cq_event"] - before[0] < BURST / 4, "signalling is sparse"
