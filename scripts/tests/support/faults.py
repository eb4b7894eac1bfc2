# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The kinds of fault. Each does its harm, waits for a sign that it has struck, and mends it.

`test_faults` runs each with every variant and its scripted numbers. `make soak` draws them.
"""

from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

from rig import availability
from rig.waiting import eventually

from . import injection
from .hosts import rising
from .load import Load

MLX4_DRIVER = "/sys/bus/auxiliary/drivers/mlx4_core.ib"
# Its QP1 fails for good at the first MAD that has no route.
RENEW_SOFT_ROCE = "rdma link del rxe0; rdma link add rxe0 type rxe netdev eth0"

# The manual's bounds, in seconds
GAP_AFTER_EVENT, GAP_AFTER_SILENCE = 0.25, 2


class Fault(NamedTuple):
    name: str
    # Takes the campaign, the host to harm, and the parts of a variant.
    strike: Callable
    # How often it is drawn. The slow ones are rare.
    weight: int
    # These two take a rig's configuration. A fault is scripted where its order can be forced.
    applies: Callable
    is_scripted: Callable
    variants: tuple


FAULTS = {}


def anywhere(_):
    return True


def on_mlx4(config):
    return config.fabric == "cx3"


def on_soft_roce(config):
    return config.fabric == "rxe"


def with_spares(config):
    return (
        on_mlx4(config)
        and config.model.topology == availability.REDUNDANT
        and config.transport == "rust"
    )


def fault(weight, applies=anywhere, *, scripted=None, variants=((),)):
    def register(strike):
        name = strike.__name__.replace("_", "-")
        FAULTS[name] = Fault(name, strike, weight, applies, scripted or applies, tuple(variants))
        return strike

    return register


def fail(host, verb, nth=1):
    host.run(injection.fail_verb(verb, nth))
    injection.await_verb(host)


def reset(host):
    """Only a connection posts receives."""
    fail(host, "post_recv")


def until_reset(campaign):
    return rising(lambda: sum(it.counters()["conn_reset"] for it in campaign.hosts), "it is reset")


@contextmanager
def delayed(host, milliseconds):
    if host.on_mlx4:
        host.on_each_port("delay", milliseconds * 1000)
        yield
        host.on_each_port("delay", 0)
    else:
        with host.netem(delay=f"{milliseconds}ms"):
            yield


@fault(4)
def link_flap(campaign, host):
    def await_port(state):
        eventually(lambda: state in host.run("cat /sys/class/infiniband/*/ports/1/state"), state)

    if host.on_mlx4:
        host.model(f"link {host.node} 1 down")
    else:
        host.run("ip link set eth0 down")
    await_port("DOWN")
    campaign.linger(0, 1.5)
    if host.on_mlx4:
        host.model(f"link {host.node} 1 up")
        # A manager whose own port was down would wait for its next sweep.
        campaign.hosts[0].run("kill -HUP $(pidof opensm)")
    else:
        host.run("ip link set eth0 up")
        # MADs need the link-local address, which follows the carrier by up to a second.
        usable = "ip -6 address show dev eth0 scope link -tentative"
        eventually(lambda: "fe80" in host.run(usable), "the link-local address is back")
        host.run(RENEW_SOFT_ROCE)
    await_port("ACTIVE")


@fault(6, with_spares)
def cable_pull(campaign, host):
    def harm(port):
        return availability.pulled(campaign.guests, (host.node, port))

    with campaign.failing_over(host, harm, GAP_AFTER_EVENT):
        campaign.linger(0, 1.5)


@fault(3, with_spares)
def switch_loss(campaign, host):
    def harm(port):
        return availability.pulled(campaign.guests, *availability.switch_cables(f"switch{port}"))

    with campaign.failing_over(host, harm, GAP_AFTER_EVENT):
        campaign.linger(0, 1.5)


@fault(4, with_spares)
def silent_path(campaign, host):
    def harm(port):
        return availability.silent(host.guest, host.node, port)

    with campaign.failing_over(host, harm, GAP_AFTER_SILENCE):
        campaign.linger(0, 1.5)


@fault(3)
def outage(campaign, host):
    """Longer than the retries last."""
    with host.silenced(), until_reset(campaign):
        campaign.linger(0, 5 * campaign.ack_timeout)


@fault(6)
def loss(campaign, host):
    percent = campaign.number(10, 1, 30)
    if host.on_mlx4:
        with rising(lambda: host.model_counters()["packets_dropped"], "a packet is lost"):
            host.on_each_port("drop", f"{percent} --only non-smp")
        campaign.linger(0, 0.8)
        host.on_each_port("drop", 0)
    else:
        disturb(campaign, host, "out_of_seq_request", loss=f"{percent}%")


@fault(3, on_mlx4)
def lost_write(campaign, host):
    """However often it is sent again, so that it is under way when the connection ends."""
    with campaign.failing_operation():
        host.hold("write")
        eventually(host.held, "a write is under way")
    host.release("--discard")


def disturb(campaign, host, sign, **faults):
    other = campaign.other(host)
    before = other.soft_roce_counter(sign)
    with host.netem(**faults):
        eventually(lambda: other.soft_roce_counter(sign) > before, f"the peer counts {sign}")
        campaign.linger(0, 0.8)


@fault(6, on_soft_roce)
def duplication(campaign, host):
    disturb(campaign, host, "duplicate_request", duplicate=f"{campaign.number(20, 2, 40)}%")


@fault(6, on_soft_roce)
def corruption(campaign, host):
    disturb(campaign, host, "out_of_seq_request", corrupt=f"{campaign.number(10, 2, 40)}%")


@fault(4, on_soft_roce)
def reordering(campaign, host):
    share = f"{campaign.number(20, 2, 40)}%"
    disturb(campaign, host, "out_of_seq_request", reorder=share, delay="20ms")


@fault(4)
def delay(campaign, host):
    """So long that packets are sent again, and then arrive twice."""

    def resends():
        if host.on_mlx4:
            return host.model_counters()["retransmissions"]
        return host.soft_roce_counter("completer_retry_err")

    milliseconds = round(campaign.number(1300, 1100, 1900) * campaign.ack_timeout)
    with delayed(host, milliseconds), rising(resends, "a packet is sent again"):
        campaign.linger(0, 1)


@fault(20, variants=[(verb,) for verb in injection.STEADY_VERBS])
def failing_verb(campaign, host, verb):
    fail(host, verb, campaign.number(2, 1, 6))


@fault(3)
def failing_post_of_a_write(campaign, host):
    with campaign.failing_operation():
        fail(host, "post_write")


@fault(8, variants=[("create_cq", 1), ("create_qp", 1), *(("modify_qp", n) for n in (1, 2, 3))])
def failing_verb_of_a_connect(campaign, host, verb, nth):
    host.run(injection.fail_verb(verb, nth))
    reset(campaign.other(host))
    injection.await_verb(host)


@fault(12, lambda config: config.kernel == "debug", variants=[(it,) for it in injection.ALLOCATORS])
def failing_allocations(campaign, _, allocator):
    host, other = campaign.hosts
    injection.aim(host, allocator)
    times, probability = campaign.number(3, 1, 20), campaign.number(100, 50, 100)
    with injection.failing(host, allocator, times, probability) as failures:
        reset(other)
        eventually(failures, "an allocation has failed")
        campaign.linger(0, 1.5)


@fault(8, scripted=on_mlx4)
def simultaneous_connects(campaign, host):
    """Neither end hears of the other's request before it has sent its own."""
    first, second = hosts = campaign.hosts
    if not host.on_mlx4:
        with delayed(first, 100), delayed(second, 100):
            reset(host)
            campaign.linger(0.2, 1)
        return
    for each in hosts:
        each.hold("cm-req")
    reset(host)
    eventually(lambda: first.held() and second.held(), "both have asked")
    for each in (host, campaign.other(host)):
        each.release()


@fault(4, scripted=on_mlx4, variants=[("cm-req",), ("cm-rep",), ("cm-rtu",)])
def vanishing_in_the_handshake(campaign, host, step):
    """The end that takes this step falls silent with it. On Soft-RoCE the step is by chance."""
    if not host.on_mlx4:
        with delayed(campaign.other(host), 200):
            reset(host)
            campaign.linger(0, 1.2)
            with host.silenced():
                campaign.linger(0.3, 1.5)
        return
    for each in campaign.hosts:
        each.hold(step)
    reset(host)
    silent = eventually(lambda: next(filter(lambda it: it.held(), campaign.hosts), None), step)
    with silent.silenced():
        with rising(lambda: silent.model_counters()["packets_dropped"], "its step is lost"):
            silent.release("--discard")
        campaign.other(silent).release()
        campaign.linger(0, 1.5)


@fault(2)
def reboot(campaign, host):
    """The peer hears nothing of it, and the new module knows nothing of before."""
    with host.silenced():
        campaign.stop_traffic(abruptly=True)
        campaign.reload(host, 1)
    campaign.start_traffic()


@fault(1)
def reloads(campaign, host):
    """While the peer keeps connecting."""
    campaign.stop_traffic()
    campaign.reload(host, campaign.number(3, 2, 4))
    campaign.start_traffic()


@fault(2)
def adapter_removal(campaign, host):
    """With live registrations, unread messages and open MAD files."""
    campaign.pause_reader(host)
    if host.on_mlx4:
        host.run(f"echo mlx4_core.ib.0 > {MLX4_DRIVER}/unbind")
        host.stop_manager()
        host.run(f"echo mlx4_core.ib.0 > {MLX4_DRIVER}/bind")
        host.restore_adapter()
        campaign.announce(host)
    else:
        host.run("rdma link del rxe0")
        campaign.linger(0, 1)
        host.run("rdma link add rxe0 type rxe netdev eth0")


@fault(1, on_mlx4)
def catastrophic_error(campaign, host):
    campaign.pause_reader(host)
    host.crash_adapter()
    campaign.announce(host)


@fault(2, on_mlx4)
def manager_restart(campaign, host):
    manager = campaign.hosts[0]
    manager.stop_manager()
    # A connection cannot be made without the manager's path records.
    reset(host)
    manager.restore_adapter()


@fault(1, on_mlx4)
def address_move(campaign, _):
    """To the second port and back, each time because the old one stops carrying data."""
    host = campaign.hosts[0]
    host.run("ip link set ib1 up")
    eventually(lambda: host.run("cat /sys/class/net/ib1/carrier") == "1\n", "the second port is up")
    for old, new in ((0, 1), (1, 0)):
        host.model(f"drop {host.node} {old + 1} 100 --only data")
        address = f"{host.address}/24"
        host.run(f"ip address del {address} dev ib{old}; ip address add {address} dev ib{new}")
        campaign.announce(host)
        campaign.load.tell("flows")
        host.model(f"drop {host.node} {old + 1} 0")
    host.run("ip link set ib1 down")


@fault(2, on_soft_roce)
def address_loss(campaign, host):
    with until_reset(campaign):
        host.run(f"ip address del {host.address}/24 dev eth0")
    campaign.linger(0, 2)
    host.run(f"ip address add {host.address}/24 dev eth0; {RENEW_SOFT_ROCE}")


@fault(4)
def killed_processes(campaign, _):
    """They share the connection, and die with messages, operations and registrations."""
    victims = Load(campaign.hosts)
    victims.tell("flows")
    campaign.linger(0, 0.3)
    campaign.totals += victims.kill()


@fault(4, variants=[("reader",), ("sender",)])
def stalled_reader(campaign, host, failing_end):
    """Its port is congested while the connection is reset."""
    campaign.congest(host)
    campaign.linger(0, 1)
    reset(host if failing_end == "reader" else campaign.other(host))
