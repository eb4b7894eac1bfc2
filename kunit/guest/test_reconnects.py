# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Connections that race, break and come back."""

import pytest
from faults import MLX4_DRIVER
from lab import Exchange, eventually, traffic


@pytest.mark.on("pair", "mixed", only=True)
def test_simultaneous_connects_end_in_one_connection(hosts):
    ours, peer = hosts
    ours.run(f"ping -c 1 {peer.address}")
    # The delay keeps each request on the wire until the other has left.
    with ours.netem(delay="3s"), peer.netem(delay="3s"):
        pings = [
            a.start(f"rds-check ping {a.address} {b.address}") for a, b in (hosts, hosts[::-1])
        ]
        eventually(lambda: ours.counters()["ib_connect_raced"], "the requests cross")
    for ping in pings:
        ping.finish()
    assert Exchange(ours, peer, "--count 20").finish() == [20, 20]
    # A request that was still on the wire may reset it once more.
    eventually(lambda: ours.connection(peer.address)["state"] == "up", "it is up")


@pytest.mark.on("cx3")
def test_data_stands_in_for_a_lost_confirmation(hosts):
    passive, active = hosts
    active.reach(passive)
    # The reply stays on the wire until the confirmation is sure to be lost.
    passive.model("delay node1 1 3000000")
    ping = active.start(f"rds-check ping {active.address} {passive.address}")
    eventually(lambda: passive.connection(active.address).get("role"), "the request has come")
    active.model("drop node2 1 100 --only gmp")
    passive.model("delay node1 1 0")
    assert "answered" in ping.finish()
    active.model("drop node2 1 0")
    assert passive.connection(active.address)["role"] == "passive"
    assert "last_reset" not in passive.connection(active.address)


@pytest.mark.on("pair", "mixed")
def test_an_outage_loses_and_repeats_nothing(hosts):
    ours, peer = hosts
    # About a second to give up.
    hosts.reload("path_retry=1 packet_lifetime=15")
    with traffic(ours, peer) as flows:
        for silent in hosts:
            first_qp = ours.connection(peer.address).get("qp")
            with silent.silenced():
                # Only a host with something in flight can notice.
                probe = ours.start(f"rds-check ping {ours.address} {peer.address}")
                eventually(
                    lambda qp=first_qp: ours.connection(peer.address).get("qp") != qp,
                    "the outage is noticed",
                )
            probe.finish()
            flows()
    assert ours.counters()["ib_qp_error"] > 0


@pytest.mark.on("pair", "mixed", "cx3", only=True)
def test_a_peer_that_has_forgotten_the_connection_gets_a_new_one(hosts):
    ours, peer = hosts
    peer.ping(ours)
    with peer.silenced():
        peer.unload()
    peer.run(peer.load_command())
    assert ours.connection(peer.address)["state"] == "up"

    assert Exchange(peer, ours, "--count 20").finish() == [20, 20]
    # rds_rdma comes back on a new Soft-RoCE device with its old QP number. By that ib_cm knows the
    # old connection for stale, and its disconnect races with the peer's next request.
    ib_cm_was_first = peer.runs_c and "reset: disconnected" in ours.log()
    if not ib_cm_was_first:
        assert "reset: the peer asked for a new connection" in ours.log()
        assert ours.counters()["ib_listen_closed_stale"] == 1


@pytest.mark.on("pair")
def test_messages_wait_for_a_peer_that_is_not_listening(hosts):
    ours, peer = hosts
    peer.unload()
    ping = ours.start(f"rds-check ping {ours.address} {peer.address}")
    eventually(lambda: "rejected" in ours.connection(peer.address).get("last_reset", ""), "refused")
    peer.run(peer.load_command())
    assert "answered" in ping.finish()
    assert "reset" not in ours.log(), "failed attempts are not logged"


@pytest.mark.on("pair", "mixed", only=True)
def test_removing_the_adapter_loses_nothing(hosts):
    ours, peer = hosts
    with traffic(ours, peer) as flows:
        ours.run("rdma link del rxe0")
        assert "reset: adapter removed" in ours.log()
        ours.run("rdma link add rxe0 type rxe netdev eth0")
        flows()


@pytest.mark.on("cx3")
def test_an_attempt_is_over_before_rdma_cm_loses_the_adapter(hosts):
    """rdma_cm can fault the kernel if its removal meets an id that is resolving."""
    peer, ours = hosts
    ours.reach(peer)
    tracing = "/sys/kernel/debug/tracing"
    switch = f"{tracing}/events/rdma_cma/cm_event_handler/enable"
    ours.run(f": > {tracing}/trace; echo 1 > {switch}")
    # The query for a path gets no answer.
    with ours.silenced():
        ping = ours.start(f"rds-check ping {ours.address} {peer.address}")
        eventually(lambda: "ROUTE_QUERY" in ours.run("rdma resource show cm_id"), "it resolves")
        ours.run(f"echo mlx4_core.ib.0 > {MLX4_DRIVER}/unbind")
    events = ours.run(f"echo 0 > {switch}; grep -F dst={peer.address}: {tracing}/trace")
    assert "ADDR_RESOLVED" in events
    assert "DEVICE_REMOVAL" not in events

    ours.run(f"echo mlx4_core.ib.0 > {MLX4_DRIVER}/bind")
    ours.restore_adapter()
    assert "answered" in ping.finish()
