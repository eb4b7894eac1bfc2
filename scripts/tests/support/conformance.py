# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The cases of `rds-check conform`."""

PLAIN = ["messages", "latency-stamps", "congestion"]
# What rds_rdma can do at either end.
RDMA = ["write", "read", "pipeline", "fence", "use-once", "bad-key"]
AS_INITIATOR = ["silent", "recverr"]
AS_TARGET = ["early-registration", "get-mr", "bad-range", "exact-range", "invalidate"]


def atomics(host):
    if host.config.model.capabilities == "basic":
        return ["no-atomics"]
    masked = "masked-atomics" if host.on_mlx4 else "no-masked-atomics"
    return ["atomics", "atomics-with-messages", "bad-atomics", masked]


def everything(host):
    return PLAIN + RDMA + AS_INITIATOR + AS_TARGET + atomics(host)
