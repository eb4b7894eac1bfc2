# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Subnet managers in guests on the adapter model, set up to fail over within seconds."""

import json

RUST_IBSM = "exec rust-ibsm --timeout 2000 --polling-interval 500 --polling-retries 2 -s 2"
OPENSM_SETTINGS = "sminfo_polling_timeout 500\npolling_retry_number 2\nsweep_interval 2"
SAQUERY = "saquery --timeout 5000"
STATUS = "/run/rust-ibsm.json"


def status(host):
    return json.loads(host.run(f"cat {STATUS}"))


def lid(host, name="lid"):
    return int(host.run(f"cat /sys/class/infiniband/mlx4_0/ports/1/{name}"), 16)
