# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""`rust-ib metrics`."""

import pytest

from rig.availability import await_path, pulled
from support.hosts import NO_TIMEOUTS
from support.metrics import Metrics
from support.rigs import ADDR1, ADDR2
from support.tool import as_nobody
from support.traffic import TRAILER_BYTES, Exchange


def metrics(host, tool="rust-ib"):
    return Metrics(host.run(f"{tool} metrics"))


@pytest.mark.on("cx3", fresh=False)
def test_traffic_and_a_failover_show_in_the_connection_and_the_port(hosts):
    ours, peer = hosts
    guests = [ours.guest, peer.guest]
    hosts.reload(NO_TIMEOUTS, NO_TIMEOUTS)
    assert Exchange(ours, peer, "--count 5 --sizes 1000 --tos 3").finish() == [5, 5]
    await_path(guests, "first")
    ends = {"local": ours.address, "remote": peer.address, "tos": "3"}
    port = {"device": "mlx4_0", "port": "1"}
    gauges = ("up", "on_spare_path", "has_spare_path", "resets_total")

    before = metrics(ours)
    assert before.labels("connection_sent_bytes_total") == [ends]
    for way in ("sent", "received"):
        assert before(f"connection_{way}_bytes_total") == 5000 + TRAILER_BYTES
    assert [before(f"connection_{it}", **ends) for it in gauges] == [1, 0, 1, 0]
    assert before.labels("connection_path_info") == [ends | port | {"pkey": "0xffff", "sl": "3"}]
    assert before("transport_registered", module="rust_ib") == before("port_active", **port) == 1
    assert before("parameter", name="rust_ib.packet_lifetime") == 24
    assert all(before("collector_complete", **it) for it in before.labels("collector_complete"))

    with pulled(guests, ("node1", 1)):
        await_path(guests, "spare")
        after = metrics(ours)
    ours.reach(peer)
    assert [after(f"connection_{it}", **ends) for it in gauges[:3]] == [1, 1, 0]
    assert after("connection_resets_total") == after("rds_ib_failover_total") > 0
    assert after("port_active", **port) == 0
    assert after("port_link_downed_total", **port) == before("port_link_downed_total", **port) + 1


@pytest.mark.on("cx3-mixed")
def test_they_work_with_rds_rdma(hosts):
    ours, peer = hosts
    ours.ping(peer)
    theirs = metrics(peer)
    assert [theirs("transport_registered", module=it) for it in ("rust_ib", "rds_rdma")] == [0, 1]
    assert theirs("connection_up", remote=ours.address) == 1 and theirs("rds_recv_ping_total")


@pytest.mark.on("cx3-mad")
def test_an_odd_description_stays_one_label_and_mad_queues_need_root(hosts):
    (host,) = hosts
    file = "/sys/class/infiniband/mlx4_0/node_desc"
    odd = r'a"} 1\nrust_ib_x{y="\\ \033[2J\377 \303\274'
    host.run(f"cp {file} /tmp/description; printf '{odd}' > {file}")
    text = host.run("rust-ib metrics")
    host.run(f'printf %s "$(cat /tmp/description)" > {file}')
    found = Metrics(text)
    (adapter,) = found.labels("adapter_info")
    assert adapter["description"] == 'a"} 1\nrust_ib_x{y="\\ \\u{1b}[2J\ufffd ü'
    queues = {
        it["queue"] for it in found.labels("mad_queued_messages") if it["command"] == "opensm"
    }
    assert queues == {"qp0_send", "qp0_receive", "qp1_send", "qp1_receive"}
    assert found("mad_sent_total", port="1") > 0 and found("collector_complete", collector="mad")

    theirs = metrics(host, as_nobody(host))
    assert theirs("mad_sent_total", port="1") > 0 and not theirs.labels("mad_queued_messages")
    assert theirs("collector_complete", collector="mad") == 0


@pytest.mark.on("stock-single", fresh=False)
def test_no_sample_is_repeated_and_the_file_is_replaced_whole(hosts):
    (host,) = hosts
    hosts.reload("local_delivery=0")
    # This makes two connections with the same addresses.
    host.run(f"rds-check ping {ADDR1} {ADDR1}")
    folder = "/tmp/exporter"
    write = f"umask 077; rust-ib metrics --output {folder}/rust_ib.prom"
    assert host.run(f"mkdir -p {folder}; {write}") == ""
    first = Metrics(host.run(f"cat {folder}/rust_ib.prom"))
    assert (first("connection_up"), first("connection_sent_messages_total")) == (1, 2)
    assert first.labels("port_driver_events_total")

    # A reader that has opened the old file keeps it.
    change = f"rds-check ping {ADDR1} {ADDR2} > /dev/null; {write}"
    assert ADDR2 not in host.run(f"exec 3< {folder}/rust_ib.prom; {change}; cat <&3")
    assert ADDR2 in host.run(f"cat {folder}/rust_ib.prom")
    assert host.run(f"cd {folder}; stat -c '%n %a' $(ls -A)") == "rust_ib.prom 644\n"

    host.run(f"mkfifo {folder}/pipe")
    for file, complaint in (("pipe", "not a regular file"), ("absent/a", "No such file")):
        refused = host.start(f"rust-ib metrics -o {folder}/{file}")
        assert refused.wait() == 1 and complaint in refused.stderr
    host.run(f"rm -r {folder}")

    host.unload()
    assert metrics(host)("transport_registered", module="rust_ib") == 0
