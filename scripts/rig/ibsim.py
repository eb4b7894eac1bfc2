# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""A simulated subnet, and what others' tools read back from it."""

import os
import re
import subprocess
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .errors import RigError
from .guest import COMMAND_SECONDS
from .waiting import PATIENCE

LIMITS = ("-N", "6000", "-S", "800", "-P", "40000")

Port = tuple[int, int]


@dataclass(frozen=True)
class Node:
    is_switch: bool
    name: str
    lid: int


@dataclass
class Readout:
    """The fabric as ibnetdiscover and dump_fts found it. Nodes go by their GUIDs."""

    nodes: dict[int, Node]
    links: dict[Port, Port]
    tables: dict[int, dict[int, int]]

    def lids(self) -> dict[str, int]:
        return {node.name: node.lid for node in self.nodes.values()}

    def loads(self) -> Counter[Port]:
        """How many pairs of hosts use each direction of each link between switches."""
        hosts = [(guid, it.lid) for guid, it in self.nodes.items() if not it.is_switch]
        sources = Counter(self.links[guid, 1][0] for guid, _ in hosts)
        loads: Counter[Port] = Counter()
        for _, lid in hosts:
            flows = sources
            while flows:
                onward: Counter[int] = Counter()
                for switch, flow in flows.items():
                    port = (switch, self.tables[switch][lid])
                    if (far := self.links[port][0]) in self.tables:
                        loads[port] += flow
                        onward[far] += flow
                flows = onward
        return loads

    def _end(self, port: Port) -> str:
        guid, node = f"{port[0]:016x}", self.nodes[port[0]]
        kind = "SW Ports:24" if node.is_switch else "CA Ports:01"
        return (
            f"{{ {kind} SystemGUID:{guid} NodeGUID:{guid} PortGUID:{guid} VenID:000000 DevID:0000"
            f" Rev:00000000 {{{node.name}}} LID:{node.lid:04X} PN:{port[1]:02X} }}"
        )

    def write(self, folder: Path) -> None:
        """As OpenSM's dumps."""
        ends = (f"{self._end(near)} {self._end(far)}" for near, far in self.links.items())
        text = "".join(f"{pair} PHY=4x LOG=ACT SPD=2.5\n" for pair in ends)
        (folder / "opensm-subnet.lst").write_text(text)
        with (folder / "opensm.fdbs").open("w") as out:
            for guid, table in self.tables.items():
                out.write(f"dump_ucast_routes: Switch {guid:#018x}\nLID : Port : Hops : Optimal\n")
                out.writelines(f"0x{lid:04X} : {it:03} : 00 : yes\n" for lid, it in table.items())
        (folder / "opensm.mcfdbs").write_text("")


def judge(folder: Path, *options: str) -> str:
    """What ibdmchk says of the dumps there. It crashes after its verdict, so only that counts."""
    files = ["-s", "opensm-subnet.lst", "-f", "opensm.fdbs", "-m", "opensm.mcfdbs"]
    command = ["stdbuf", "-oL", "ibdmchk", *files, *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout


class Simulator:
    def __init__(self, process: subprocess.Popen[str], folder: Path, name: str) -> None:
        self._process, self.folder, self._name = process, folder, name

    def variables(self, host: str) -> dict[str, str]:
        """Each host has a folder of its own for a manager's files."""
        own = self.folder / host
        own.mkdir(exist_ok=True)
        folders = dict.fromkeys(("OSM_CACHE_DIR", "OSM_TMP_DIR"), str(own))
        return os.environ | folders | {"IBSIM_SOCKNAME": self._name, "SIM_HOST": host}

    def start(self, *command: str | Path, host: str = "H0") -> subprocess.Popen[str]:
        variables = self.variables(host)
        with (self.folder / host / "output").open("a") as output:
            return subprocess.Popen(
                ["ibsim-run", *command],
                env=variables,
                cwd=self.folder,
                stdout=output,
                stderr=output,
                text=True,
            )

    def attempt(self, *command: str | Path, host: str = "H0") -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["ibsim-run", *command],
            env=self.variables(host),
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=COMMAND_SECONDS,
            check=False,
        )

    def run(self, *command: str | Path, host: str = "H0") -> str:
        done = self.attempt(*command, host=host)
        if done.returncode:
            raise RigError(f"{command[0]} exited with {done.returncode}: {done.stderr[-3000:]}")
        return done.stdout

    def await_output(self, text: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while text not in (log := (self.folder / "ibsim.log").read_text()):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RigError(f"ibsim did not print {text!r}: {log[-2000:]}")
            time.sleep(0.02)

    def tell(self, command: str) -> None:
        """Give a console command, and wait until it is carried out."""
        assert self._process.stdin
        mark = f"#{uuid.uuid4()}"
        for line in (command, mark):
            print(line, file=self._process.stdin, flush=True)
            # It reads one line each time that there is input.
            time.sleep(0.05)
        self.await_output(mark)

    def read_back(self) -> Readout:
        readout = Readout({}, {}, {})
        end = r"(SW|CA) +(\d+) +(\d+) (0x\w+)"
        link = rf"^{end} .*? - {end} \( '(.*?)' - "
        for kind, lid, port, guid, _, _, far_port, far, name in re.findall(
            link, self.run("ibnetdiscover", "--ports"), re.M
        ):
            readout.nodes[int(guid, 16)] = Node(kind == "SW", name, int(lid))
            readout.links[int(guid, 16), int(port)] = (int(far, 16), int(far_port))
        for section in self.run("dump_fts", "-n").split("Unicast lids")[1:]:
            guid = section.split("guid ")[1].split()[0]
            entries = re.findall(r"^(0x\w{4}) (\d{3})", section, re.M)
            readout.tables[int(guid, 16)] = {int(lid, 16): int(port) for lid, port in entries}
        return readout


@contextmanager
def simulate(topology: object, folder: Path, *options: str) -> Iterator[Simulator]:
    """`topology` is anything that prints as ibsim's file, and `options` are ibsim's."""
    folder.mkdir(exist_ok=True)
    (folder / "subnet.net").write_text(str(topology))
    name = uuid.uuid4().hex
    with (
        (folder / "ibsim.log").open("w") as log,
        subprocess.Popen(
            ["stdbuf", "-oL", "ibsim", "-s", *LIMITS, *options, "subnet.net"],
            cwd=folder,
            env=os.environ | {"IBSIM_SOCKNAME": name},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            text=True,
        ) as process,
    ):
        try:
            simulator = Simulator(process, folder, name)
            simulator.await_output("simulator ready")
            yield simulator
        finally:
            process.kill()
