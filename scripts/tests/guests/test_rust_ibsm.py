# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""rust-ibsm on the MAD device and the adapter model, under IPoIB, rping, saquery and RDS."""

import re
from dataclasses import replace

import pytest

from rig import cluster, paths
from rig.waiting import eventually
from support.guest_managers import OPENSM_SETTINGS, RUST_IBSM, SAQUERY, lid, status
from support.hosts import Hosts
from support.rigs import ADDR1, ADDR2, ON_MLX4
from support.traffic import traffic

pytestmark = pytest.mark.slow

# systemd as process 1 of a namespace, with no unit but ours.
SYSTEMD = f"""mkdir -p /run/units /run/sbin; ln -s "$(command -v rust-ibsm)" /run/sbin
sed s,@PREFIX@,/run, {paths.CHECKOUT}/scripts/system/rust-ibsm.service.in \
    > /run/units/rust-ibsm.service
echo '[Unit]' > /run/units/sysinit.target
export container=test SYSTEMD_UNIT_PATH=/run/units
exec unshare --pid --kill-child --mount-proc \
    sh -c 'mount --bind /run /run; exec /usr/lib/systemd/systemd --unit=rust-ibsm.service'"""
SYSTEMCTL = 'nsenter --pid --mount --target "$(pgrep -x systemd)" systemctl'


@pytest.fixture(scope="module")
def pair():
    """The second guest's manager rules. The tests share them, in order."""
    config = replace(ON_MLX4, managed=False)
    with cluster.boot(config, paths.BUILD / "logs/test/rust-ibsm") as guests:
        pair = Hosts.of(guests, config)
        pair.manager = pair[1].start(f"{RUST_IBSM} --priority 5")
        pair.manager.expect("SUBNET UP")
        pair.everywhere(lambda _: "MANAGER=no fabric-cx3")
        yield pair
        print(pair.manager.stderr)
        for guest in guests:
            guest.check_kernel()


def until(host, what, condition):
    return eventually(lambda: condition(it := status(host)) and it["sweep"] == "Idle" and it, what)


def test_ipoib_and_rping_run_under_it(pair):
    first, second = pair
    assert "through Device" in pair.manager.stderr
    assert status(second)["guid"] == second.run("ibstat --port_list mlx4_0").split()[0]
    assert lid(first, "sm_lid") == lid(second)
    first.reach(second)
    # Neighbour discovery needs groups that the hosts create themselves.
    first.run(f"ping -6 -c 1 -W 60 {second.address_v6}")
    server = second.start(f"rping -s -a {ADDR2} -C 3 -V")
    eventually(lambda: "rping" in second.run("rdma resource show cm_id"), "rping listens")
    assert first.run(f"rping -c -a {ADDR2} -C 3 -v -V").count("ping data") == 3
    server.finish()

    rival = second.start("rust-ibsm --once")
    assert rival.wait() == 1 and "is another manager running" in rival.stderr


def test_saquery_gets_what_the_fabric_itself_says(pair):
    first, second = pair

    def values(name, options):
        return re.findall(rf"{name}\.+(\S+)", first.run(f"{SAQUERY} {options}"))

    names = ["node1", "node1", "node2", "passive", "switch1", "switch2"]
    assert sorted(it.split()[0] for it in values("NodeDescription", "NR")) == names
    links = first.run("ibnetdiscover --ports").count(" - '")
    assert len(values("FromLID", "LR")) == links == 12
    assert len(values(r"\bLinkState:", "PIR")) == 4 + 2 * 9
    assert values("SMState", "SMIR") == ["3"]
    assert values("EndPortLid", "-s") == [str(lid(second))]
    assert "ff12:401b:ffff::ffff:ffff" in values("MGID", "-g")
    assert values("rate", f"--src-to-dst {lid(first)}:{lid(second)}") == ["0x87"]
    assert values("Class version", "-c") == ["2"]
    refused = first.start(f"{SAQUERY} PKTR")
    assert refused.wait() != 0 and "0x0200" in refused.stderr


def test_a_storm_of_traps_is_muted_and_repressed_and_its_link_avoided(pair):
    first, second = pair

    def exits():
        return set(re.findall(r"^0x\w{4} (\d{3})", first.run("ibroute -D 0,1"), re.M))

    assert {"007", "008"} <= exits()
    first.model("counters switch1 --clear")
    first.model("trap switch1 7 131 --count 30 --gap 20000")
    until(second, "it is unhealthy", lambda it: it["unhealthy_ports"])
    eventually(
        lambda: first.model("counters switch1")["traps_repressed"] == 30, "all are repressed"
    )
    eventually(lambda: "007" not in exits(), "the link is avoided")
    assert pair.manager.stderr.count("is muted") == 1


def test_rds_outlasts_a_lost_link_and_a_failover_each_way(pair):
    first, second = pair
    lids = [lid(host) for host in pair]

    def rules(host):
        return all(lid(each, "sm_lid") == lid(host) for each in pair)

    def connects_anew(tos):
        first.run(f"rds-check ping {ADDR1} {ADDR2} --tos {tos}")

    with traffic(first, second) as flows:
        # The other link is still unhealthy, and must now be used all the same.
        first.model("link switch1 8 down")
        until(second, "the link is missed", lambda it: it["links"] == 5)
        flows()

        first.run(f"echo '{OPENSM_SETTINGS}' > /tmp/opensm.conf")
        first.run("opensm --daemon --timeout 2000 --config /tmp/opensm.conf > /dev/null")
        until(second, "OpenSM stands by", lambda it: "standby" in str(it["other_managers"]))
        pair.manager.kill()
        eventually(lambda: rules(first), "OpenSM takes over")
        flows()
        connects_anew(1)

        pair.manager = second.start(RUST_IBSM)
        pair.manager.expect("now standby")
        first.stop_manager()
        pair.manager.expect("SUBNET UP")
        assert rules(second)
        flows()
        second.run("ip neighbour flush dev ib0")
        first.run("ip neighbour flush dev ib0")
        connects_anew(2)

        first.run("opensm --daemon --timeout 2000 --priority 9 > /dev/null")
        pair.manager.expect("after HandoverSent")
        eventually(lambda: rules(first), "OpenSM has taken the handover")
        flows()
    assert [lid(host) for host in pair] == lids


def test_systemd_starts_reloads_restarts_and_stops_it(pair):
    first, second = pair
    pair.manager.kill()
    first.stop_manager()

    def unit(name):
        return second.run(f"{SYSTEMCTL} show --value --property {name} rust-ibsm").strip()

    def rules():
        return " state 3 " in first.run(f"sminfo --timeout 5000 {lid(second)} || true")

    systemd = second.start(SYSTEMD)
    eventually(rules, "it rules within the unit's restrictions")
    eventually(lambda: lid(first, "sm_lid") == lid(second), "the hosts know")
    process = unit("MainPID")
    second.run(f"{SYSTEMCTL} reload rust-ibsm")
    assert rules() and unit("MainPID") == process
    second.run(f"{SYSTEMCTL} kill --signal KILL rust-ibsm")
    eventually(lambda: unit("NRestarts") == "1" and rules(), "it is restarted")
    second.run(f"{SYSTEMCTL} stop rust-ibsm")
    assert unit("Result") == "success" and not rules()
    systemd.kill()


def test_an_m_key_keeps_others_out(pair):
    first, second = pair
    second.run("rust-ibsm --timeout 2000 --once --m-key 0x1234 --m-key-protection-level 2")
    ask = "smpquery -D nodedesc 0,1"
    assert first.start(f"{ask} --timeout 300").wait() != 0
    assert "switch1" in first.run(f"{ask} --timeout 5000 --m_key 0x1234")
    keyless = second.start("rust-ibsm --timeout 300 --once")
    assert keyless.wait() == 3 and "--m-key" in keyless.stderr, keyless.stderr
    second.run("rust-ibsm --timeout 2000 --once --m-key 0x1234 --m-key-protection-level 0")
    assert "switch1" in first.run(f"{ask} --timeout 5000")
