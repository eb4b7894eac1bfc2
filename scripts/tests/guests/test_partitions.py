# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Tenants on IPoIB child interfaces, while OpenSM and rust-ibsm take the subnet from each other."""

import copy
import itertools
import re
import struct
from dataclasses import replace

import pytest

from rig import cluster, paths
from rig.waiting import eventually
from support.guest_managers import OPENSM_SETTINGS, RUST_IBSM, SAQUERY, STATUS, lid, status
from support.hosts import Hosts
from support.rigs import ON_MLX4
from support.traffic import traffic

pytestmark = pytest.mark.slow

FULL = 0x8000
DEFAULT = 0x7FFF
# The guests are full members of the first partition, and limited members of the second.
SHARED, ISOLATED = 0x11, 0x22
NETWORKS = {SHARED: "198.51.100", ISOLATED: "203.0.113"}
QKEY = 0x5A5A
PREFIX = 0xFE80_0000_0000_0042
IPOIB_MTU = 4092
IP_AND_ICMP_HEADERS = 28

CONFIG = "/tmp/opensm.conf"
FILES = {
    CONFIG: f"""{OPENSM_SETTINGS}
subnet_prefix {PREFIX:#x}
lmc 1
partition_config_file /tmp/partitions.conf""",
    "/tmp/partitions.conf": f"""Default={DEFAULT:#x}, ipoib : ALL=limited, SELF=full ;
Shared={SHARED:#x}, ipoib, mtu=5, Q_Key={QKEY:#x} : ALL_CAS=full ;
Isolated={ISOLATED:#x}, ipoib : ALL_CAS=limited ;""",
}

# Each port's directed route from the first guest, and its number.
ADAPTER_PORTS = {"node1": ("0", 1), "node2": ("0,1,7,1", 1), "passive": ("0,1,2", 1)}
EDGE_PORTS = {"to node1": ("0,1", 1), "to node2": ("0,1,7", 1), "to passive": ("0,1", 2)}
PORTS = ADAPTER_PORTS | EDGE_PORTS | {"switch1": ("0,1", 0), "trunk": ("0,1", 7)}

PORT_INFO, PKEY_TABLE = 0x15, 0x16
ADAPTER_BLOCKS = 4
# GidPrefix, LID, and the bytes that hold the LMC and the enforcement bits.
PORT_INFO_FIELDS = struct.Struct(">8xQH16xB8xB")
LMC_MASK, ENFORCEMENT_BITS = 0x07, 0x0C

_unused_tos = itertools.count(1)


def link(partition):
    return f"ib0.{FULL | partition:x}"


def tenant(host, partition):
    """The host, by its address in a partition."""
    member = copy.copy(host)
    member.address = f"{NETWORKS[partition]}.{host.node.removeprefix('node')}"
    return member


def add_link(host, partition):
    name = link(partition)
    # Without IPv6 the link sends nothing of its own accord.
    host.run(f"""ip link add link ib0 name {name} type ipoib pkey {FULL | partition:#x}
        echo 1 > /proc/sys/net/ipv6/conf/{name}/disable_ipv6
        ip address add {tenant(host, partition).address}/24 dev {name}
        ip link set {name} up""")
    eventually(lambda: link_value(host, partition, "carrier"), f"{name} has joined its group")


def link_value(host, partition, name):
    return int(host.run(f"cat /sys/class/net/{link(partition)}/{name}"))


def start_opensm(host):
    options = f"--timeout 2000 --priority 9 --config {CONFIG} --log_file stderr"
    opensm = host.start(
        f"mkdir -p /var/cache/opensm; exec rust-ib run -- /usr/sbin/opensm {options}"
    )
    opensm.expect("SUBNET UP")
    return opensm


def start_standby(host, options):
    host.run(f"rm -f {STATUS}")
    manager = host.start(f'{RUST_IBSM} --cache-dir "$(mktemp -d)" {options}')

    def stands_by():
        assert manager.status is None, manager.stderr
        return not host.start(f"test -e {STATUS}").wait() and status(host)["state"] == "standby"

    eventually(stands_by, "rust-ibsm stands by")
    return manager


def send_smps(host, *requests):
    program = f"rust-ib run -- python3 {cluster.GUEST_SCRIPTS}/smp.py"
    return map(bytes.fromhex, host.run(" ".join([program, *requests])).split())


def read_ports(host):
    """The addresses, enforcement bits and P_Keys by index that the ports themselves report."""
    requests = {}
    for name, (route, number) in PORTS.items():
        blocks = range(ADAPTER_BLOCKS) if name in ADAPTER_PORTS else [number << 16]
        requests[name] = [f"{route}:{PORT_INFO}:{number}"]
        requests[name] += [f"{route}:{PKEY_TABLE}:{block}" for block in blocks]
    answers = send_smps(host, *itertools.chain(*requests.values()))
    ports = {}
    for name, asked in requests.items():
        info, *blocks = itertools.islice(answers, len(asked))
        prefix, base_lid, lmc, enforcement = PORT_INFO_FIELDS.unpack_from(info)
        entries = enumerate(struct.iter_unpack(">H", b"".join(blocks)))
        ports[name] = {
            "prefix": prefix,
            "lid": base_lid,
            "lmc": lmc & LMC_MASK,
            "enforcement": enforcement & ENFORCEMENT_BITS,
            "pkeys": {at: pkey for at, (pkey,) in entries if pkey},
        }
    return ports


def with_full_members(ports, *hosts):
    """`ports` with only these hosts, and their switch ports, full in the default partition."""
    full = {name for host in hosts for name in (host.node, f"to {host.node}")}
    ports = copy.deepcopy(ports)
    for name in ADAPTER_PORTS | EDGE_PORTS:
        pkeys = ports[name]["pkeys"]
        (index,) = (at for at, pkey in pkeys.items() if pkey & ~FULL == DEFAULT)
        pkeys[index] = FULL | DEFAULT if name in full else DEFAULT
    return ports


@pytest.fixture(scope="module")
def pair():
    """OpenSM rules from the first guest, before each test and after it."""
    config = replace(ON_MLX4, managed=False)
    with cluster.boot(config, paths.BUILD / "logs/test/partitions") as guests:
        pair = Hosts.of(guests, config)
        for name, text in FILES.items():
            pair.everywhere(lambda _, name=name, text=text: f"echo '{text}' > {name}")
        pair.opensm = start_opensm(pair[0])
        pair.everywhere(lambda _: "MANAGER=no fabric-cx3")
        for host, partition in itertools.product(pair, NETWORKS):
            add_link(host, partition)
        pair.ports = read_ports(pair[0])
        yield pair
        print(pair.opensm.stderr)
        for guest in guests:
            guest.check_kernel()


def ask_administrator(host, query, *names):
    answer = host.run(f"{SAQUERY} {query}")
    return [{int(it, 0) for it in re.findall(rf"\b{name}\.+(\w+)", answer)} for name in names]


def path_mtus(pair, partition):
    query = f"PR --slid {lid(pair[0])} --dlid {lid(pair[1])} --pkey {FULL | partition:#x}"
    return ask_administrator(pair[0], query, "mtu")[0]


def is_stopped_at(switch, sender, receiver):
    """A ping in the isolated partition must fail. Tell whether `switch` discarded a packet."""

    def discarded():
        return sender.model(f"counters {switch}")["packets_constrained"]

    before = discarded()
    flush = f"ip neighbour flush dev {link(ISOLATED)}"
    ping = sender.start(f"{flush}; ping -c 1 -W 1 {tenant(receiver, ISOLATED).address}")
    assert ping.wait() == 1, ping.stderr
    # Otherwise ARP would try again, and be counted for a later ping.
    sender.run(flush)
    assert link_value(receiver, ISOLATED, "statistics/rx_packets") == 0
    return discarded() > before


def check_tenants(pair):
    first, second = (tenant(host, SHARED) for host in pair)
    exactly_4096 = 0x85
    group = f"MCMR --mgid ff12:401b:{FULL | SHARED:x}::ffff:ffff"
    assert ask_administrator(first, group, "qkey", "mtu") == [{QKEY}, {exactly_4096}]
    assert path_mtus(pair, SHARED) == {exactly_4096}
    assert not path_mtus(pair, ISOLATED)

    pair.everywhere(lambda _: f"ip neighbour flush dev {link(SHARED)}")
    # The hosts may still be joining their groups again.
    first.reach(second)
    largest = f"ping -c 1 -W 2 -s {IPOIB_MTU - IP_AND_ICMP_HEADERS} {first.address}"
    eventually(lambda: not second.start(largest).wait(), "a packet of the full MTU passes")
    assert [link_value(host, SHARED, "mtu") for host in pair] == [IPOIB_MTU] * 2
    first.run(f"rds-check ping {first.address} {second.address} --tos {next(_unused_tos)}")

    eventually(lambda: is_stopped_at("switch2", *pair), "the receiver's switch port stops ARP")


def test_opensm_sets_up_what_the_files_say(pair):
    ports = pair.ports
    for name in ADAPTER_PORTS:
        default = FULL | DEFAULT if name == "node1" else DEFAULT
        port, edge = ports[name], ports[f"to {name}"]
        assert (port["prefix"], port["lmc"]) == (PREFIX, 1)
        assert set(port["pkeys"].values()) == {default, FULL | SHARED, ISOLATED}
        assert edge["pkeys"] == port["pkeys"]
        assert edge["enforcement"] == ENFORCEMENT_BITS
    check_tenants(pair)


def test_a_switch_port_stops_a_host_with_a_key_that_it_was_not_given(pair):
    first, second = pair
    given = pair.ports["node2"]["pkeys"]

    def set_own_key(key):
        table = [given.get(at, 0) for at in range(max(given) + 1)]
        table[table.index(ISOLATED)] = key
        send_smps(second, f"0:{PKEY_TABLE}:0:" + "".join(f"{it:04x}" for it in table))

    def is_stopped_on_its_way_in():
        # A sweep may have mended the table. The limited key gets as far as the other switch.
        set_own_key(FULL | ISOLATED)
        return is_stopped_at("switch2", second, first)

    eventually(is_stopped_on_its_way_in, "the sender's switch port stops the full key")
    set_own_key(ISOLATED)
    eventually(lambda: is_stopped_at("switch1", second, first), "the limited key gets in again")


@pytest.mark.parametrize("has_files", [True, False], ids=["with-files", "without-files"])
def test_tenants_outlast_a_failover_and_a_handover(pair, has_files):
    first, second = pair

    def check(master, *other_full_members):
        assert [lid(host, "sm_lid") for host in pair] == [lid(master)] * 2
        assert read_ports(first) == with_full_members(pair.ports, master, *other_full_members)
        check_tenants(pair)
        flows()

    with traffic(tenant(first, SHARED), tenant(second, SHARED)) as flows:
        manager = start_standby(second, f"--config {CONFIG}" if has_files else "")
        try:
            first.stop_manager()
            manager.expect("SUBNET UP")
            # Only the files tell that the first guest was a full member for being the master.
            check(second, *([] if has_files else [first]))
            pair.opensm = start_opensm(first)
            check(first)
        finally:
            manager.kill()
            print(manager.stderr)
