# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Usage: stress_peer.py ROLE LOCAL [SERVER]. One end of `rust-ib stress`, with a set part."""

import itertools
import signal
import socket
import struct
import sys

SERVICE, PORT = b"stress/1", 4000
ROLE, LOCAL, *SERVER = sys.argv[1:]


def bound(port=0):
    rds = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
    rds.bind((LOCAL, port))
    return rds


def clients():
    listener, known = bound(PORT), set()
    print("listening", flush=True)
    while True:
        _, client = listener.recvfrom(64)
        if client not in known:
            known.add(client)
            yield client


def unready_server():
    """Acknowledge a hello, and do no more."""
    session = bound()
    session.sendto(b"heard it", next(clients()))
    signal.pause()


def faulty_server():
    """Leave a client's first task waiting, and change a reply to its second."""
    sessions = [bound(), bound()]
    for session, client in zip(sessions, clients(), strict=False):
        session.sendto(SERVICE, client)
    sessions[0].recv(64)
    request, client = sessions[1].recvfrom(64)
    sessions[1].sendto(request[:-1] + bytes([request[-1] ^ 1]), client)
    for session in sessions:
        while session.recv(64):
            pass


def client(pid):
    """Print what kinds of message come before the server's hello, and end the session."""
    rds = bound()
    rds.sendto(SERVICE + struct.pack("5Q", pid << 32, 64, 1, 0, 0), (*SERVER, PORT))
    for kind, session in map(rds.recvfrom, itertools.repeat(8)):
        if kind == SERVICE:
            rds.sendto(b"", session)
            rds.sendto(b"", (*SERVER, 0))
            rds.recv(1)
            return
        print(kind.decode())


{
    "unready-server": unready_server,
    "faulty-server": faulty_server,
    "client": lambda: client(pid=1),
    "released-client": lambda: client(pid=0),
}[ROLE]()
