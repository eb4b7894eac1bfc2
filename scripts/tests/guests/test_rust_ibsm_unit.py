# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The systemd unit of rust-ibsm, on a host with two adapters and three subnets."""

import json
from dataclasses import replace

import pytest

from rig import cluster, paths
from rig.waiting import eventually
from support.faults import MLX4_DRIVER
from support.guest_managers import OPENSM_SETTINGS, STATUS
from support.hosts import Hosts
from support.rigs import ON_MLX4

pytestmark = pytest.mark.slow

# The cable between the first two switches is out until a test joins their subnets.
TOPOLOGY = """
Hca 2 "node1"
[1] "switch1"[1]
[2] "switch2"[1]

Hca 2 "node2"
[2] "switch3"[1]

Hca 1 "passive"
[1] "switch2"[2]

Switch 8 "switch1"
[8] "switch2"[8]

Switch 8 "switch2"

Switch 8 "switch3"
"""
CACHE = "/var/cache/opensm"
LOG = "/run/unit.log"
SETTINGS = "/etc/opensm/opensm.conf"
# Our unit and Debian's two, with the folders of their settings made writable. There is no journal.
PREPARE = f"""
cp /etc/default/opensm /run/default
for name in default opensm systemd; do mount -t tmpfs none /etc/$name; done
mkdir -p /run/units/rust-ibsm.service.d /run/sbin /etc/systemd/system {CACHE}
ln -s "$(command -v rust-ibsm)" /run/sbin
cd /run/units
sed s,@PREFIX@,/run, {paths.CHECKOUT}/scripts/system/rust-ibsm.service.in > rust-ibsm.service
printf '[Service]\\nStandardError=append:{LOG}\\n' > rust-ibsm.service.d/log.conf
cp /usr/lib/systemd/system/opensm*.service .
echo '[Unit]' | tee sysinit.target > multi-user.target"""
INIT = """export container=test SYSTEMD_UNIT_PATH=/etc/systemd/system:/run/units
exec unshare --pid --kill-child --mount-proc \
    sh -c 'mount --bind /run /run; exec /usr/lib/systemd/systemd --unit=multi-user.target'"""
INSIDE = 'nsenter --pid --mount --target "$(pgrep -x systemd)"'


class Port:
    def __init__(self, host, device, number):
        self.host, self.device, self.number = host, device, number
        self.guid = "0x" + self.read("gids/0").replace(":", "")[16:]

    def read(self, name):
        folder = f"/sys/class/infiniband/{self.device}/ports/{self.number}"
        return self.host.run(f"cat {folder}/{name}").strip()

    def lid(self):
        return int(self.read("lid"), 16)

    def has_manager(self):
        return bool(int(self.read("cap_mask"), 16) & 2)

    def status(self):
        file = STATUS.replace(".json", f".{self.guid}.json")
        return json.loads(self.host.run(f"cat {file} 2>/dev/null || echo {{}}"))

    def until(self, **wanted):
        return eventually(lambda: wanted.items() <= self.status().items(), (self.guid, wanted))

    def until_up(self, **wanted):
        self.until(state="master", is_up=True, **wanted)

    def process(self):
        return self.host.run(f"pgrep -f '[-]-supervised={self.guid}' || true").strip()


class Site:
    def __init__(self, host):
        self.host, self.run = host, host.run
        self.ports = [Port(host, f"mlx4_{it}", number) for it in (0, 1) for number in (1, 2)]
        self.first, self.second, self.uncabled, self.third = self.ports
        self.rails = [self.first, self.second, self.third]

    def systemctl(self, arguments):
        return self.run(f"{INSIDE} systemctl {arguments}").strip()

    def unit(self, name):
        return self.systemctl(f"show --value --property {name} rust-ibsm")

    def log(self):
        return self.run(f"cat {LOG}")

    def logs(self, text):
        eventually(lambda: text in self.log(), text)

    def start(self):
        self.systemctl("start rust-ibsm")
        for port in self.rails:
            port.until_up()

    def configure(self, settings=""):
        self.run(f"echo '{OPENSM_SETTINGS}\ntransaction_timeout 2000\n{settings}' > {SETTINGS}")

    def lids(self, name="guid2lid"):
        rows = map(str.split, self.run(f"cat {CACHE}/{name}").splitlines())
        return {row[0]: int(row[1], 16) for row in rows if row}

    def manages_only(self, *ports):
        """Each other port must have been passed over, and not merely be late."""
        for port in self.ports:
            if port in ports:
                eventually(port.has_manager, f"{port.guid} has a manager")
            else:
                self.logs(f"({port.guid}) gets no manager")
                assert not port.process()

    def driver(self, verb, adapter):
        self.run(f"echo mlx4_core.ib.{adapter} > {MLX4_DRIVER}/{verb}")


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    topology = tmp_path_factory.mktemp("rails") / "rails.net"
    topology.write_text(TOPOLOGY)
    model = replace(ON_MLX4.model, topology=topology)
    config = replace(ON_MLX4, nodes=1, second_adapter=True, managed=False, model=model)
    with cluster.boot(config, paths.BUILD / "logs/test/rust-ibsm-unit") as guests:
        (host,) = Hosts.of(guests, config)
        host.model("link switch1 8 down")
        host.run(PREPARE)
        host.start(INIT)
        ask = f"{INSIDE} systemctl is-active multi-user.target"
        eventually(lambda: host.start(ask).wait() == 0, "systemd runs")
        yield Site(host)


@pytest.fixture
def site(booted):
    """With Debian's defaults. The subnets keep their state from one test to the next."""
    booted.configure()
    booted.run(f"cp /run/default /etc/default/opensm; rm -f /run/rust-ibsm*.json; : > {LOG}")
    yield booted
    booted.systemctl("stop rust-ibsm opensm 'opensm@*'")
    print(booted.log())
    booted.host.guest.check_kernel()


def test_each_subnet_gets_a_manager_with_its_own_status_and_lids(site):
    # As the first release wrote it, but with a LID that all three subnets use.
    entries = "".join(f"{it.guid} 0x0021 0x0021\n\n" for it in site.rails)
    site.run(f"printf '{entries}' > {CACHE}/guid2lid")
    assert site.run("systemd-analyze verify --man=no /run/units/rust-ibsm.service 2>&1") == ""
    site.systemctl("enable --now rust-ibsm")
    assert site.systemctl("is-enabled rust-ibsm") == "enabled"
    for port, adapter_ports in zip(site.rails, (1, 2, 1), strict=True):
        port.until_up(device=port.device, port=port.number, adapter_ports=adapter_ports)
        assert (port.read("state"), port.lid()) == ("4: ACTIVE", 0x21)
        assert f"] {port.guid}: SUBNET UP" in site.log()
        lids = site.lids(f"guid2lid.{port.guid}")
        assert lids[port.guid] == 0x21 and len(lids) == adapter_ports + 1
    assert site.lids() in [site.lids(f"guid2lid.{it.guid}") for it in site.rails]
    eventually(site.uncabled.has_manager, "a port without a link has a manager too")
    assert site.log().count("through Device") == 4
    eventually(lambda: not site.host.start(f"test -e {STATUS}").wait(), "there is one status")
    assert json.loads(site.run(f"cat {STATUS}"))["guid"] == site.first.guid


def test_reload_crash_and_stop_reach_the_right_managers(site):
    site.start()
    processes = {port: port.process() for port in site.rails}
    for process in processes.values():
        limits = site.run(f"cat /proc/{process}/status")
        assert "CapEff:\t0000000000000000" in limits and "NoNewPrivs:\t1" in limits

    site.run("echo nonsense > /etc/opensm/partitions.conf")
    site.systemctl("reload rust-ibsm")
    for port in site.ports:
        site.logs(f"{port.guid}: /etc/opensm/partitions.conf:1")
    site.run("rm /etc/opensm/partitions.conf")

    site.run(f"kill -KILL {processes[site.second]}")
    site.logs(f"{site.second.guid}: its manager has ended with signal: 9")
    eventually(site.second.has_manager, "it is started again")
    changed = [port for port in site.rails if port.process() != processes[port]]
    assert (changed, site.unit("NRestarts")) == ([site.second], "0")

    site.systemctl("kill --kill-whom main --signal KILL rust-ibsm")
    eventually(lambda: site.unit("NRestarts") == "1", "the unit is restarted")
    for port in site.rails:
        port.until_up()
        assert port.process() not in ("", processes[port])

    site.systemctl("stop rust-ibsm")
    assert site.unit("Result") == "success"
    assert not any(port.has_manager() or port.process() for port in site.ports)
    assert {port.status()["state"] for port in site.rails} == {"stopped"}


@pytest.mark.parametrize("backend", ["Device", "Libibumad"])
def test_adapters_come_and_go(site, backend):
    if backend == "Libibumad":
        site.run("rmmod rust_ib; modprobe ib_umad")
    lids = [port.lid() for port in site.rails]
    site.run("rmmod mlx4_ib; modprobe -a rdma_rxe dummy; ip link add roce type dummy")
    site.run("ip link set roce up; rdma link add rxe0 type rxe netdev roce")
    site.systemctl("start rust-ibsm")
    site.logs("waiting for a port; no InfiniBand port")
    site.run("modprobe mlx4_ib")
    for port in site.rails:
        port.until_up()
    assert f"{site.third.guid}: on mlx4_1 port 2, through {backend}" in site.log()

    processes = [site.first.process(), site.second.process()]
    site.driver("unbind", 1)
    site.logs(f"{site.third.guid}: the port is gone, and gets a manager if it returns")
    assert site.third.status()["state"] == "stopped"
    site.driver("bind", 1)
    site.third.until_up()
    assert [site.first.process(), site.second.process()] == processes
    assert [port.lid() for port in site.rails] == lids
    assert site.unit("NRestarts") == "0" and "rxe0" not in site.log()

    site.systemctl("stop rust-ibsm")
    site.run("rdma link del rxe0; ip link del roce; modprobe rust_ib")


def test_an_adapter_that_is_reset_gets_its_managers_back(site):
    site.start()
    before = {port: port.process() for port in site.rails}
    site.host.model("catastrophe node2")
    eventually(lambda: site.third.process() not in ("", before[site.third]), "it has a new one")
    site.third.until_up()
    assert site.third.lid() == site.lids(f"guid2lid.{site.third.guid}")[site.third.guid]
    assert [port for port in site.rails if port.process() != before[port]] == [site.third]


def test_a_port_with_another_manager_is_retried(site):
    rival = site.host.start(f"exec rust-ibsm --guid {site.second.guid} --status-file /tmp/rival")
    rival.expect("SUBNET UP")
    site.systemctl("start rust-ibsm")
    site.logs(f"{site.second.guid}: cannot serve class 0x81 on mlx4_0 port 2; is another manager")
    site.first.until_up()
    site.third.until_up()
    rival.kill()
    site.second.until_up()
    assert site.unit("NRestarts") == "0"


def test_the_sites_choice_of_ports_is_followed(site):
    def restart(ports, settings=""):
        site.systemctl("stop rust-ibsm")
        site.run(f"echo 'PORTS=\"{ports}\"' > /etc/default/opensm; : > {LOG}")
        site.configure(settings)
        return site.host.start(f"{INSIDE} systemctl start rust-ibsm").wait()

    assert restart(f"{site.second.guid} {site.third.guid}") == 0
    site.manages_only(site.second, site.third)
    assert restart("NONE") == 1 and "`NONE` leaves no port to manage" in site.log()
    assert restart("NONE", f"guid {site.third.guid}") == 0
    site.manages_only(site.third)
    eventually(lambda: not site.host.start(f"grep {site.third.guid} {STATUS}").wait(), "shown")
    site.run(f"rm {SETTINGS} /etc/default/opensm; : > {LOG}")
    site.systemctl("stop rust-ibsm")
    alone = site.host.start(f"exec rust-ibsm --every-port --device mlx4_1 --log-file {LOG}")
    site.manages_only(site.uncabled, site.third)
    alone.kill()
    eventually(lambda: not (site.third.process() or site.uncabled.process()), "all have ended")


@pytest.mark.parametrize("backend", ["device", "libibumad"])
def test_a_guid_selects_the_port(site, backend):
    site.run("modprobe ib_umad")
    command = f"rust-ibsm --backend {backend} --once --guid"
    chosen = site.host.start(f"{command} {site.third.read('gids/0')}")
    assert chosen.wait() == 0 and "on mlx4_1 port 2" in chosen.stderr, chosen.stderr
    absent = site.host.start(f"{command} 0x1234")
    assert absent.wait() == 1
    for port in site.ports:
        assert f"{port.device} port {port.number} ({port.guid})" in absent.stderr


def test_it_takes_every_port_from_opensm_and_gives_them_back(site):
    def instances():
        return site.systemctl("list-units --plain --no-legend --state active 'opensm@*'")

    def opensm_rules(port):
        log = f"/var/log/opensm.{port.guid}.log"
        eventually(lambda: not site.host.start(f"grep 'SUBNET UP' {log}").wait(), "OpenSM rules")

    site.run("modprobe ib_umad")
    site.configure("force_log_flush TRUE")
    site.start()
    # OpenSM's instances all read one file, so it keeps the LIDs of only the subnet that is in it.
    shared = [it for it in site.rails if site.lids(f"guid2lid.{it.guid}") == site.lids()]
    before = [port.lid() for port in shared]
    site.systemctl("start opensm")
    assert site.unit("ActiveState") == "inactive" and len(instances().splitlines()) == 4
    for port in site.rails:
        opensm_rules(port)
    assert shared and [port.lid() for port in shared] == before
    lids = [port.lid() for port in site.rails]
    site.start()
    assert not instances() and "is another manager" not in site.log()
    assert [port.lid() for port in site.rails] == lids

    # An instance may run without opensm.service.
    site.systemctl(f"start opensm@{site.second.guid}")
    assert site.unit("ActiveState") == "inactive" and instances()
    site.start()
    assert not instances()


def test_on_one_subnet_a_port_stands_by_for_the_other(site):
    site.host.model("link switch1 8 up")
    site.run(f"rust-ibsm --once --guid {site.first.guid}")
    site.systemctl("start rust-ibsm")
    site.first.until_up(adapter_ports=3)
    site.second.until(state="standby")
    lids = site.first.lid(), site.second.lid()
    assert lids[0] != lids[1] and int(site.second.read("sm_lid"), 16) == lids[0]

    site.host.model("link node1 1 down")
    site.second.until_up(adapter_ports=2)
    site.host.model("link node1 1 up")
    site.second.until(state="standby")
    site.first.until_up(adapter_ports=3)
    assert (site.first.lid(), site.second.lid()) == lids
    for port in (site.first, site.second):
        stored = site.lids(f"guid2lid.{port.guid}")
        assert (stored[site.first.guid], stored[site.second.guid]) == lids
