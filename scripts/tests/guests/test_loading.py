# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Loading, unloading, and living beside rds_rdma."""

import pytest

from rig.waiting import eventually
from support.rigs import ADDR1, ADDR2
from support.traffic import Exchange

SYSCTLS = "cd /proc/sys/net/rds/ib; grep . *"
NEW_BINDS = "rds-check ping $ADDR1 $ADDR2; rds-check ping $ADDR2 $ADDR1"


def bind_error(host, address, prefix=""):
    job = host.start(f"{prefix} rds-check ping {address} {address}")
    assert job.wait() != 0
    return job.stderr


@pytest.mark.on("stock-single")
@pytest.mark.parametrize(("first", "second"), [("rust_ib", "rds_rdma"), ("rds_rdma", "rust_ib")])
def test_the_second_transport_fails_and_the_first_goes_on(hosts, first, second):
    (host,) = hosts
    host.unload()
    host.run(f"modprobe {first}; {NEW_BINDS}")
    resets = host.counters()["conn_reset"]

    for _ in range(2):
        assert host.start(f"modprobe {second}").wait() != 0
    host.run(f"test ! -d /sys/module/{second}; {NEW_BINDS}; {SYSCTLS}")
    assert host.counters()["conn_reset"] == resets
    assert f"Unload {first}" in host.log()

    host.run(f"{host.UNLOAD}; modprobe {second}; {NEW_BINDS}")


@pytest.mark.on("stock-single")
def test_rds_0_leaves_the_transport_to_rds_rdma(hosts):
    (host,) = hosts
    host.run(f"rmmod rust_ib; modprobe rust_ib rds=0; modprobe rds_rdma; {NEW_BINDS}")
    host.run(f"rmmod rust_ib; modprobe rust_ib rds=0; rmmod rust_ib; {NEW_BINDS}")
    assert "ib_rx_total_frags" in host.counters()


@pytest.mark.on("stock-single")
def test_the_sysctls_are_those_of_rds_rdma(hosts):
    (host,) = hosts
    ours = host.run(SYSCTLS)
    assert host.start("echo 65 > /proc/sys/net/rds/ib/max_unsignaled_wr").wait() != 0
    assert ours == host.run(f"rmmod rust_ib; modprobe rds_rdma; {SYSCTLS}")


@pytest.mark.on("pair")
def test_only_an_adapters_address_can_be_bound(hosts):
    host, other = hosts
    host.run("modprobe veth; ip link add plain type veth; ip address add 198.51.100.1/32 dev plain")
    host.run("ip link set plain up")
    for address in ("198.51.100.1", other.address, other.address_v6):
        assert "Cannot assign requested address" in bind_error(host, address)
    assert "Cannot assign requested address" in bind_error(host, host.address, "unshare --net")
    host.run("ip link del plain")


@pytest.mark.on("pair", "mixed")
def test_a_socket_holds_the_module_and_a_peer_does_not(hosts):
    ours, peer = hosts
    exchange = Exchange(peer, ours, "--count 10 --until /tmp/never --sizes 64,30000")
    eventually(lambda: ours.counters()["ib_rx_cq_event"] > 20, "traffic flows")
    assert ours.start("rmmod rust_ib").wait() != 0

    exchange.jobs[1].kill()
    dropped = ours.counters()["recv_drop_no_sock"]
    eventually(lambda: ours.counters()["recv_drop_no_sock"] > dropped, "the peer sends on")
    ours.run("rmmod rust_ib")
    assert "rust_ib" not in ours.run("rdma resource show qp; rdma resource show cm_id")
    exchange.jobs[0].kill()


@pytest.mark.slow
@pytest.mark.on("cx3-debug")
def test_several_tasks_destroy_the_connections_at_unloading(hosts):
    ours, peer = hosts
    ours.run(f"rds-check ping {ours.address} {peer.address} --connections 8")
    assert len(ours.connections()) == 8
    ours.run("rmmod rust_ib")
    assert "rust_ib" not in ours.run("rdma resource show qp; rdma resource show cm_id")
    hosts.reload()


@pytest.mark.on("pair")
def test_a_message_on_another_transports_socket_holds_the_module(hosts):
    ours, peer = hosts
    ours.run("rmmod rust_ib; modprobe rds_tcp")
    holder = ours.start(
        f"echo $$; exec rds-check exchange {ours.address}:900 {peer.address}:901 --answer"
    )
    holder.expect("ready")
    ours.run(f"kill -STOP {holder.stdout.split()[0]}; modprobe rust_ib")
    sender = peer.start(f"rds-check exchange {peer.address}:901 {ours.address}:900 --count 3")
    holds = "cat /sys/module/rust_ib/refcnt"
    eventually(lambda: int(ours.run(holds)) == 5, "five messages are unread")
    holder.kill()
    sender.kill()
    assert int(ours.run(holds)) == 0


@pytest.mark.on("no-ipv6")
def test_a_host_without_ipv6(hosts):
    (host,) = hosts
    host.run("test ! -e /proc/net/if_inet6")
    for local_delivery in (0, 1):
        hosts.reload(f"local_delivery={local_delivery}")
        host.run(f"rds-check bench rdma {ADDR1} {ADDR2} --count 5")
    assert len(host.guest.records("rds-check connections")) == 2


@pytest.mark.last
@pytest.mark.on("no-ipv6")
def test_a_bind_to_a_used_port_holds_the_module_no_more_than_it_does_rds_tcp(hosts):
    """rds.ko may keep a reference to the transport, whichever that is."""
    (host,) = hosts
    host.run("modprobe rds_tcp; ip address add 198.51.100.1/32 dev lo")

    def references_kept(module, address):
        holds = f"cat /sys/module/{module}/refcnt"
        before = int(host.run(holds))
        twice = host.start(f"rds-check load {address}:700 {address}:700 --once")
        assert twice.wait() != 0
        assert "Address already in use" in twice.stderr
        return int(host.run(holds)) - before

    assert references_kept("rust_ib", ADDR1) <= references_kept("rds_tcp", "198.51.100.1")
    host.run(f"rds-check load {ADDR1}:700 {ADDR2}:700 --once")


@pytest.mark.last
@pytest.mark.every_run
@pytest.mark.on("debug-mixed", "cx3-debug-mixed", fresh=False)
def test_nothing_has_leaked_and_the_checkers_still_run(hosts):
    hosts.unload_and_check_for_leaks()
