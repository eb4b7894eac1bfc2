# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Subnets for ibsim and the adapter model. Only a host's name begins with H."""

import itertools
import random
from collections import defaultdict


class Topology:
    def __init__(self) -> None:
        # For each node, the far end of each of its ports in order.
        self.cables: dict[str, list[tuple[str, int]]] = defaultdict(list)
        self.hosts = 0

    def link(self, near: str, far: str) -> None:
        near_port, far_port = len(self.cables[near]) + 1, len(self.cables[far]) + 1
        self.cables[near].append((far, far_port))
        self.cables[far].append((near, near_port))

    def add_hosts(self, switch: str, count: int) -> None:
        for _ in range(count):
            self.link(f"H{self.hosts}", switch)
            self.hosts += 1

    def shuffle(self, seed: int) -> None:
        """ibsim hands out GUIDs in the order of the file."""
        nodes = list(self.cables.items())
        random.Random(seed).shuffle(nodes)
        self.cables = defaultdict(list, nodes)

    def __str__(self) -> str:
        records = []
        for name, ends in self.cables.items():
            lines = [f'{"Hca" if name.startswith("H") else "Switch"} {len(ends)} "{name}"']
            lines += [f'[{port}]\t"{far}"[{at}]' for port, (far, at) in enumerate(ends, 1)]
            records.append("\n".join(lines) + "\n")
        return "\n".join(records)


def two_levels(size: int) -> Topology:
    """Twice `size` leaves L0.., each with `size` hosts and a link to each of `size` spines S0.."""
    it = Topology()
    for leaf in range(2 * size):
        it.add_hosts(f"L{leaf}", size)
        for spine in range(size):
            it.link(f"L{leaf}", f"S{spine}")
    return it


def three_levels(size: int, pods: int) -> Topology:
    """Pods of `size` leaves and as many middles, under cores that each have two links to a pod."""
    it = Topology()
    for pod, near in itertools.product(range(pods), range(size)):
        it.add_hosts(f"L{pod}-{near}", size)
        for far in range(size):
            it.link(f"L{pod}-{near}", f"M{pod}-{far}")
    for pod, near, far in itertools.product(range(pods), range(size), range(size)):
        it.link(f"M{pod}-{near}", f"C{near}-{far // 2}")
    return it


def uneven_tree(hosts: list[int], spines: int) -> Topology:
    """Leaves L0.. with these many hosts, and two links from each to each of the spines S0.."""
    it = Topology()
    for leaf, count in enumerate(hosts):
        for link in range(2 * spines):
            it.link(f"L{leaf}", f"S{link // 2}")
        it.add_hosts(f"L{leaf}", count)
    return it


def directors(size: int, seed: int) -> Topology:
    """Edge switches E0.. with `size` hosts, unevenly cabled to the boards of three directors."""
    it, rng = Topology(), random.Random(seed)
    edges = [f"E{edge}" for edge in range(5 * size)]
    for edge in edges:
        it.add_hosts(edge, size)
    for director in range(3):
        boards = [f"D{director}-B{board}" for board in range(2 * size)]
        for board, spine in itertools.product(boards, range(size)):
            it.link(board, f"D{director}-S{spine}")
        sockets = sorted(
            (at + rng.uniform(0, 3), name) for at, name in enumerate(boards) for _ in range(size)
        )
        for at in range(len(edges) * (size // 3)):
            it.link(edges[at // (size // 3)], sockets[at][1])
    return it


def torus(*sides: int) -> Topology:
    """With one side it is a ring."""
    it = Topology()
    for place in itertools.product(*map(range, sides)):
        name = "S" + "-".join(map(str, place))
        it.add_hosts(name, 2)
        for axis, side in enumerate(sides):
            beside = (*place[:axis], (place[axis] + 1) % side, *place[axis + 1 :])
            it.link(name, "S" + "-".join(map(str, beside)))
    return it


def random_graph(switches: int, seed: int) -> Topology:
    it, rng = Topology(), random.Random(seed)
    for switch in range(switches):
        it.add_hosts(f"S{switch}", rng.randint(0 if switch else 1, 3))
        for _ in range(rng.randint(1, 3) if switch else 0):
            it.link(f"S{switch}", f"S{rng.randrange(switch)}")
    return it
