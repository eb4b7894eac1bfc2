# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The tracepoints, as tracefs prints them."""

import re
from contextlib import contextmanager

import pytest

from rig.paths import CHECKOUT
from rig.waiting import eventually
from support.endpoint import endpoint
from support.hosts import NO_TIMEOUTS
from support.tool import shown
from support.traffic import free_ports

TRACING = "/sys/kernel/tracing"
MOUNT = f"mountpoint -q {TRACING} || mount -t tracefs none {TRACING}"


@contextmanager
def traced(host):
    """Yields a function that gives the fields of one event's records so far."""
    host.run(
        f"{MOUNT}; cd {TRACING};"
        "echo 1024 > buffer_size_kb; : > trace; echo 1 > events/rust_ib/enable"
    )

    def records(event, **fields):
        lines = re.findall(f": rust_ib_{event}: (.*)", host.run(f"cat {TRACING}/trace"))
        every = [dict(re.findall(r"(\w+)=(.*?)(?= \w+=|$)", line)) for line in lines]
        return [it for it in every if fields.items() <= it.items()]

    yield records
    host.run(f"echo 0 > {TRACING}/events/rust_ib/enable")


@pytest.mark.on("cx3", "cx3-debug", fresh=False)
def test_a_connection_can_be_followed_from_its_states_to_its_work_requests(hosts):
    ours, peer = hosts
    hosts.reload(NO_TIMEOUTS, NO_TIMEOUTS)
    port = free_ports(1)
    with traced(ours) as records, endpoint(peer, port=port) as owner, endpoint(ours) as writer:
        assert writer("write", peer.address, port, owner("offer"), "twelve_bytes") == "0"
        key = writer("keys", 1)
        qpn = str(shown(ours)["qp"])
        ours.run(f"rust-ib reset {peer.address} -W 180")

        ends = {"local": ours.address, "remote": peer.address, "tos": "0"}
        states = [it["state"] for it in records("conn_state", **ends)]
        assert states == ["connecting", "up", "closing", "down", "connecting", "up"]
        assert records("conn_reset") == [
            ends | {"was_up": "1", "cause": "an administrator asked for it"}
        ]
        assert records("conn_qp")[0] == ends | {"device": "mlx4_0", "port": "1", "qpn": qpn}

        (write,) = records("post_send", qpn=qpn, opcode="RDMA_WRITE")
        assert (write["length"], write["num_sge"]) == ("12", "1")
        sends = records("post_send", qpn=qpn)
        signaled = [it["wr_id"] for it in sends if "SIGNALED" in it["flags"]]
        completed = {it["wr_id"]: it for it in records("completion", qpn=qpn, status="SUCCESS")}
        receive = records("post_recv", qpn=qpn)[0]
        assert signaled[0] in completed
        assert 0 < int(completed[receive["wr_id"]]["length"]) <= int(receive["length"])

        rkey = f"0x{key:0>8}"
        assert records("mr_register") == [{"length": "100", "rkey": rkey, "error": "0"}]
        assert records("mr_free") == [{"rkey": rkey, "invalidate": "1"}]
        assert records("post_send", opcode="LOCAL_INV")

    before = len(records("post_send"))
    ours.ping(peer)
    assert len(records("post_send")) == before


@pytest.mark.on("cx3", fresh=False)
def test_the_manuals_example_shows_why_a_connection_was_reset(hosts):
    ours, peer = hosts
    hosts.reload("failover=0 path_retry=1 packet_lifetime=16")
    page = (CHECKOUT / "Documentation/tracing.rst").read_text()
    commands = re.findall(r"^    ((?:cd|echo) .*)", page, re.MULTILINE)
    ours.ping(peer)
    ours.run("; ".join(["set -e", MOUNT, f": > {TRACING}/trace", *commands]))
    peer.model("drop node2 1 100 --only data")
    ping = ours.start(f"rds-check ping {ours.address} {peer.address}")
    eventually(lambda: ours.run(f"cat {TRACING}/tracing_on") == "0\n", "the trigger stops it")
    peer.model("drop node2 1 0")
    ping.finish()
    text = ours.run(f"cat {TRACING}/trace")
    assert "status=RETRY_EXC_ERR" in text and "status=SUCCESS" not in text
    assert text.endswith("was_up=1 cause=transport retry counter exceeded\n")
    ours.run(f"""cd {TRACING}; echo '!traceoff' > events/rust_ib/rust_ib_conn_reset/trigger
        echo 1 > tracing_on""")


@pytest.mark.on("cx3-mad")
def test_a_mad_is_traced_out_and_back_in(hosts):
    (host,) = hosts
    with traced(host) as records:
        host.run("perfquery -t 60000")
        (request,) = records("mad_send", mgmt_class="0x04", method="0x01", attr_id="0x0012")
        lid = int(host.run("cat /sys/class/infiniband/mlx4_0/ports/1/lid"), 16)
        assert (request["device"], request["port"], request["lid"]) == ("mlx4_0", "1", str(lid))
        assert [it["method"] for it in records("mad_recv", tid=request["tid"])] == ["0x81"]
        eventually(lambda: records("mad_done", tid=request["tid"], status="SUCCESS"), "it ends")

        assert host.start("smpquery -t 50 nodeinfo 4000").wait() != 0
        tid = records("mad_send", lid="4000")[0]["tid"]
        # The program waits for as long as the kernel, so it may close its file first.
        (done,) = records("mad_done", tid=tid)
        assert done["status"] in ("RESP_TIMEOUT_ERR", "WR_FLUSH_ERR")
