# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""A guest as a test sees it: its addresses, its transport and its link."""

import itertools
from contextlib import contextmanager, suppress

from rig import availability, cluster, cx3, paths
from rig.errors import RigError
from rig.waiting import eventually

# Parameters for a test that allows no reset, so that no timer can cause one.
NO_TIMEOUTS = "peer_timeout=0 packet_lifetime=24"
POST_MORTEM = """
echo w > /proc/sysrq-trigger
cat /sys/kernel/debug/rust_ib/connections; rdma resource show cm_id; dmesg | tail -n 30"""

_unused_addresses = itertools.cycle(range(100, 250))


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
        self.is_bounced = "swiotlb=force" in guest.machine.kernel_arguments
        self._log_start = 0
        # Soft-RoCE fails a QP for good, even QP1, if the interface refuses one of its packets. That
        # happens while a queueing discipline is being replaced, so this one stays.
        if config.nodes == 2 and not self.on_mlx4:
            self.run(f"{_netem('change', {})} 2>/dev/null || {_netem('add', {})}")

    # Each program that is started costs the debug kernel most of a second.
    UNLOAD = f"(. {cluster.GUEST_SCRIPTS}/unload-transports)"

    def load_command(self, parameters=""):
        module = paths.BUILD / self.guest.machine.kernel.name / "rust_ib.ko"
        # By default rds_rdma takes a second's silence from Soft-RoCE for an outage.
        in_tree = "modprobe rds_rdma rds_ib_retry_count=6"
        return in_tree if self.runs_c else f"insmod {module} {parameters}"

    def unload(self):
        self.run(self.UNLOAD)

    def sysctl(self, **settings):
        self.run("; ".join(f"echo {v} > /proc/sys/net/rds/ib/{k}" for k, v in settings.items()))

    def counters(self):
        rows = map(str.split, self.run("rds-check counters").splitlines())
        return {name: int(value) for name, value in rows}

    def connections(self):
        return availability.connections(self.guest)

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
        """Lose all that this host sends, while its links stay up."""
        if self.on_mlx4:
            self.on_each_port("drop", "100 --only non-smp")
            yield
            self.on_each_port("drop", "0")
        else:
            with self.netem(loss="100%"):
                yield

    def hold(self, kind, option="--all"):
        """Keep back packets of a kind that leave this host on the adapter model."""
        self.on_each_port("hold", f"{kind} {option}")

    def held(self):
        return sum(it["held"] for it in self.on_each_port("held"))

    def release(self, option=""):
        return sum(it["held"] for it in self.on_each_port("release", option))

    def on_each_port(self, verb, arguments=""):
        """Give the model a command for each cabled port, so that failover is no way around it."""
        has_two = self.node == "node1" or self.config.model.topology == availability.REDUNDANT
        ports = (1, 2) if has_two else (1,)
        return [self.model(f"{verb} {self.node} {port} {arguments}") for port in ports]

    def soft_roce_counter(self, name):
        return int(self.run(f"cat /sys/class/infiniband/rxe0/ports/1/hw_counters/{name}"))

    def not_ready_naks(self):
        if self.on_mlx4:
            return int(self.run("cat /sys/class/infiniband/mlx4_0/hw_counters/sq_num_rnr"))
        return self.soft_roce_counter("rcvd_rnr_err")

    def model(self, command):
        return cx3.control(self.guest, command)

    def model_counters(self):
        return self.model(f"counters {self.node}")

    def stop_manager(self):
        """Kill OpenSM, if it runs here, and return once its files are closed."""
        wait = "while [ -e /proc/$pid ]; do sleep 0.05; done"
        self.run(f"for pid in $(pidof opensm); do kill -KILL $pid; {wait}; done")

    def restore_adapter(self):
        self.run("fabric-cx3")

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

    @classmethod
    def of(cls, guests, config):
        return cls(Host(guest, number, config) for number, guest in enumerate(guests, 1))

    def everywhere(self, command):
        for job in [host.start(f"set -e; {command(host)}") for host in self]:
            job.finish()

    def reload(self, *parameters):
        """Start without connections. Each host takes its own string of module parameters."""
        given = dict(zip(self, parameters, strict=False))
        ours = Hosts(host for host in self if not host.runs_c)
        # All unload first, or one would reconnect to another.
        ours.everywhere(lambda host: host.UNLOAD)
        if ours != self:
            self._renumber()
        ours.everywhere(lambda host: host.load_command(given.get(host, "")))

    def _renumber(self):
        """Give the first host addresses that rds_rdma has no connection to.

        It reconnects for as long as it is loaded, and unloading it is not safe from races.
        """
        ours, peer = self
        number, link = next(_unused_addresses), "ib0" if ours.on_mlx4 else "eth0"
        ours.address, ours.address_v6 = f"192.0.2.{number}", f"2001:db8::{number}"
        change = f"""printf '%s\\n' 'address flush dev {link} scope global' \\
            'address add {ours.address}/24 dev {link}' \\
            'address add {ours.address_v6}/64 dev {link} nodad' | ip -batch -"""
        if not ours.on_mlx4:
            # Its QP1 would fail for good on an answer from the old address.
            connected = "type RC state RTS"
            eventually(lambda: connected not in peer.run("rdma resource show qp"), "the peer knows")
            change = f"rdma link del rxe0; {change}; rdma link add rxe0 type rxe netdev {link}"
        export = f"echo export ADDR1={ours.address} ADDR1_V6={ours.address_v6} >> /run/profile"
        ours.run(f"{export}; {change}")
        peer.run(f"{export}; ip neighbour flush dev {link}")

    def post_mortem(self):
        for host in self:
            with suppress(RigError):
                print(host.start(POST_MORTEM).finish(60))

    def unload_and_check_for_leaks(self):
        ours = Hosts(host for host in self if not host.runs_c)
        for host in ours:
            if not host.config.umad:
                host.stop_manager()
        ours.everywhere(lambda host: host.UNLOAD)
        debugged = Hosts(host for host in self if host.is_debug)
        # An object is reported once it is five seconds old and two scans have found it unchanged.
        scan = "echo scan > /sys/kernel/debug/kmemleak"
        debugged.everywhere(lambda _: f"sleep 5; {scan}; {scan}")
        for host in debugged:
            assert not (leaks := host.run("cat /sys/kernel/debug/kmemleak")), leaks
            locks = host.run("grep debug_locks: /proc/lockdep_stats")
            assert locks.split() == ["debug_locks:", "1"], "lockdep has turned itself off"
            assert host.run("cat /sys/kernel/debug/dma-api/error_count").strip() == "0"


@contextmanager
def rising(read, what):
    """After the block, wait until a count has grown since its start."""
    before = read()
    yield
    eventually(lambda: read() > before, what)
