# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The faults of a campaign. Each does its harm and mends it, and returns whether it struck."""

import time
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

import injection
from lab import eventually
from load import Load

MLX4_DRIVER = "/sys/bus/auxiliary/drivers/mlx4_core.ib"
# Its QP1 fails for good at the first MAD that has no route.
RENEW_SOFT_ROCE = "rdma link del rxe0; rdma link add rxe0 type rxe netdev eth0"


class Fault(NamedTuple):
    name: str
    strike: Callable
    # How often it is drawn. The slow ones are rare.
    weight: int
    applies: Callable


FAULTS = []


def fault(weight, applies=lambda host: True):
    def register(strike):
        FAULTS.append(Fault(strike.__name__.replace("_", " "), strike, weight, applies))
        return strike

    return register


def on_mlx4(host):
    return host.on_mlx4


def on_soft_roce(host):
    return not host.on_mlx4


def linger(campaign, least, most):
    time.sleep(campaign.random.uniform(least, most))


def reset(campaign, host):
    """Only a connection posts receives."""
    host.run(injection.fail_verb("post_recv", campaign.random.randint(1, 3)))
    return injection.await_verb(host, 15)


@contextmanager
def delayed(host, milliseconds):
    if host.on_mlx4:
        host.model(f"delay {host.node} 1 {milliseconds * 1000}")
        yield
        host.model(f"delay {host.node} 1 0")
    else:
        with host.netem(delay=f"{milliseconds}ms"):
            yield


@fault(4)
def link_flap(campaign, host):
    if not host.on_mlx4:
        host.run(f"ip link set eth0 down; sleep {campaign.random.uniform(0, 1.5):.2f}")
        host.run(f"ip link set eth0 up; {RENEW_SOFT_ROCE}")
        return True
    host.model(f"link {host.node} 1 down")
    linger(campaign, 0, 1.5)
    host.model(f"link {host.node} 1 up")
    # A manager whose own port was down would wait for its next sweep.
    campaign.hosts[0].run("kill -HUP $(pidof opensm)")
    state = "cat /sys/class/infiniband/mlx4_0/ports/1/state"
    eventually(lambda: "ACTIVE" in host.run(state), "the port is active")
    return True


@fault(3)
def outage(campaign, host):
    """Longer than the retries last."""
    with host.silenced():
        linger(campaign, 3 * campaign.ack_timeout, 5 * campaign.ack_timeout)
    return True


@fault(6)
def loss(campaign, host):
    percent = campaign.random.randint(1, 30)
    if host.on_mlx4:
        host.model(f"drop {host.node} 1 {percent} --only non-smp")
        linger(campaign, 0.2, 0.8)
        host.model(f"drop {host.node} 1 0")
    else:
        with host.netem(loss=f"{percent}%"):
            linger(campaign, 0.2, 0.8)
    return True


def disturb(campaign, host, how, **more):
    with host.netem(**{how: f"{campaign.random.randint(2, 40)}%"}, **more):
        linger(campaign, 0.2, 0.8)
    return True


@fault(6, on_soft_roce)
def duplication(campaign, host):
    return disturb(campaign, host, "duplicate")


@fault(6, on_soft_roce)
def corruption(campaign, host):
    return disturb(campaign, host, "corrupt")


@fault(4, on_soft_roce)
def reordering(campaign, host):
    return disturb(campaign, host, "reorder", delay="20ms")


@fault(4)
def delay(campaign, host):
    """Up to so long that packets are sent again, and then arrive twice."""
    with delayed(host, round(campaign.random.uniform(0, 1300) * campaign.ack_timeout)):
        linger(campaign, 0.2, 1)
    return True


@fault(20)
def failing_verb(campaign, host):
    verb = campaign.random.choice(injection.STEADY_VERBS)
    print(f" ({verb})", end="")
    host.run(injection.fail_verb(verb, campaign.random.randint(1, 6)))
    return injection.await_verb(host, 15)


@fault(8)
def failing_verb_of_a_connect(campaign, host):
    verb = campaign.random.choice(injection.SET_UP_VERBS)
    nth = campaign.random.randint(1, 3 if verb == "modify_qp" else 1)
    print(f" ({verb} {nth})", end="")
    host.run(injection.fail_verb(verb, nth))
    reset(campaign, campaign.other(host))
    return injection.await_verb(host, 15)


@fault(12, lambda host: host.is_debug)
def failing_allocations(campaign, _):
    host = campaign.hosts[0]
    allocator = campaign.random.choice(injection.ALLOCATORS)
    times, probability = campaign.random.randint(1, 20), campaign.random.randint(5, 100)
    injection.aim(host, allocator)
    with injection.failing(host, allocator, times, probability) as failures:
        reset(campaign, campaign.other(host))
        linger(campaign, 0.5, 1.5)
    return failures.caused > 0


@fault(8)
def simultaneous_connects(campaign, _):
    """Both ends fail a call, and the delay keeps each from hearing of the other's in time."""
    first, second = campaign.hosts
    with delayed(first, 100), delayed(second, 100):
        campaign.hosts.everywhere(lambda _: injection.fail_verb("any", 1))
        struck = [injection.await_verb(host, 2) for host in campaign.hosts]
        linger(campaign, 0.2, 1)
    return any(struck)


@fault(4)
def vanishing_in_the_handshake(campaign, host):
    """The delay draws the handshake out, so that the silence can start at any step of it."""
    other = campaign.other(host)
    with delayed(other, 200):
        struck = reset(campaign, campaign.random.choice(campaign.hosts))
        linger(campaign, 0, 1.2)
        with host.silenced():
            linger(campaign, 0.3, 1.5)
    return struck


@fault(2)
def reboot(campaign, host):
    """The peer hears nothing of it, and the new module knows nothing of before."""
    with host.silenced():
        campaign.stop_traffic(abruptly=True)
        campaign.reload(host, 1)
    campaign.start_traffic()
    return True


@fault(1)
def reloads(campaign, host):
    """While the peer keeps connecting."""
    campaign.stop_traffic()
    campaign.reload(host, campaign.random.randint(2, 4))
    campaign.start_traffic()
    return True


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
        linger(campaign, 0, 1)
        host.run("rdma link add rxe0 type rxe netdev eth0")
    return True


@fault(1, on_mlx4)
def catastrophic_error(campaign, host):
    campaign.pause_reader(host)
    host.crash_adapter()
    campaign.announce(host)
    return True


@fault(2, on_mlx4)
def manager_restart(campaign, host):
    manager = campaign.hosts[0]
    manager.stop_manager()
    # A connection cannot be made without the manager's path records.
    reset(campaign, host)
    manager.restore_adapter()
    return True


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
    return True


@fault(2, on_soft_roce)
def address_loss(campaign, host):
    host.run(f"ip address del {host.address}/24 dev eth0")
    linger(campaign, 0.2, 2)
    host.run(f"ip address add {host.address}/24 dev eth0; {RENEW_SOFT_ROCE}")
    return True


@fault(4)
def killed_processes(campaign, _):
    """They share the connection, and die with messages, operations and registrations."""
    victims = Load(campaign.hosts)
    victims.tell("flows")
    linger(campaign, 0, 0.3)
    campaign.totals += victims.kill()
    return True


@fault(4)
def stalled_reader(campaign, host):
    """Its port is congested while the connection is reset."""
    campaign.pause_reader(host)
    linger(campaign, 0.3, 1)
    return reset(campaign, campaign.random.choice(campaign.hosts))
