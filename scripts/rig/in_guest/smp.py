# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Sends directed-route SMPs through libibmad, and prints each answer's data in hexadecimal.

An argument is ROUTE:ATTRIBUTE:MODIFIER for a Get, and has :DATA after that for a Set. smpquery
cannot set anything, and takes an emulated guest a second for each query.
"""

import ctypes
import struct
import sys

SUBNET, SUBNET_DIRECTED = 0x01, 0x81
DATA_BYTES = 64
TIMEOUT_MS = 5000
# More than an ib_portid_t takes. It starts with a LID, a hop count and the route.
PORT_ID_BYTES = 256


def main() -> None:
    mad = ctypes.CDLL("libibmad.so.5")
    for function in (mad.mad_rpc_open_port, mad.smp_query_via, mad.smp_set_via):
        function.restype = ctypes.c_void_p
    classes = (ctypes.c_int * 2)(SUBNET, SUBNET_DIRECTED)
    port = ctypes.c_void_p(mad.mad_rpc_open_port(b"mlx4_0", 1, classes, len(classes)))
    if not port:
        sys.exit("smp: cannot open the port")
    for request in sys.argv[1:]:
        route, attribute, modifier, *value = request.split(":")
        hops = bytes(map(int, route.split(",")))
        address = struct.pack("ii", 0, len(hops) - 1) + hops
        target = ctypes.create_string_buffer(address, PORT_ID_BYTES)
        data = ctypes.create_string_buffer(bytes.fromhex("".join(value)), DATA_BYTES)
        send = mad.smp_set_via if value else mad.smp_query_via
        if not send(data, target, int(attribute), int(modifier), TIMEOUT_MS, port):
            sys.exit(f"smp: {request} failed")
        print(data.raw.hex())


if __name__ == "__main__":
    main()
