# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""What rds-info shows, flow control, and hosts without IPv6."""

import pytest
from lab import ADDR1, ADDR2, Exchange, eventually, unread


@pytest.mark.on("mixed")
def test_the_records_mirror_those_of_rds_rdma(hosts):
    ours, peer = hosts
    ours.run(f"rds-check ping {ADDR1} {ADDR2} --tos 3")
    ours.run(f"rds-check ping {ours.address_v6} {peer.address_v6}")
    for option, count in (("", 1), ("--v6", 2)):
        here, there = (
            sorted(host.records(f"rds-check connections {option}"), key=lambda each: each["tos"])
            for host in hosts
        )
        assert len(here) == count
        for record, theirs in zip(here, there, strict=True):
            for field in ("addr", "gid"):
                assert record[f"src_{field}"] == theirs[f"dst_{field}"] != "::"
                assert record[f"dst_{field}"] == theirs[f"src_{field}"]
            for field in ("tos", "max_send_wr", "max_recv_wr", "rdma_mr_max", "rdma_mr_size"):
                assert record[field] == theirs[field], field
            assert (record["sl"], record["max_send_sge"]) == (record["tos"], "1")


@pytest.mark.on("pair")
def test_credits_hold_the_sender_back_before_the_adapter_must(hosts):
    sender, reader = hosts
    sender.sysctl(flow_control=1)
    reader.sysctl(max_recv_wr=16, max_recv_allocation=1)
    naks = sender.not_ready_naks()
    with unread(sender, reader, size=20000):
        eventually(lambda: sender.counters()["ib_tx_throttle"], "the credits run out")
    assert sender.not_ready_naks() == naks
    assert all(host.counters()["ib_rx_credit_updates"] for host in hosts)


@pytest.mark.on("mixed")
def test_rds_rdma_runs_on_our_credits(hosts):
    ours, peer = hosts
    for host in hosts:
        host.sysctl(flow_control=1)
    assert Exchange(ours, peer, "--count 10 --sizes 64,500000").finish() == [10, 10]
    assert "flow control" in peer.log()
    assert peer.counters()["ib_rx_credit_updates"] > 10


@pytest.mark.on("cx3")
@pytest.mark.parametrize("packing", [0, 1])
def test_messages_are_packed_only_behind_one_in_flight(hosts, packing):
    sender, receiver = hosts
    hosts.reload("", f"packing={packing}")
    sender.ping(receiver)

    def frames_for(work, count):
        arguments = f"rds-check bench {work} {ADDR1} {ADDR2} --count {count} --role"
        following = receiver.start(f"{arguments} follower")
        following.expect("ready")
        before = receiver.counters()["ib_rx_cq_event"]
        sender.run(f"{arguments} leader")
        following.finish()
        return receiver.counters()["ib_rx_cq_event"] - before

    assert frames_for("round-trip", 50) >= 60
    sender.model("delay node1 1 50000")
    assert (frames_for("stream", 250) < 100) == bool(packing)
    sender.model("delay node1 1 0")


@pytest.mark.on("no-ipv6")
def test_a_host_without_ipv6(hosts):
    (host,) = hosts
    host.run("test ! -e /proc/net/if_inet6")
    for local_delivery in (0, 1):
        hosts.reload(f"local_delivery={local_delivery}")
        host.run(f"rds-check bench rdma {ADDR1} {ADDR2} --count 5")
    assert len(host.records("rds-check connections")) == 2
