# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Running the ConnectX-3 model beside the guests, and giving it commands."""

import json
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
