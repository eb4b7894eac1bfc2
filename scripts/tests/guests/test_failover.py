# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Connections between rust_ib hosts that go on over other ports. The simulator checks the gaps."""

import itertools
import json
from contextlib import contextmanager

import pytest

from rig import availability, build
from rig.availability import await_path, pulled, switch_cables
from rig.waiting import eventually
from support import calls
from support.endpoint import endpoint
from support.faults import RENEW_SOFT_ROCE
from support.hosts import NO_TIMEOUTS
from support.load import Load
from support.raw_peer import connect_data
from support.rigs import ADDR1, ADDR2
from support.traffic import Exchange, conform, free_ports, traffic

SUCCESS, REMOTE_ERROR = "0", "1"
MANY = 128


def guests(hosts):
    return [host.guest for host in hosts]


def acquaint(hosts, parameters=NO_TIMEOUTS):
    """By default, nothing but an event can then make a connection leave its path."""
    hosts.reload(parameters, parameters)
    hosts[0].ping(hosts[1])
    await_path(guests(hosts), "first")


def ports_in_use(hosts):
    return [int(near.connection(far.address)["port"]) for near, far in (hosts, hosts[::-1])]


@contextmanager
def offered_memory(target, initiator):
    """Yields a function that writes to one registration, and returns the status."""
    port, texts = free_ports(1), map("text{}".format, itertools.count())
    with endpoint(target, port=port) as owner, endpoint(initiator) as writer:
        cookie = owner("offer")

        def write():
            before, text = owner("offered"), next(texts)
            status = writer("write", target.address, port, cookie, text)
            assert owner("offered") == (text if status == SUCCESS else before)
            return status

        yield write


@pytest.mark.on("cx3", "cx3-debug", fresh=False)
def test_traffic_outlasts_a_pulled_cable_and_goes_back_without_a_failure(hosts):
    """The subnet manager is behind that cable too."""
    acquaint(hosts)
    load = Load(hosts)
    load.tell("flows")
    with pulled(guests(hosts), ("node1", 1)):
        await_path(guests(hosts), "spare")
        failures = load.tell("flows")["failed_operations"]
        assert ports_in_use(hosts) == [2, 1]
    assert "reset: its port went down" in hosts[0].log()

    await_path(guests(hosts), "first")
    assert ports_in_use(hosts) == [1, 1]
    load.tell("flows")
    assert load.finish()["failed_operations"] == failures
    assert hosts[0].counters()["ib_failback"] == 1


@pytest.mark.on("cx3", fresh=False)
def test_cookies_and_new_connections_work_on_the_spare_and_status_shows_it(hosts):
    ours, peer = hosts
    acquaint(hosts)

    def shown():
        it = json.loads(ours.run("rust-ib status --json"))["connections"][0]
        return it["path"], it["port"], it["spare_device"], it["spare_port"]

    assert shown() == ("first", 1, "mlx4_0", 2)
    with offered_memory(ours, peer) as write, pulled(guests(hosts), ("node1", 1)):
        await_path(guests(hosts), "spare")
        assert shown() == ("spare", 2, None, None)
        (connection,) = json.loads(ours.run("rust-ib status --json"))["connections"]
        assert connection["recent_resets"][-1]["cause"] == "its port went down"
        assert write() == SUCCESS
        for tos, (near, far) in enumerate((hosts, hosts[::-1]), 1):
            near.run(f"rds-check ping {near.address} {far.address} --tos {tos}")
        assert [it["path"] for it in ours.connections()] == ["spare"] * 3


@pytest.mark.slow
@pytest.mark.on("cx3-debug", fresh=False)
def test_unloading_in_the_midst_of_a_search_leaks_nothing(hosts):
    ours, peer = hosts
    acquaint(hosts)
    peer.hold("cm-rej")
    with pulled(guests(hosts), ("node1", 1)):
        ping = ours.start(f"exec rds-check ping {ours.address} {peer.address}")
        eventually(peer.held, "a probe waits for its answer")
        ping.kill()
        ping.wait()
        hosts.unload_and_check_for_leaks()
        peer.release("--discard")
    hosts.reload()


@pytest.mark.slow
@pytest.mark.on("cx3", fresh=False)
@pytest.mark.parametrize("refuser", [0, 1])
def test_either_end_can_turn_it_off(hosts, refuser):
    ours, peer = hosts
    hosts.reload(*(f"{NO_TIMEOUTS} failover={int(it != refuser)}" for it in (0, 1)))
    ours.ping(peer)
    assert not any("failover" in it for host in hosts for it in host.connections())
    with pulled(guests(hosts), ("node1", 1)):
        ping = ours.start(f"rds-check ping {ours.address} {peer.address}")
        eventually(lambda: "reset: its port went down" in ours.log(), "it is reset")
    ping.finish()
    assert [host.counters()["ib_failover"] for host in hosts] == [0, 0]


@pytest.mark.on("cx3-redundant", fresh=False)
@pytest.mark.parametrize(
    ("cables", "ports"),
    [
        ([("node1", 1)], [2, 2]),
        ([("node2", 1)], [2, 2]),
        (switch_cables("switch1"), [2, 2]),
        ([("node1", 2), ("node2", 1)], [1, 2]),
    ],
    ids=["near", "far", "switch", "both-ends"],
)
def test_all_traffic_goes_on_without(hosts, cables, ports):
    acquaint(hosts)
    load = Load(hosts)
    load.tell("flows")
    with pulled(guests(hosts), *cables):
        await_path(guests(hosts), "spare")
        load.tell("flows")
        assert ports_in_use(hosts) == ports
        assert load.finish()["operations"] > 0


@pytest.mark.on("cx3-redundant", fresh=False)
@pytest.mark.parametrize("parameters", ["", "packing=0"])
def test_an_ipv6_connection_leaves_the_spare_too(hosts, parameters):
    ours, peer = hosts
    hosts.reload(*[f"{NO_TIMEOUTS} {parameters}"] * 2)

    def exchange():
        assert Exchange(ours, peer, "--count 8 --sizes 64,70000", v6=True).finish() == [8, 8]

    exchange()
    await_path(guests(hosts), "first")
    with pulled(guests(hosts), ("node2", 1)):
        exchange()
        with pulled(guests(hosts), ("node1", 2)):
            exchange()
            assert ours.connection(peer.address_v6)["port"] == "1"


@pytest.mark.on("cx3-redundant", fresh=False)
@pytest.mark.parametrize("kind", ["non-smp", "data"])
def test_a_path_that_goes_silent_is_left(hosts, kind):
    """The adapter would go on trying for many minutes."""
    acquaint(hosts, "packet_lifetime=24")
    with traffic(*hosts) as flows, availability.silent(hosts[0].guest, "node2", 1, kind):
        await_path(guests(hosts), "spare")
        flows()
    assert any("reset: its path went silent" in host.log() for host in hosts)


@pytest.mark.on("cx3-redundant", fresh=False)
def test_a_port_is_a_spare_although_the_core_has_cached_an_old_state(hosts):
    ours, peer = hosts
    ours.run(f"insmod {build.c_module('stale_port', ours.guest.machine.kernel)}")
    acquaint(hosts)
    with pulled(guests(hosts), ("node1", 1)):
        ours.ping(peer)
        assert ports_in_use(hosts) == [2, 2]
    ours.run("rmmod stale_port")


@pytest.mark.on("cx3-redundant", fresh=False)
def test_many_connections_move_at_once(hosts):
    ours, peer = hosts
    hosts.reload(NO_TIMEOUTS, NO_TIMEOUTS)
    ping = f"rds-check ping {ours.address} {peer.address} --connections {MANY}"
    ours.run(ping)
    await_path(guests(hosts), "first")
    with pulled(guests(hosts), ("node2", 1)):
        ours.run(ping)
        assert [it["path"] for it in ours.connections()] == ["spare"] * MANY


@pytest.mark.on("cx3-two-adapters", fresh=False)
def test_across_adapters_messages_go_on_and_an_old_cookie_fails_cleanly(hosts):
    ours, peer = hosts
    peer.run("ip neighbour flush dev ib0 nud all")
    acquaint(hosts)
    assert ours.connection(peer.address)["spare_device"] == "mlx4_0"
    with offered_memory(ours, peer) as write, traffic(*hosts) as flows:
        assert write() == SUCCESS
        with pulled(guests(hosts), ("node1", 2), ("node1", 1)):
            await_path(guests(hosts), "spare")
            flows()
            assert ours.connection(peer.address)["device"] == "mlx4_1"
            assert write() == REMOTE_ERROR
            conform(peer, ours, ["write", "read", "get-mr"])


@pytest.mark.last
@pytest.mark.on(fresh=False)
@pytest.mark.parametrize("hosts", ["pair"], indirect=True)
def test_on_roce_the_spare_is_a_port_with_an_address_in_the_same_subnet(hosts):
    """The debug kernel has no bridge."""
    ours, peer = hosts
    home, far = "198.51.100.1", "198.51.100.2"
    peer.run(f"ip address add {far}/24 dev eth0")
    ours.run("echo 1 > /proc/sys/net/ipv4/conf/all/arp_ignore")
    ours.run("ip link add switch up type bridge; ip link set eth0 master switch")
    mtu = ours.run("cat /sys/class/net/eth0/mtu").strip()
    for number, address in enumerate((home, "203.0.113.3"), 1):
        ours.run(f"""set -e; ip link add port{number} up mtu {mtu} type veth peer cable{number}
            ip link set cable{number} up mtu {mtu} master switch
            ip address add {address}/24 dev port{number}
            rdma link add rxe{number} type rxe netdev port{number}""")
    hosts.reload(NO_TIMEOUTS, NO_TIMEOUTS)
    eventually(lambda: not ours.start(f"rds-check ping {home} {far}").wait(), "the GIDs are there")
    assert ours.connection(far)["failover"] == "yes"
    assert "spare_device" not in ours.connection(far)

    ours.run("ip address add 198.51.100.3/24 dev port2")
    await_path(guests(hosts), "first")
    ours.run("ip link set cable1 down")
    await_path(guests(hosts), "spare")
    assert ours.connection(far)["device"] == "rxe2"
    peer.run(f"rds-check ping {far} {home}")
    hosts.everywhere(lambda host: host.UNLOAD)
    ours.run("for n in 1 2; do rdma link del rxe$n; ip link del port$n; done")
    ours.run(f"ip link del switch; {RENEW_SOFT_ROCE}")
    peer.run(f"ip address del {far}/24 dev eth0; {RENEW_SOFT_ROCE}")


@pytest.mark.on("pair", only=True)
def test_only_a_host_with_both_keys_can_claim_a_connection_and_only_once(hosts, raw):
    assert calls.siphash(bytes(range(16)), bytes(range(15))) == 0xA129CA6149BE45E5
    host, near = hosts[0], calls.End(ADDR2, bytes(range(16)))
    raw.connect(connect_data(extensions=b"RI\x04\x00"))
    raw.ask("send", calls.key_note(near.key))
    notes = (frame for frame in iter(raw.next_frame, None) if frame.flags == calls.NOTE)
    key, port = next(notes), next(notes)
    assert (key.sequence >> 56, port.sequence >> 32) == (calls.KEY_NOTE, 0x02_03_00_01)
    assert port.extensions == calls.gid(ADDR1)
    far = calls.End(ADDR1, key.extensions)

    def ask(data):
        event, reply = raw.ask("request", data).split()
        return event, bytes.fromhex(reply)[:56]

    answer = far.call(near, calls.ANSWER, 0, echo=7)
    assert ask(near.call(far, calls.PROBE, 7)) == ("REJECTED", answer)

    refusal = "REJECTED", (1).to_bytes(4, "little") + bytes(52)
    assert ask(near._replace(key=bytes(16)).call(far, calls.CLAIM, 8)) == refusal
    assert ask(near.call(far._replace(key=bytes(16)), calls.CLAIM, 8)) == refusal
    assert host.counters()["ib_connect_unproven"] == 2

    # A claim is rejected while the host's own attempts are in the way.
    eventually(lambda: "parked" in host.connection(ADDR2), "it has stopped trying")
    answer = far.call(near, calls.ANSWER, 0, echo=8)
    assert ask(near.call(far, calls.CLAIM, 8)) == ("CONNECT_RESPONSE", answer)
    raw.ask("close")
    eventually(lambda: "parked" in host.connection(ADDR2), "it has stopped trying")
    assert ask(near.call(far, calls.CLAIM, 8))[0] == "REJECTED"
