# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The guests that tests run on, and what tests do with them."""

import itertools
import os
import shlex
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial

from rig import cluster, cx3, paths, waiting
from rig.cluster import Config
from rig.errors import RigError
from rig.guest import COMMAND_SECONDS

SEED = int(os.environ.get("RUST_IB_SEED", "1"))
# A run of some hours, with far more on the debug kernel.
THOROUGH = os.environ.get("RUST_IB_TESTS") == "all"
ON_MLX4 = Config(fabric="cx3", nodes=2, model=cx3.Options(strict=SEED))

# The debug kernel is some twenty times slower, so only the first guest runs it.
DEBUG = Config(kernel="debug", stock_peer=True, nodes=2)
# Every DMA buffer has a second copy, and the debug kernel checks each use of the DMA API.
BOUNCE = replace(
    ON_MLX4, kernel="debug", stock_peer=True, memory="5G", kernel_arguments=["swiotlb=force"]
)

# Neighbours that differ only in their transports share one boot.
RIGS = {
    # Soft-RoCE, with rust_ib at both ends, and with rds_rdma at the second
    "debug": DEBUG,
    "debug-mixed": replace(DEBUG, transport="mixed"),
    "pair": Config(nodes=2),
    "mixed": Config(transport="mixed", nodes=2),
    "stock-single": Config(),
    "no-ipv6": Config(kernel_arguments=["ipv6.disable=1"]),
    # The strict adapter model, under rust_ib, under one of each, and under rds_rdma
    "cx3": ON_MLX4,
    "cx3-mixed": replace(ON_MLX4, transport="mixed"),
    "cx3-c": replace(ON_MLX4, transport="c"),
    "cx3-basic": Config(fabric="cx3", model=cx3.Options(strict=SEED, capabilities="basic")),
    "cx3-bounce": replace(BOUNCE, transport="mixed"),
    "cx3-debug": BOUNCE,
}
# Those reload rust_ib for each test, which a manager on its MAD device would prevent.
RIGS = {name: replace(config, umad=True) for name, config in RIGS.items()}
# One guest without ib_umad, as scripts/vm boots it
RIGS["cx3-mad"] = Config(fabric="cx3", model=cx3.Options(strict=SEED))
# A test for a pair of guests on Soft-RoCE runs on the adapter model too, unless it says `only`.
TWINS = {"pair": "cx3", "mixed": "cx3-mixed"}
# Only a thorough run has both, unless the test says `both_fabrics`. It also has these.
DEBUG_TWINS = {"pair": "debug", "mixed": "debug-mixed"}

ADDR1, ADDR2 = cluster.ADDRESSES["ADDR1"], cluster.ADDRESSES["ADDR2"]
PROGRAMS = paths.CHECKOUT / "kunit/programs"
PATIENCE = 180
POST_MORTEM = """
echo w > /proc/sysrq-trigger
cat /sys/kernel/debug/rust_ib/connections; rdma resource show cm_id; dmesg | tail -n 30"""

_ports = itertools.cycle(range(10000, 20000, 2))


eventually = partial(waiting.eventually, seconds=PATIENCE)


def free_ports(count):
    """The first of `count` ports in a row that no other test has used."""
    return min(next(_ports) for _ in range(0, count, 2))


class Dialogue:
    """A program in a guest that prints a line for each line of its input."""

    def __init__(self, host, command):
        self._input, self._lines = os.pipe()
        self.job = host.start(command, stdin=self._input)
        self._heard, self._asked = 0, time.monotonic()

    def say(self, line):
        self._asked = time.monotonic()
        os.write(self._lines, f"{line}\n".encode())

    def has_spoken(self, seconds):
        """Whether there is a line that has not been heard, after waiting so long for one."""
        return self.job.guest.wait_for(lambda: self.job.stdout.count("\n") > self._heard, seconds)

    def check_patience(self):
        job, waited = self.job, time.monotonic() - self._asked
        assert job.status is None, f"{job.guest.name}: `{job.script}` has ended: {job.stderr}"
        assert waited < PATIENCE, f"{job.guest.name}: `{job.script}` does not answer"

    def hear(self):
        while not self.has_spoken(0.1):
            self.check_patience()
        self._heard += 1
        return self.job.stdout.splitlines()[self._heard - 1]

    def close(self):
        """End its input, and return its exit status."""
        os.close(self._lines)
        status = self.job.wait()
        os.close(self._input)
        return status


def _netem(verb, faults):
    healthy = {"delay": "0ms"} | dict.fromkeys(("loss", "duplicate", "corrupt", "reorder"), "0%")
    settings = " ".join(f"{name} {value}" for name, value in (healthy | faults).items())
    return f"tc qdisc {verb} dev eth0 root netem limit 100000 {settings}"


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
        self.is_debug = guest.machine.kernel.name == "debug"
        self._log_start = 0
        # Soft-RoCE fails a QP for good, even QP1, if the interface refuses one of its packets. That
        # happens while a queueing discipline is being replaced, so this one stays.
        if config.nodes == 2 and not self.on_mlx4:
            self.run(f"{_netem('change', {})} 2>/dev/null || {_netem('add', {})}")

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
    def netem(self, **faults):
        """Disturb what this host sends over Soft-RoCE."""
        self.run(_netem("change", faults))
        yield
        self.run(_netem("change", {}))

    @contextmanager
    def silenced(self):
        """Lose all that this host sends, while its link stays up."""
        if self.on_mlx4:
            self.model(f"drop {self.node} 1 100 --only non-smp")
            yield
            self.model(f"drop {self.node} 1 0")
        else:
            with self.netem(loss="100%"):
                yield

    def not_ready_naks(self):
        if self.on_mlx4:
            return int(self.run("cat /sys/class/infiniband/mlx4_0/hw_counters/sq_num_rnr"))
        return int(self.run("cat /sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_rnr_err"))

    def model(self, command):
        return cx3.control(self.guest, command)

    def model_counters(self):
        return self.model(f"counters {self.node}")

    def stop_manager(self):
        """Kill OpenSM, if it runs here, and return once its files are closed."""
        wait = "while [ -e /proc/$pid ]; do sleep 0.05; done"
        self.run(f"for pid in $(pidof opensm); do kill -KILL $pid; {wait}; done")

    def restore_adapter(self):
        self.run(f"{cluster.GUEST_SCRIPTS}/fabric-cx3")

    def crash_adapter(self):
        """Cause a catastrophic error, and wait until the driver and IPoIB are back."""

        def restarts():
            return self.log().count("mlx4_restart_one was ended, ret=0")

        before = restarts()
        self.model(f"catastrophe {self.node}")
        eventually(lambda: restarts() > before, "the driver restarts")
        self.stop_manager()
        self.restore_adapter()

    def pinned_pages(self):
        refresh = "cat /proc/sys/vm/stat_refresh"
        rows = dict(map(str.split, self.run(f"{refresh}; grep foll_pin /proc/vmstat").splitlines()))
        return int(rows["nr_foll_pin_acquired"]) - int(rows["nr_foll_pin_released"])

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

    def post_mortem(self):
        for host in self:
            with suppress(RigError):
                print(host.start(POST_MORTEM).finish(60))

    def unload_and_check_for_leaks(self):
        for host in self:
            if not host.config.umad:
                host.stop_manager()
        self.everywhere(lambda host: host.UNLOAD)
        debugged = Hosts(host for host in self if host.is_debug)
        # An object is reported once it is five seconds old and two scans have found it unchanged.
        scan = "echo scan > /sys/kernel/debug/kmemleak"
        debugged.everywhere(lambda _: f"sleep 5; {scan}; {scan}")
        for host in debugged:
            assert not (leaks := host.run("cat /sys/kernel/debug/kmemleak")), leaks
            locks = host.run("grep debug_locks: /proc/lockdep_stats")
            assert locks.split() == ["debug_locks:", "1"], "lockdep has turned itself off"
            assert host.run("cat /sys/kernel/debug/dma-api/error_count").strip() == "0"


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

    def __init__(self, initiator, answerer, options, *, v6=False, own_options=("", "")):
        port = next(_ports)
        ends = [
            f"[{host.address_v6}]:{port + at}" if v6 else f"{host.address}:{port + at}"
            for at, host in enumerate((initiator, answerer))
        ]
        command = "rds-check exchange {} {} {} " + options
        self.hosts = [initiator, answerer]
        answering = answerer.start(command.format(*ends[::-1], f"--answer {own_options[1]}"))
        answering.expect("ready")
        self.jobs = [initiator.start(command.format(*ends, own_options[0])), answering]

    def finish(self, seconds=COMMAND_SECONDS):
        """Each end has checked contents, order and number. Return how many each received."""
        return [int(job.finish(seconds).split("received ")[1].split()[0]) for job in self.jobs]


def _release(exchange, file):
    """Make the file that an open-ended exchange waits for, and see the exchange to its end."""
    for host in exchange.hosts:
        host.run(f": > {file}")
    assert min(exchange.finish()) >= 20


@contextmanager
def unread(sender, reader, size):
    """Verified traffic of which `reader` reads nothing until the end of the block.

    Acknowledgements can overtake a congestion map, so no number of messages is sure to make the
    sender wait. It sends until the block ends.
    """
    end = f"/tmp/read-{next(_ports)}"
    own_options = (f"--until {end}", f"--read-after {end}")
    exchange = Exchange(sender, reader, f"--count 20 --sizes {size}", own_options=own_options)
    yield
    _release(exchange, end)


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
    _release(exchange, stop)


class Lab:
    """Keeps one rig booted for as long as tests want it."""

    def __init__(self):
        self._stack = ExitStack()
        self._name = None
        self._guests = self._hosts = None
        self._boots = Counter()

    def hosts(self, name):
        if name != self._name:
            config, booted = RIGS[name], RIGS.get(self._name)
            is_alike = booted and replace(booted, transport=config.transport) == config
            must_boot = not is_alike or config.runs_c(1)
            if must_boot:
                self.close()
                self._boots[name] += 1
                logs = paths.BUILD / f"logs/test/{name}-{self._boots[name]}"
                self._guests = self._stack.enter_context(cluster.boot(config, logs))
            self._hosts = Hosts(Host(g, n, config) for n, g in enumerate(self._guests, 1))
            if not must_boot:
                self._hosts.reload()
            self._name = name
        return self._hosts

    def close(self):
        self._name = None
        self._stack.close()
