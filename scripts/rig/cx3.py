# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Running the ConnectX-3 model beside the guests, and giving it commands."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import paths
from .errors import RigError
from .guest import COMMAND_SECONDS, Guest, Hardware

LOG = "cx3.log"
CONTROL = "cx3.sock"
IDLE_POLL_SECONDS = 0.0003


@dataclass(frozen=True)
class Options:
    """The options of `cx3 serve`, by their names."""

    strict: int | None = None
    topology: Path | None = None
    capabilities: str | None = None


DEFAULTS = Options()


def _adapter(path: Path, control_socket: Path) -> Hardware:
    device = {"driver": "vfio-user-pci", "socket": {"type": "unix", "path": str(path)}}
    # QEMU gives up on the device if a busy host keeps it waiting for longer than this.
    patience = {"x-msg-timeout": COMMAND_SECONDS * 1000}
    return Hardware(["-device", json.dumps(device | patience)], model_socket=control_socket)


@contextmanager
def serve(nodes: int, options: Options, logs: Path) -> Iterator[list[Hardware]]:
    """An adapter for each guest. The model's log and its control socket go to `logs`."""
    logs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, (logs / LOG).open("w") as log:
        # The path of a socket must be short, wherever the checkout is.
        Path(folder, "logs").symlink_to(logs)
        control_socket = Path(folder, "logs", CONTROL)
        control_socket.unlink(missing_ok=True)
        sockets = [Path(folder, f"adapter{node}") for node in range(nodes)]
        command = [f"{paths.BUILD}/bin/cx3", "serve", f"--control={control_socket}"]
        command += [f"--adapter={path}" for path in sockets]
        command += [
            f"--{name}={value}" for name, value in vars(options).items() if value is not None
        ]

        def failure() -> RigError:
            return RigError(f"the adapter model stopped\n{(logs / LOG).read_text()[-2000:]}")

        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log) as model:
            try:
                while not control_socket.exists():
                    if model.poll() is not None:
                        raise failure()
                    time.sleep(0.01)
                yield [_adapter(path, control_socket) for path in sockets]
                if model.poll():
                    raise failure()
            finally:
                model.kill()
                control_socket.unlink(missing_ok=True)


class Control:
    """A connection to the control socket of the model that a guest is attached to."""

    def __init__(self, guest: Guest) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(str(guest.machine.hardware.model_socket))
        self._socket.settimeout(COMMAND_SECONDS)
        self._answers = self._socket.makefile()

    def __call__(self, command: str) -> dict[str, int]:
        """Give a command, and return the values in its answer."""
        self._socket.sendall(f"{command}\n".encode())
        verdict, _, rest = self._answers.readline().strip().partition(" ")
        if verdict != "ok":
            raise RigError(f"cx3: `{command}`: {rest or 'no answer'}")
        return {name: int(value) for name, value in (pair.split("=") for pair in rest.split())}

    @property
    def model_pid(self) -> int:
        credentials = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4)
        return int.from_bytes(credentials, sys.byteorder)

    def close(self) -> None:
        self._answers.close()
        self._socket.close()


def control(guest: Guest, command: str) -> dict[str, int]:
    with closing(Control(guest)) as connection:
        return connection(command)


def check_dma(logs: Path) -> None:
    """Fail if an adapter has broken a mapping. Unlike the counter, the log cannot be cleared."""
    faults = [line for line in (logs / LOG).read_text().splitlines() if "DMA fault" in line]
    if faults:
        raise RigError(f"an adapter's DMA failed; see {logs / LOG}\n{faults[0]}")


def _is_asleep(pid: int) -> bool:
    """Whether no thread of a process is running, or waiting for a CPU."""
    try:
        stats = [Path(task.path, "stat").read_text() for task in os.scandir(f"/proc/{pid}/task")]
    except (FileNotFoundError, ProcessLookupError):
        return False  # A thread has just ended.
    return all(stat.rpartition(") ")[2].startswith("S") for stat in stats)


def count_instructions(guest: Guest, script: str) -> int:
    """Run a command in a single guest booted with `icount`, and return what that took.

    How much work one interrupt finds depends on when it comes, and so on the host's scheduler.
    Here the model keeps each one back until the guest has nothing else to do.
    """
    deadline = time.monotonic() + COMMAND_SECONDS
    with closing(Control(guest)) as model:
        # Work passes from thread to thread while they are being looked at, so look twice.
        processes = [guest.pid, model.model_pid] * 2
        model("interrupts node1 hold")
        before = guest.instructions()
        job = guest.start(script)
        while not guest.wait_for(lambda: job.status is not None, IDLE_POLL_SECONDS):
            if time.monotonic() > deadline:
                break
            if all(map(_is_asleep, processes)):
                model("interrupts node1 hold")
        count = guest.instructions() - before
        model("interrupts node1 pass")
    job.finish(0)
    return count
