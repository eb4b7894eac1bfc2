# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""`rust-ib doctor`. A test makes a fault, follows the printed fix, and sees that RDS works."""

import re
from contextlib import contextmanager
from ipaddress import ip_address

import pytest

from rig.availability import activate_slave, await_path, make_bond
from rig.waiting import eventually
from support.faults import RENEW_SOFT_ROCE
from support.hosts import NO_TIMEOUTS, rising
from support.rigs import ADDR1, ADDR2
from support.tool import FOUND_A_FAULT, as_nobody, ask

PORTS = "/sys/class/infiniband/mlx4_0/ports"
DOCTOR = "rust-ib doctor -W 180"
# Where no answer will come. One that does come takes milliseconds.
BRIEF = "rust-ib doctor -W 4"
HOME, SECOND, FAR = "198.51.100.1", "198.51.100.3", "198.51.100.2"

# The debug kernel has no bridges or bonds.
on_soft_roce = pytest.mark.on("pair", only=True, debug=False)


def unprivileged(host, command=DOCTOR):
    return command.replace("rust-ib", as_nobody(host), 1)


def faults(host, command="rust-ib doctor"):
    checks = ask(host, command, FOUND_A_FAULT)
    return " ".join(f"{it['finding']}: {it['fix']}" for it in checks if it["level"] == "fault")


def complaints(host, command=DOCTOR, status=0):
    return [it for it in ask(host, command, status) if it["level"] != "ok"]


def complaint(host, text, command=DOCTOR, status=0):
    """The only thing that is wrong."""
    (found,) = complaints(host, command, status)
    assert text in found["finding"]
    return found


def healthy(host, command=DOCTOR):
    """The output, in which nothing may be wrong."""
    text = host.run(command)
    assert {line.split()[0] for line in text.splitlines()} <= {"ok", "skipped"}, text
    return text


def command_of(check):
    assert check["fix"].endswith(check["command"])
    return check["command"]


def await_file(host, file, text):
    eventually(lambda: text in host.run(f"cat {file} || true"), f"{file} has {text}")


def await_carrier(host, *links):
    for link in links:
        await_file(host, f"/sys/class/net/{link}/carrier", "1")


def await_gid(host, device, link):
    """Soft-RoCE learns of an IPv4 address a moment after it is added."""
    folder = f"/sys/class/infiniband/{device}/ports/1"
    entry = f"$(cat {folder}/gids/$n {folder}/gid_attrs/ndevs/$n)"
    table = f"for n in 0 1 2 3 4 5 6 7; do echo {entry}; done"
    pattern = rf"^0000:\S+ {re.escape(link)}$"
    eventually(lambda: re.search(pattern, host.run(table), re.M), f"{device} has {link}")


def await_rds(host, local, remote):
    host.run(f"rust-ib ping {remote} -I {local} -c 1 -W 180")


def guid(host, port):
    return "0x" + host.run(f"cat {PORTS}/{port}/gids/0").strip().replace(":", "")[16:]


def restart_manager(hosts, options=""):
    """Return once it has brought the subnet up, and the hosts have joined their groups again."""
    manager, peer = hosts
    manager.stop_manager()
    log = "/var/log/opensm.log"
    # -d2 flushes the log after each line.
    opensm = "opensm --daemon --pidfile /run/opensm.pid --timeout 2000 -d2"
    manager.run(f": > {log}; {opensm} {options} >/dev/null")
    await_file(manager, log, "SUBNET UP")
    manager.run("ip neighbour flush dev ib0")
    manager.reach(peer)


@contextmanager
def managing(host, check):
    """Run the manager that a fix names, and yield its job, which first prints its process ID."""
    job = host.start(f"echo $$; exec {command_of(check)}")
    job.expect("SUBNET UP")
    yield job
    job.kill()
    host.run("cd /var/cache/opensm; rm -f guid2lid.* rust-ibsm-* /run/rust-ibsm.*")


def replace_cable(host, options=""):
    with rising(lambda: int(host.run("cat /sys/class/net/ib0/carrier_up_count")), "ib0 is back"):
        host.model(f"cable {host.node} 1 {options}")


@contextmanager
def two_roce_ports(host):
    """rxe1 and rxe2, on port1 and port2, and a switch that joins them to the other guest."""
    mtu = host.run("cat /sys/class/net/eth0/mtu").strip()
    host.run(f"""rdma link del rxe0
        ip link add switch up type bridge; ip link set eth0 master switch
        echo 8 > /proc/sys/net/ipv4/conf/switch/arp_ignore
        for n in 1 2; do
            ip link add port$n up mtu {mtu} type veth peer cable$n
            ip link set cable$n up mtu {mtu} master switch
            rdma link add rxe$n type rxe netdev port$n
        done""")
    await_carrier(host, "port1", "port2", "switch")
    yield
    host.run("""for n in 1 2; do rdma link del rxe$n; ip link del port$n; done
        ip link del switch; rdma link add rxe0 type rxe netdev eth0""")


@pytest.mark.on("stock-single")
def test_it_names_the_module_the_namespace_and_the_address(hosts):
    (host,) = hosts
    assert {it["level"] for it in ask(host, f"rust-ib doctor {ADDR2} -W 180")} == {"ok"}
    assert "initial network namespace" in faults(host, "unshare --net rust-ib doctor")
    assert "not an RDMA address" in faults(host, "rust-ib doctor 127.0.0.1")
    assert "no route to 198.51.100.1" in faults(host, "rust-ib doctor 198.51.100.1")

    host.run("ip link add spare type veth peer far; rdma link add rxe9 type rxe netdev spare")
    assert "rxe9 port 1 is not in use" in healthy(host)
    host.run("rdma link del rxe0; rdma link del rxe1")
    down = complaint(host, "rxe9 port 1 is down", status=FOUND_A_FAULT)
    assert command_of(down) == "ip link set spare up"
    host.run(f"ip link set far up; {command_of(down)}")
    eventually(lambda: "no address on spare" in faults(host), "the port is up")
    host.run("""rdma link del rxe9; ip link del spare
        for n in 0 1; do rdma link add rxe$n type rxe netdev eth$n; done""")

    host.unload()
    assert "rust_ib is not loaded" in faults(host)
    host.run(host.load_command("rds=0"))
    assert "remove rds=0" in faults(host)
    host.run(f"{host.UNLOAD}; modprobe rds_rdma")
    assert "rds_rdma holds the slot" in host.run("rust-ib doctor")


@pytest.mark.on("cx3")
def test_a_spare_port_and_an_uncabled_one_are_no_faults(hosts):
    ours, peer = hosts
    await_file(ours, f"{PORTS}/2/state", "ACTIVE")
    ours.reach(peer)
    text = healthy(ours, f"{DOCTOR} {peer.address}")
    assert "port 2 is active, and needs no address" in text and "skipped" not in text
    assert "port 2 is not in use" in healthy(peer)
    text = healthy(ours, unprivileged(ours))
    assert len(re.findall(r"^ok .* the subnet manager at LID \d+ answers$", text, re.M)) == 2
    assert len(re.findall(r"^skipped .* its link: that needs root$", text, re.M)) == 2


@pytest.mark.on("cx3-redundant", fresh=False)
def test_it_notices_a_spare_path_between_active_ports_that_leads_nowhere(hosts):
    ours, peer = hosts
    hosts.reload(NO_TIMEOUTS, NO_TIMEOUTS)
    ours.run(f"rds-check ping {ours.address} {peer.address} --connections 2")
    await_path([ours.guest, peer.guest], "first")
    answers = "mlx4_0 port 2: the spare path from it answers"
    assert answers in healthy(ours) and answers in healthy(peer, f"{DOCTOR} {ours.address}")
    assert "probing the spare paths needs root" in healthy(ours, unprivileged(ours))

    peer.model("drop node2 2 100 --only non-smp")
    found = complaint(ours, f"port 2: the spare path to {peer.address} does not answer", BRIEF)
    far = ip_address(peer.run(f"cat {PORTS}/2/gids/0").strip())
    assert found["level"] == "warning" and f"the peer's port {far} " in found["fix"]
    # As the fix says, the peer's doctor names the port.
    assert "mlx4_0 port 2" in complaints(peer, BRIEF)[0]["finding"]
    peer.model("drop node2 2 0")
    assert answers in healthy(ours)
    assert not any(it["resets"] for it in ask(ours, "rust-ib status")["connections"])


@pytest.mark.on("stock-single", fresh=False)
def test_its_command_raises_a_limit_that_has_been_met(hosts):
    (host,) = hosts
    hosts.reload("max_connections=0")
    ping = f"rust-ib ping {ADDR2} -I {ADDR1} -c 1 -W 180"
    assert host.start(ping).wait() != 0
    host.run(command_of(complaint(host, "ib_connect_limit is 1")))
    host.run(ping)


@pytest.mark.slow
@pytest.mark.on("cx3")
def test_it_notices_that_the_manager_has_died(hosts):
    manager, host = hosts
    host.run("rmmod rdma_ucm")
    assert "the subnet manager at LID" in healthy(host)
    assert "needs root and SMPs, since rdma_ucm is not loaded" in healthy(host, unprivileged(host))

    manager.stop_manager()
    silence = "port 1 is active, but no subnet manager answers"
    by_sm_info = complaint(host, silence, BRIEF, FOUND_A_FAULT)
    host.run("modprobe rdma_ucm")
    found = complaint(host, silence, unprivileged(host, BRIEF), FOUND_A_FAULT)
    assert found == by_sm_info

    with managing(host, found):
        await_rds(host, host.address, manager.address)
        healthy(host)
    restart_manager(hosts)


@pytest.mark.slow
@pytest.mark.on("cx3")
def test_a_second_subnet_gets_a_manager_on_its_own_port(hosts):
    """Without the trunks, the first guest's second port and the second guest are on their own."""
    ours, peer = hosts
    for trunk in (7, 8):
        ours.model(f"link switch1 {trunk} down")
    silent = complaint(ours, "port 2 is active, but no subnet manager answers", BRIEF)
    ours.model("cable node1 2")
    found = complaint(ours, "port 2 has a link, but no subnet manager has brought it up")
    assert (found["level"], found["fix"]) == ("warning", silent["fix"])

    ours.run("mount -t tmpfs none /etc/opensm")
    ours.run(f"printf 'guid {guid(ours, 1)}\\nport 1\\n' > /etc/opensm/opensm.conf")
    with managing(ours, found) as started:
        ours.run("umount /etc/opensm")
        assert "on mlx4_0 port 2" in started.stderr
        assert healthy(ours).count("answers") == 2
        await_carrier(peer, "ib0")
        healthy(peer)

        ours.run(f"kill -STOP {started.stdout.split()[0]}")
        hung = complaint(ours, "port 2 is active, but no subnet manager answers", BRIEF)
        assert "a manager runs on this port" in hung["fix"] and not hung["command"]
    for trunk in (7, 8):
        ours.model(f"link switch1 {trunk} up")
    restart_manager(hosts)


@pytest.mark.slow
@pytest.mark.on("cx3")
def test_it_names_a_partition_that_the_port_is_not_in(hosts):
    ours, peer = hosts
    file = "/tmp/doctor-partitions.conf"

    def define(flags, *members):
        tenant = f"Tenant=0x11 {flags} : {', '.join(f'{it}=full' for it in members)} ;"
        ours.run(f"echo 'Default=0x7fff, ipoib : ALL=limited, SELF=full ;\n{tenant}' > {file}")

    define("", guid(ours, 1))
    restart_manager(hosts, f"-P {file}")
    assert "the subnet manager at LID" in healthy(peer)
    assert "a full member of no partition" in healthy(peer, unprivileged(peer))
    for host, address in ((ours, HOME), (peer, FAR)):
        host.run(f"""ip link add link ib0 name tenant up type ipoib pkey 0x8011
            ip address add {address}/24 dev tenant""")
    await_carrier(peer, "ib0")
    found = complaint(peer, "port 1 is not in partition 0x0011, which tenant needs")
    newcomer = re.match(r"add (\w+) to partition 0x0011 .* SIGHUP", found["fix"])[1]
    await_carrier(ours, "ib0")
    found = complaint(ours, "tenant has not joined its broadcast group")
    assert "give partition 0x0011 the flag ipoib" in found["fix"]

    define(", ipoib", guid(ours, 1), newcomer)
    ours.run("kill -HUP $(pidof opensm)")
    for host in hosts:
        await_carrier(host, "tenant", "ib0")
    await_rds(peer, FAR, HOME)
    for host, address in ((ours, HOME), (peer, FAR)):
        assert f"RDS binds to {address} on tenant" in healthy(host)
    assert "the subnet manager at LID" in healthy(peer, unprivileged(peer))
    hosts.everywhere(lambda host: f"{host.UNLOAD}; ip link del tenant")
    restart_manager(hosts)


@pytest.mark.slow
@pytest.mark.on("cx3")
def test_an_address_belongs_on_the_bond_of_ipoib_interfaces(hosts):
    ours, peer = hosts
    address = f"{ours.address}/24"
    make_bond(ours.guest, ours.address)
    for active, backup in (("ib1", "ib0"), ("ib0", "ib1")):
        activate_slave(ours.guest, active)
        text = healthy(ours)
        assert f"{backup} stands by in bond0" in text and f"{ours.address} on bond0" in text

    ours.run(f"ip address del {address} dev bond0")
    (fix,) = {it["fix"] for it in complaints(ours, status=FOUND_A_FAULT)}
    assert "dev bond0" in fix
    ours.run(fix.replace("ADDRESS/PREFIX", address))
    healthy(ours)

    ours.run(f"ip address del {address} dev bond0; ip address add {address} dev ib0")
    found = complaints(ours, status=FOUND_A_FAULT)[0]
    assert "is on ib0, which is a slave of bond0" in found["finding"]
    ours.run(command_of(found))
    peer.run("ip neighbour flush dev ib0")
    healthy(ours, f"{DOCTOR} {peer.address}")
    ours.run("ip link del bond0")
    ours.restore_adapter()
    peer.run("ip neighbour flush dev ib0")


@on_soft_roce
def test_an_address_belongs_on_the_bond_of_roce_interfaces_or_on_its_vlan(hosts):
    ours, _ = hosts
    with two_roce_ports(ours):
        ours.run("""modprobe bonding max_bonds=0
            ip link add bond0 type bond mode active-backup miimon 100
            for n in 1 2; do ip link set port$n down; ip link set port$n master bond0; done
            ip link set bond0 up""")
        activate_slave(ours.guest, "port1")
        (fix,) = {it["fix"] for it in complaints(ours, status=FOUND_A_FAULT)}
        ours.run(fix.replace("ADDRESS/PREFIX", f"{HOME}/24"))
        await_gid(ours, "rxe1", "bond0")
        text = healthy(ours)
        assert f"{HOME} on bond0" in text and "port2 stands by in bond0" in text

        ours.run(f"""ip address flush dev bond0
            ip link add link bond0 name bond0.5 type vlan id 5
            ip address add {HOME}/24 dev bond0.5""")
        (command,) = {command_of(it) for it in complaints(ours, status=FOUND_A_FAULT)}
        ours.run(command)
        await_gid(ours, "rxe1", "bond0.5")
        text = healthy(ours)
        assert f"{HOME} on bond0.5" in text and "port2 stands by in bond0" in text
        ours.run("ip link del bond0")


def check_arp(hosts, links, far_link, await_addresses):
    ours, peer = hosts
    first, second = links
    settings = ours.run("sysctl -a -r 'conf.*(arp_ignore|arp_announce|rp_filter)' | tr -d ' '")
    restore = f"sysctl -qw {' '.join(settings.split())}"
    peer.run(f"ip address add {FAR}/24 dev {far_link}")
    for link, address in zip(links, (HOME, SECOND), strict=True):
        ours.run(f"ip link set {link} up; ip address add {address}/24 dev {link}")
    await_addresses()
    shared = f"{first} and {second} share 198.51.100.0/24"
    assert f"{second}/arp_ignore=1" in complaint(ours, shared)["fix"]

    def owner():
        """The interface at which the peer has found the second address."""
        eventually(lambda: not peer.start(f"ping -c 1 -W 2 {SECOND}").wait(), "IP works")
        entry = peer.run(f"ip neighbour show {SECOND}").split()
        return [it for it in links if ours.run(f"cat /sys/class/net/{it}/address").strip() in entry]

    # Only the wrong port answers now, where otherwise both would race.
    ours.run(f"sysctl -w net.ipv4.conf.{second}.rp_filter=1")
    assert owner() == [first]
    found = complaint(ours, shared)
    ours.run(command_of(found))
    peer.run(re.search("`(.*)` on the peers", found["fix"])[1])
    assert owner() == [second]
    # Nor does a request of its own mislead the peer, once the peer's entry is no longer locked.
    ours.run(f"sleep 1.5; ip neighbour flush to {FAR}; ping -c 1 -W 180 -I {SECOND} {FAR}")
    assert owner() == [second]
    await_rds(peer, FAR, SECOND)
    assert shared in healthy(ours)

    # Routes by source, with a filter, are another way.
    ours.run(f"""{restore}
        ip route add 198.51.100.0/24 dev {second} table 7; ip rule add from {SECOND} table 7
        sysctl -w net.ipv4.conf.{first}.rp_filter=1 net.ipv4.conf.{second}.rp_filter=1""")
    peer.run(f"ip neighbour flush to {SECOND}")
    assert owner() == [second] and shared in healthy(ours)

    hosts.everywhere(lambda host: host.UNLOAD)
    ours.run(f"""{restore}
        ip rule del table 7; ip address flush to 198.51.100.0/24; ip link set {second} down""")
    peer.run(f"ip address del {FAR}/24 dev {far_link}")


@pytest.mark.slow
@pytest.mark.on("cx3")
def test_arp_for_two_infiniband_ports_in_one_subnet(hosts):
    check_arp(hosts, ("ib0", "ib1"), "ib0", lambda: await_carrier(hosts[0], "ib0", "ib1"))


@on_soft_roce
def test_arp_for_two_roce_ports_in_one_subnet(hosts):
    ours, peer = hosts

    def await_addresses():
        for number in (1, 2):
            await_gid(ours, f"rxe{number}", f"port{number}")

    with two_roce_ports(ours):
        check_arp(hosts, ("port1", "port2"), "eth0", await_addresses)
    peer.run(RENEW_SOFT_ROCE)


@pytest.mark.slow
@pytest.mark.on("cx3")
def test_it_notices_a_degraded_link_and_errors_that_keep_coming(hosts):
    _, host = hosts
    for options, rate in (("--width 1x", "1x 10G"), ("--speed ddr", "4x 5G")):
        replace_cable(host, options)
        found = complaint(host, f"degraded to {rate}; both ends enable 4x 10G")
        assert found["level"] == "warning" and "replace its cable" in found["fix"]
    assert "cannot tell whether 20 Gb/sec (4X DDR) is the best" in healthy(host, unprivileged(host))

    replace_cable(host, "--symbol-errors 100")
    errors = f"cat {PORTS}/1/counters/symbol_error"
    eventually(lambda: int(host.run(errors)), "there are errors")
    complaint(host, "symbol errors a second", unprivileged(host))
    replace_cable(host)
    assert int(host.run(errors)) and "its link runs at 4x 10G" in healthy(host)
    host.run("perfquery --Reset_only")


@pytest.mark.slow
@pytest.mark.last
@pytest.mark.on("cx3")
def test_it_names_the_peer_the_cable_and_the_manager(hosts):
    manager, host = hosts
    manager.unload()
    assert "does not answer an RDS ping" in faults(host, f"rust-ib doctor -W 1 {ADDR1}")
    assert ask(host, f"rust-ib ping {ADDR1} -c 1 -W 0.2", FOUND_A_FAULT)["answered"] == 0

    manager.stop_manager()
    host.model("link node2 1 down")
    await_file(host, f"{PORTS}/1/state", "DOWN")
    assert "port 1 is down" in faults(host)
    host.model("link node2 1 up")
    await_file(host, f"{PORTS}/1/state", "INIT")
    assert "no subnet manager" in faults(host)
    manager.restore_adapter()
    host.reach(manager)
