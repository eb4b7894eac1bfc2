#!/usr/bin/python3 -BS
# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""peer CMD [ARG...]: run a command where $ADDR2 is, and pass on its output and status."""

import os
import shlex
import socket
import sys

import channel


def main() -> int:
    if len(sys.argv) < 2:
        print(__doc__, file=sys.stderr)
        return 2
    with socket.create_connection((os.environ["ADDR2"], channel.PEER_PORT)) as connection:
        link = channel.Channel(connection.fileno())
        link.send(channel.START, 0, os.fsencode(shlex.join(sys.argv[1:])))
        link.send(channel.STDIN, 0)
        while True:
            kind, _, payload = link.receive()
            if kind == channel.EXIT:
                return payload[0]
            if kind != channel.READY:
                channel.write_all(1 if kind == channel.STDOUT else 2, payload)


if __name__ == "__main__":
    sys.exit(main())
