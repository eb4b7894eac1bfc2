# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Runs shell commands in a guest, for the host and for the other guest.

Imports are few and low-level, because each costs seconds on the emulated debug kernel.
"""

import os
import select
import time
from _socket import socket
from _thread import start_new_thread

import channel

SIGKILL = 9
SIGPIPE = 13
PORTS = "/sys/class/virtio-ports"


class Job:
    """A command in a session of its own."""

    def __init__(self, link: channel.Channel, number: int, script: bytes) -> None:
        self._link = link
        self._number = number
        (stdin, self._stdin), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
        given = (stdin, stdout, stderr)
        self._pid = os.posix_spawn(
            "/bin/sh",
            [b"sh", b"-c", b"[ ! -e /run/profile ] || . /run/profile\n" + script],
            {"PATH": "/usr/sbin:/usr/bin", "HOME": "/root", "LANG": "C.UTF-8"},
            file_actions=[(os.POSIX_SPAWN_DUP2, end, at) for at, end in enumerate(given)],
            setsid=True,
            setsigdef=[SIGPIPE],
        )
        for end in given:
            os.close(end)
        start_new_thread(self._relay, ({out: channel.STDOUT, err: channel.STDERR},))

    def feed(self, data: bytes) -> None:
        if data:
            channel.write_all(self._stdin, data)
        else:
            os.close(self._stdin)

    def kill(self) -> None:
        os.killpg(self._pid, SIGKILL)

    def _relay(self, outputs: dict[int, int]) -> None:
        # A job ends with its shell, not with its pipes, which a daemon may keep open.
        exited = os.pidfd_open(self._pid)
        while exited not in (ready := select.select([exited, *outputs], [], [])[0]):
            self._copy(ready, outputs, channel.CHUNK)
        os.close(exited)
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        self._copy(select.select(list(outputs), [], [], 0)[0], outputs, 1 << 20)
        self._link.send(
            channel.EXIT, self._number, bytes([status if status >= 0 else 128 - status])
        )
        while outputs:
            self._copy(select.select(list(outputs), [], [])[0], outputs, channel.CHUNK)

    def _copy(self, ready: list[int], outputs: dict[int, int], most: int) -> None:
        for pipe in ready:
            if data := os.read(pipe, most):
                self._link.send(outputs[pipe], self._number, data)
            else:
                os.close(pipe)
                del outputs[pipe]


def serve(descriptor: int) -> None:
    link = channel.Channel(descriptor)
    link.send(channel.READY, 0)
    jobs: dict[int, Job] = {}
    while True:
        try:
            kind, number, payload = link.receive()
        except ConnectionError:
            return
        try:
            if kind == channel.START:
                jobs[number] = Job(link, number, payload)
            elif kind == channel.STDIN:
                jobs[number].feed(payload)
            elif kind == channel.KILL:
                jobs[number].kill()
            elif kind == channel.LOG:
                with open("/dev/kmsg", "wb", buffering=0) as log:
                    log.write(payload)
        except (BrokenPipeError, ProcessLookupError):
            continue  # The job has ended already.


def serve_peers() -> None:
    listener = socket()
    listener.bind(("", channel.PEER_PORT))
    listener.listen()
    while True:
        descriptor, _ = listener._accept()  # type: ignore[attr-defined]
        start_new_thread(serve, (descriptor,))


def open_host_port() -> int:
    while True:
        for port in os.listdir(PORTS):
            name = f"{PORTS}/{port}/name"
            if os.path.exists(name):
                with open(name, "rb") as file:
                    if file.read() == b"agent\n":
                        return os.open(f"/dev/{port}", os.O_RDWR)
        time.sleep(0.05)


if __name__ == "__main__":
    start_new_thread(serve_peers, ())
    serve(open_host_port())
