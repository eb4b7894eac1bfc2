# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The guests that tests run on, and what tests do with them."""

import itertools
import os
import shlex
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from rig import cluster, cx3, paths
from rig.cluster import Config
from rig.guest import COMMAND_SECONDS

SEED = int(os.environ.get("RUST_IB_SEED", "1"))
ON_MLX4 = Config(fabric="cx3", nodes=2, model=cx3.Options(strict=SEED))

RIGS = {
    # rust_ib on the debug kernel at both ends
    "debug": Config(kernel="debug", nodes=2),
    # rust_ib on the debug kernel, and rds_rdma on the stock one
    "mixed": Config(kernel="debug", transport="mixed", nodes=2),
    # Bulk traffic and outside clients, which the debug kernel is too slow for
    "stock-mixed": Config(transport="mixed", nodes=2),
    "stock-single": Config(),
    "no-ipv6": Config(kernel_arguments=["ipv6.disable=1"]),
    # The strict adapter model, under rds_rdma, under rust_ib, and under one of each
    "cx3-c": replace(ON_MLX4, transport="c"),
    "cx3": ON_MLX4,
    "cx3-mixed": replace(ON_MLX4, transport="mixed"),
    "cx3-basic": Config(fabric="cx3", model=cx3.Options(strict=SEED, capabilities="basic")),
    # Every DMA buffer has a second copy, and the debug kernel checks each use of the DMA API
    "cx3-bounce": replace(
        ON_MLX4, kernel="debug", transport="mixed", memory="5G", kernel_arguments=["swiotlb=force"]
    ),
}
# Those reload rust_ib for each test, which a manager on its MAD device would prevent.
RIGS = {name: replace(config, umad=True) for name, config in RIGS.items()}
# One guest without ib_umad, as scripts/vm boots it
RIGS["cx3-mad"] = Config(fabric="cx3", model=cx3.Options(strict=SEED))
# A test for a pair of guests on Soft-RoCE runs on the adapter model too, unless it says `only`.
TWINS = {"debug": "cx3", "mixed": "cx3-mixed", "stock-mixed": "cx3-mixed"}

ADDR1, ADDR2 = cluster.ADDRESSES["ADDR1"], cluster.ADDRESSES["ADDR2"]
PROGRAMS = paths.CHECKOUT / "kunit/programs"
PATIENCE = 180

_ports = itertools.count(10000, 2)


def eventually(condition, what):
    """Wait until `condition` returns something true, and return that."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)
    return result


class Host:
    """A guest, with its addresses and its transport."""

    def __init__(self, guest, number, config):
        self.config = config
        self.guest = guest
        self.run, self.start = guest.run, guest.start
        self.address = cluster.ADDRESSES[f"ADDR{number}"]
        self.address_v6 = cluster.ADDRESSES[f"ADDR{number}_V6"]
        self.runs_c = config.runs_c(number)
        self.node = f"node{number}"
        self.on_mlx4 = guest.machine.hardware.model_socket is not None
        self._log_start = 0

    # Each program that is started costs the debug kernel most of a second.
    UNLOAD = f"(. {PROGRAMS}/unload)"

    def load_command(self, parameters=""):
        module = paths.BUILD / self.guest.machine.kernel.name / "rust_ib.ko"
        return "modprobe rds_rdma" if self.runs_c else f"insmod {module} {parameters}"

    def unload(self):
        self.run(self.UNLOAD)

    def sysctl(self, **settings):
        self.run("; ".join(f"echo {v} > /proc/sys/net/rds/ib/{k}" for k, v in settings.items()))

    def counters(self):
        rows = map(str.split, self.run("rds-check counters").splitlines())
        return {name: int(value) for name, value in rows}

    def connections(self):
        return self.records("cat /sys/kernel/debug/rust_ib/connections")

    def records(self, command):
        """The `name=value` pairs of each line that a command prints."""
        lines = self.run(command).splitlines()
        return [dict(field.split("=", 1) for field in shlex.split(line)) for line in lines]

    def connection(self, remote):
        """The one connection to `remote`, or nothing."""
        found = [each for each in self.connections() if each["remote"] == remote]
        assert len(found) <= 1
        return found[0] if found else {}

    def forget_log(self):
        self._log_start = len(self.guest.kernel_log())

    def log(self):
        """What the kernel has logged during this test."""
        return self.guest.kernel_log()[self._log_start :]

    def ping(self, other):
        self.run(f"rds-check ping {self.address} {other.address}")

    @contextmanager
    def netem(self, fault):
        """Disturb what this host sends over Soft-RoCE."""
        self.run(f"tc qdisc add dev eth0 root netem {fault}")
        yield
        self.run("tc qdisc del dev eth0 root")

    @contextmanager
    def silenced(self):
        """Lose all that this host sends, while its link stays up."""
        if self.on_mlx4:
            self.model(f"drop {self.node} 1 100 --only non-smp")
            yield
            self.model(f"drop {self.node} 1 0")
        else:
            with self.netem("loss 100%"):
                yield

    def not_ready_naks(self):
        if self.on_mlx4:
            return int(self.run("cat /sys/class/infiniband/mlx4_0/hw_counters/sq_num_rnr"))
        return int(self.run("cat /sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_rnr_err"))

    def model(self, command):
        return cx3.control(self.guest, command)

    def model_counters(self):
        return self.model(f"counters {self.node}")

    def restore_adapter(self):
        self.run(f"{cluster.GUEST_SCRIPTS}/fabric-cx3")

    def crash_adapter(self):
        """Cause a catastrophic error, and wait until the driver and IPoIB are back."""
        self.model(f"catastrophe {self.node}")
        eventually(lambda: "mlx4_restart_one was ended, ret=0" in self.log(), "the driver restarts")
        self.restore_adapter()

    def reach(self, other):
        eventually(lambda: not self.start(f"ping -c 1 -W 2 {other.address}").wait(), "IP works")


class Hosts(list):
    """The guests of one rig."""

    def everywhere(self, command):
        for job in [host.start(f"set -e; {command(host)}") for host in self]:
            job.finish()

    def reload(self, *parameters):
        """Start without connections. Each host takes its own string of module parameters."""
        given = dict(zip(self, parameters, strict=False))
        # All unload first, or one would reconnect to another.
        self.everywhere(lambda host: host.UNLOAD)
        self.everywhere(lambda host: host.load_command(given.get(host, "")))


def conform(initiator, target, cases, addresses=None):
    """Run cases of the conformance suite. An IPv6 address comes in brackets."""
    port = next(_ports) + 20000
    near, far = addresses or (initiator.address, target.address)
    serving = target.start(f"rds-check conform {far}:{port} {near}:{port - 10000}")
    serving.expect("ready")
    options = " ".join([*cases, "--fence-reads"] if initiator.runs_c else cases)
    output = initiator.run(f"rds-check conform {near}:{port - 10000} {far}:{port} {options}")
    assert sorted(output.splitlines()) == sorted(f"{case}: ok" for case in cases)
    serving.finish()


class Exchange:
    """Two-way verified traffic, which `initiator` starts."""

    def __init__(self, initiator, answerer, options, *, v6=False, answerer_options=""):
        port = next(_ports)
        ends = [
            f"[{host.address_v6}]:{port + at}" if v6 else f"{host.address}:{port + at}"
            for at, host in enumerate((initiator, answerer))
        ]
        command = "rds-check exchange {} {} " + options
        self.hosts = [initiator, answerer]
        answering = answerer.start(f"{command.format(*ends[::-1])} --answer {answerer_options}")
        answering.expect("ready")
        self.jobs = [initiator.start(command.format(*ends)), answering]

    def finish(self, seconds=COMMAND_SECONDS):
        """Each end has checked contents, order and number. Return how many each received."""
        return [int(job.finish(seconds).split("received ")[1].split()[0]) for job in self.jobs]


@contextmanager
def unread(sender, reader, options):
    """An exchange of which `reader` reads nothing until the end of the block."""
    go = f"/tmp/read-{next(_ports)}"
    exchange = Exchange(sender, reader, options, answerer_options=f"--read-after {go}")
    yield exchange
    reader.run(f": > {go}")


@contextmanager
def traffic(initiator, answerer, sizes="0,64,5000,20000"):
    """Keep verified traffic going for the length of a block."""
    stop = f"/tmp/stop-{next(_ports)}"
    exchange = Exchange(initiator, answerer, f"--count 20 --until {stop} --sizes {sizes}")

    def flows():
        for host in exchange.hosts:
            goal = host.counters()["recv_delivered"] + 10
            eventually(lambda h=host, g=goal: h.counters()["recv_delivered"] >= g, "traffic flows")

    flows()
    yield flows
    for host in exchange.hosts:
        host.run(f": > {stop}")
    assert min(exchange.finish()) >= 20


class Lab:
    """Keeps one rig booted for as long as tests want it."""

    def __init__(self):
        self._stack = ExitStack()
        self._name = None
        self._hosts = None
        self._boots = itertools.count(1)

    def hosts(self, name):
        if name != self._name:
            self.close()
            config = RIGS[name]
            logs = paths.BUILD / f"logs/test/{next(self._boots)}-{name}"
            guests = self._stack.enter_context(cluster.boot(config, logs))
            self._hosts = Hosts(Host(g, n, config) for n, g in enumerate(guests, 1))
            self._name = name
        return self._hosts

    def close(self):
        self._name = None
        self._stack.close()
