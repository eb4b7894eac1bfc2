# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Events of ports and bonds, with either transport as the peer. No timer can cause these resets."""

import re

import pytest

from rig import build
from rig.availability import activate_slave, await_path, make_bond, pulled
from rig.waiting import eventually
from support import injection
from support.hosts import NO_TIMEOUTS
from support.tool import ask
from support.traffic import traffic

PORTS = "/sys/class/infiniband/mlx4_0/ports"


def await_reset(host, cause):
    eventually(lambda: f"reset: {cause}" in host.log(), f"it is reset since {cause}")


def restart_manager(host, options=""):
    host.stop_manager()
    host.run(f"opensm --daemon --timeout 2000 {options} >/dev/null")


@pytest.mark.on("cx3-mixed", fresh=False)
def test_a_pulled_cable_resets_a_connection_to_rds_rdma_at_once(hosts):
    ours, peer = hosts
    hosts.reload(NO_TIMEOUTS)
    with traffic(ours, peer) as flows:
        assert "failover" not in ours.connection(peer.address)
        with pulled([ours.guest, peer.guest], ("node1", 1)):
            await_reset(ours, "its port went down")
        flows()


@pytest.mark.slow
@pytest.mark.on("cx3-mixed", fresh=False)
def test_a_fatal_event_of_the_qp_resets_it_without_a_completion(hosts):
    ours, peer = hosts
    injection.prepare(hosts)
    hosts.reload(NO_TIMEOUTS)
    with traffic(ours, peer) as flows:
        ours.run(injection.fail_verb("qp_event", 1))
        await_reset(ours, "the adapter reported a fatal error")
        flows()


@pytest.mark.on("cx3-redundant", fresh=False)
def test_it_connects_although_the_core_has_missed_the_arp_reply(hosts):
    ours, peer = hosts
    hosts.reload(NO_TIMEOUTS, NO_TIMEOUTS)
    ours.run(f"insmod {build.c_module('deaf_resolver', ours.guest.machine.kernel)}")
    ours.run("ip neighbour flush dev ib0 nud all")
    resets = ours.counters()["conn_reset"]
    ours.ping(peer)
    ours.run("rmmod deaf_resolver")
    assert ours.counters()["conn_reset"] == resets


@pytest.mark.on("cx3-redundant", fresh=False)
def test_a_new_lid_resets_the_connection(hosts):
    ours, peer = hosts
    hosts.reload(NO_TIMEOUTS, NO_TIMEOUTS)
    guid = ours.run(f"cat {PORTS}/1/gids/0").strip().replace(":", "")[16:]
    with traffic(ours, peer) as flows:
        ours.stop_manager()
        ours.run(
            f"echo 0x{guid} 0x70 0x70 > /var/cache/opensm/guid2lid; ibportstate -D 0 1 lid 112"
        )
        await_reset(ours, "its port's LID changed")
        restart_manager(ours)
        flows()


QOS_POLICY = """qos-levels
qos-level\nname: DEFAULT\nsl: 0\nend-qos-level
qos-level\nname: low\nsl: 5\nend-qos-level
qos-level\nname: high\nsl: 6\nend-qos-level
end-qos-levels
qos-match-rules
qos-match-rule\nqos-class: 0-1\nqos-level-name: low\nend-qos-match-rule
qos-match-rule\nqos-class: 2\nqos-level-name: high\nend-qos-match-rule
end-qos-match-rules"""


@pytest.mark.on("cx3-redundant", "cx3-redundant-mixed", fresh=False)
def test_the_sl_is_that_of_opensms_policy_or_else_the_type_of_service(hosts):
    ours, peer = hosts
    guests = [ours.guest, peer.guest]
    ours.run(f"echo '{QOS_POLICY}' > /tmp/policy.conf")
    restart_manager(ours, "--qos --qos_policy_file /tmp/policy.conf")
    query = "saquery -t 5000 PR --qos_class 2 --slid $(cat {0}/lid) --dlid $(cat {0}/lid) || :"
    eventually(lambda: re.search(r"sl\.+0x6", ours.run(query.format(f"{PORTS}/1"))), "it rules")
    hosts.reload(NO_TIMEOUTS, NO_TIMEOUTS)
    ours.run(f"rds-check ping {ours.address} {peer.address} --connections 4")

    def check():
        for near, far in (hosts, hosts[::-1]):
            every = ask(near, "rust-ib status")["connections"]
            assert [it["sl"] for it in every if it["remote"] == far.address] == [5, 5, 6, 3]

    check()
    if not peer.runs_c:
        await_path(guests, "first")
        with pulled(guests, ("node1", 1)):
            await_path(guests, "spare")
            check()
    restart_manager(ours)


@pytest.mark.on("cx3-redundant", fresh=False)
def test_a_connection_uses_only_the_ports_of_its_partition(hosts):
    ours, peer = hosts
    guests, addresses = [ours.guest, peer.guest], ("198.51.100.1", "198.51.100.2")
    gids = [host.run(f"cat {PORTS}/*/gids/0").split() for host in hosts]
    (first, second), (far, _) = (["0x" + it.replace(":", "")[16:] for it in of] for of in gids)

    def admit(*guids):
        members = ", ".join(f"{guid}=full" for guid in guids)
        rules = f"Default=0x7fff, ipoib : ALL=full ;\nTenant=0x11, ipoib : {members} ;"
        ours.run(f"echo '{rules}' > /tmp/partitions.conf; kill -HUP $(pidof opensm)")

    admit(first, far)
    restart_manager(ours, "-P /tmp/partitions.conf")
    for host, address in zip(hosts, addresses, strict=True):
        host.run(f"""ip link add link ib0 name tenant up type ipoib pkey 0x8011
            ip address add {address}/24 dev tenant""")
    eventually(lambda: not ours.start(f"ping -c 1 -W 2 {addresses[1]}").wait(), "IP works")
    hosts.reload(NO_TIMEOUTS, NO_TIMEOUTS)
    ping = f"rds-check ping {' '.join(addresses)}"
    ours.run(ping)
    for host in hosts:
        (connection,) = host.connections()
        assert connection["failover"] == "yes" and "spare_port" not in connection
        assert ask(host, "rust-ib status")["connections"][0]["pkey"] == "0x8011"

    admit(first, second, far)
    await_path(guests, "first")
    admit(second, far)
    await_reset(ours, "its P_Key was removed or moved")
    ours.run(ping)
    assert [host.connections()[0]["port"] for host in hosts] == ["2", "1"]

    hosts.everywhere(lambda host: f"{host.UNLOAD}; ip link del tenant")
    restart_manager(ours)
    ours.reach(peer)


@pytest.mark.on("cx3-redundant", "cx3-redundant-mixed", fresh=False)
def test_a_connection_follows_a_bond_that_is_made_after_it(hosts):
    """Failover is off, so that only the bond can move it."""
    ours, peer = hosts
    hosts.reload(*[f"{NO_TIMEOUTS} failover=0"] * 2)

    def await_port(number):
        def is_there():
            it = ours.connection(peer.address)
            return (it["state"], it.get("port")) == ("up", str(number))

        eventually(is_there, f"it is on port {number}")
        flows()

    with traffic(ours, peer) as flows:
        make_bond(ours.guest, ours.address)
        activate_slave(ours.guest, "ib0")
        await_port(1)
        activate_slave(ours.guest, "ib1")
        await_port(2)
        with pulled([ours.guest, peer.guest], ("node1", 2)):
            await_port(1)
    ours.run("ip link del bond0")
    ours.restore_adapter()
    peer.run("ip neighbour flush dev ib0")
