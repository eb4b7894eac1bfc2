# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Connections that race, break and come back."""

import re
import time

import pytest

from rig.waiting import eventually
from support.faults import MLX4_DRIVER
from support.hosts import NO_TIMEOUTS
from support.traffic import Exchange, free_ports, traffic


@pytest.mark.on("cx3", "cx3-mixed")
def test_simultaneous_connects_end_in_one_connection(hosts):
    ours, peer = hosts
    for host in hosts:
        host.hold("cm-req")
    pings = [a.start(f"rds-check ping {a.address} {b.address}") for a, b in (hosts, hosts[::-1])]
    eventually(lambda: ours.held() and peer.held(), "both have asked")
    peer.release()
    eventually(lambda: ours.counters()["ib_connect_raced"], "the requests cross")
    ours.release()
    for ping in pings:
        ping.finish()
    assert Exchange(ours, peer, "--count 20").finish() == [20, 20]
    (connection,) = ours.connections()
    assert connection["state"] == "up"
    assert connection["version"] == "4.1" or peer.runs_c
    assert peer.run("rdma resource show qp").count("type RC state RTS") == 1


@pytest.mark.slow
@pytest.mark.on("cx3", fresh=False)
def test_data_stands_in_for_a_lost_confirmation(hosts):
    passive, active = hosts
    hosts.reload(NO_TIMEOUTS, NO_TIMEOUTS)
    active.hold("cm-rtu")
    active.ping(passive)
    # After rdma_notify the REP would not be resent, and might never be cancelled either.
    eventually(lambda: active.held() >= 2, "the CM asks for the RTU again")
    active.release("--discard")
    assert passive.connection(active.address)["role"] == "passive"
    assert "last_reset" not in passive.connection(active.address)


@pytest.mark.on("cx3", "cx3-mixed", fresh=False)
def test_a_refusal_leaves_the_peer_a_second_to_disconnect(hosts):
    """A peer that acted on our disconnect first would call its operation dropped, not refused."""
    ours, peer = hosts
    hosts.reload(NO_TIMEOUTS, NO_TIMEOUTS)
    ours.forget_log()
    # As the initiator, we give the peer's QP our long timeout.
    ours.ping(peer)
    near, far = (f"{host.address}:{free_ports(1)}" for host in hosts)
    target = ours.start(f"rds-check conform {near} {far}")
    target.expect("ready")
    ours.model("drop node1 1 100 --only refusal --count 1")
    ours.hold("cm-dreq")
    started = time.monotonic()
    initiator = peer.start(f"rds-check conform {far} {near} bad-key")
    eventually(ours.held, "we disconnect, as the peer never hears")
    # A slow host only makes this longer.
    assert time.monotonic() - started >= 1
    assert ours.log().count("reset: ") == ours.log().count("reset: the adapter refused") == 1
    ours.release()
    assert initiator.wait() != 0 and "with status 3" in initiator.stderr
    target.kill()
    peer.ping(ours)


@pytest.mark.slow
@pytest.mark.on("mixed")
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


@pytest.mark.last
@pytest.mark.on("pair", "mixed", "cx3", only=True)
def test_a_peer_that_has_forgotten_the_connection_gets_a_new_one(hosts):
    ours, peer = hosts
    # rds_rdma comes back on a new Soft-RoCE device, which numbers its QPs from the start. If the
    # old number came again, ib_cm would know the connection for stale before we do.
    peer.run(f"rds-check ping {peer.address} {ours.address} --connections 8")
    hosts.reload(NO_TIMEOUTS)
    peer.ping(ours)
    with peer.silenced():
        peer.unload()
    peer.run(peer.load_command())
    assert ours.connection(peer.address)["state"] == "up"

    assert Exchange(peer, ours, "--count 20").finish() == [20, 20]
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


@pytest.mark.slow
@pytest.mark.on("cx3")
def test_a_catastrophic_error_loses_nothing(hosts):
    peer, ours = hosts
    with traffic(ours, peer) as flows:
        ours.crash_adapter()
        flows()


@pytest.mark.slow
@pytest.mark.on("cx3")
def test_an_attempt_is_over_before_rdma_cm_loses_the_adapter(hosts):
    """The kernel can fault if it cancels a path query, or a removal meets an id that resolves."""
    peer, ours = hosts
    ours.reach(peer)
    tracing = "/sys/kernel/debug/tracing"
    switch = f"{tracing}/events/rdma_cma/cm_event_handler/enable"
    ours.run(f": > {tracing}/trace; echo 1 > {switch}")
    # The query for a path gets no answer.
    with ours.silenced():
        ping = ours.start(f"rds-check ping {ours.address} {peer.address}")
        querying = re.compile(r"cm-idn (\d+) .*ROUTE_QUERY .*\[rust_ib\]")
        found = eventually(lambda: querying.search(ours.run("rdma res show cm_id")), "it resolves")
        ours.run(f"echo mlx4_core.ib.0 > {MLX4_DRIVER}/unbind")
    events = ours.run(f"echo 0 > {switch}; grep -F dst={peer.address}: {tracing}/trace")
    assert "ADDR_RESOLVED" in events
    assert "DEVICE_REMOVAL" not in events
    assert re.search(rf"cm\.id={found[1]} .*ROUTE_ERROR", events), "the query was cancelled"

    ours.run(f"echo mlx4_core.ib.0 > {MLX4_DRIVER}/bind")
    ours.restore_adapter()
    assert "answered" in ping.finish()
