# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The connection manager's limits, as the driver reports them for the live QP."""

import pytest

from rig.waiting import eventually
from support.endpoint import endpoint
from support.rigs import ADDR2
from support.traffic import Exchange, traffic

DEFAULTS = {"path_retry": "7", "rnr_retry": "7", "max_sgl": "1", "packet_lifetime": "0"}


def path_timeout(host):
    """Two lifetimes. The kernel gives RoCE paths one of 16, and OpenSM its paths one of 18."""
    return "19" if host.on_mlx4 else "17"


def fewest_send_entries(host):
    """mlx4 grants as many as fit the descriptor. test_dma.py counts those that are used."""
    return "4" if host.on_mlx4 else "1"


def parameters(host):
    folder = "/sys/module/rust_ib/parameters"
    return dict(
        zip(DEFAULTS, host.run(f"cd {folder}; cat {' '.join(DEFAULTS)}").split(), strict=True)
    )


def limits(host, other):
    qp = host.connection(other.address)
    return [qp[name] for name in ("retry", "rnr_retry", "ack_timeout", "send_sge", "recv_sge")]


@pytest.mark.on("cx3")
def test_the_defaults(hosts):
    first, second = hosts
    assert Exchange(first, second, "--count 4 --sizes 4000").finish() == [4, 4]
    assert parameters(first) == DEFAULTS
    assert (
        limits(first, second)
        == limits(second, first)
        == ["7", "7", path_timeout(first), fewest_send_entries(first), "1"]
    )
    assert first.counters()["ib_tx_gathered"] == 0


@pytest.mark.on("pair")
@pytest.mark.parametrize("role", ["active", "passive"])
def test_other_values(hosts, role):
    tuned, plain = hosts
    hosts.reload("path_retry=3 rnr_retry=5 max_sgl=4 packet_lifetime=19 packing=0")
    initiator, answerer = hosts if role == "active" else hosts[::-1]
    assert Exchange(initiator, answerer, "--count 8 --sizes 0,256,257,9000").finish() == [8, 8]

    assert list(parameters(tuned).values()) == ["3", "5", "4", "19"]
    assert limits(tuned, plain) == ["3", "7", "20", "4", "1"]
    # rnr_retry is for the other end, and a request brings its lifetime along.
    assert limits(plain, tuned) == [
        "7",
        "5",
        "20" if role == "active" else path_timeout(plain),
        fewest_send_entries(plain),
        "1",
    ]
    # Twice the 257-byte message and the three fragments of the next, and the congestion map.
    assert tuned.counters()["ib_tx_gathered"] == 2 * 4 + 2


@pytest.mark.on("cx3")
def test_rds_rdmas_name_for_the_retry_count(hosts):
    first, second = hosts
    hosts.reload("rds_ib_retry_count=2", "rds_ib_retry_count=100 path_retry=6")
    first.ping(second)
    assert (limits(first, second)[0], limits(second, first)[0]) == ("2", "6")


@pytest.mark.on("mixed")
def test_rds_rdma_reads_gathered_frames_and_cannot_lower_our_retries(hosts):
    ours, peer = hosts
    hosts.reload("max_sgl=2")
    assert Exchange(peer, ours, "--count 6 --sizes 300,4097,300000").finish() == [6, 6]
    assert ours.counters()["ib_tx_gathered"] > 100
    assert int(peer.run("cat /sys/module/rds_rdma/parameters/rds_ib_retry_count")) < 7
    assert ours.connection(peer.address)["retry"] == "7"


@pytest.mark.on("cx3")
@pytest.mark.parametrize("rnr_retry", [7, 2])
def test_rnr_retry_decides_whether_the_peer_waits(hosts, rnr_retry):
    stalled, sender = hosts
    hosts.reload(f"rnr_retry={rnr_retry}")
    stalled.sysctl(max_recv_wr=4, max_recv_allocation=0)
    exchange = Exchange(sender, stalled, "--count 10 --sizes 20000")

    if rnr_retry == 7:
        goal = sender.not_ready_naks() + 50
        eventually(lambda: sender.not_ready_naks() > goal, "the sender has been turned away often")
        assert sender.counters()["ib_qp_error"] == 0
    else:
        eventually(lambda: "RNR retry counter exceeded" in sender.log(), "the sender gives up")
    stalled.sysctl(max_recv_wr=1024, max_recv_allocation=10000)
    assert exchange.finish() == [10, 10]


@pytest.mark.slow
@pytest.mark.on("stock-single")
def test_a_value_out_of_range_is_refused_by_name(hosts):
    (host,) = hosts
    host.unload()
    refused = {
        "path_retry": (0, 7),
        "rnr_retry": (0, 7),
        "max_sgl": (1, 32),
        "packet_lifetime": (0, 30),
        "peer_timeout": (0, 3600),
        "rds": (0, 1),
        "exp": (0, 1),
        "packing": (0, 1),
        "failover": (0, 1),
        "local_delivery": (0, 1),
        "local_rendezvous_threshold": (0, 1 << 20),
    }
    for name, (least, most) in refused.items():
        for value in (least - 1, most + 1):
            assert host.start(f"modprobe rust_ib {name}={value}").wait() != 0
            assert (
                f"{name}={value} is out of range: it must be from {least} to {most}" in host.log()
            )
    host.run(
        "modprobe rust_ib " + " ".join(f"{name}={most}" for name, (_, most) in refused.items())
    )
    host.run("rds-check ping $ADDR1 $ADDR2")


FIXED = {"rds", "mad", "exp", "failover", "local_delivery"}


def change(host, **values):
    folder = "/sys/module/rust_ib/parameters"
    return host.start(" && ".join(f"echo {v} > {folder}/{k}" for k, v in values.items())).wait()


@pytest.mark.on("cx3")
def test_root_can_change_what_the_next_qp_gets(hosts):
    tuned, plain = hosts
    modes = map(
        str.split, tuned.run("stat -c '%n %a' /sys/module/rust_ib/parameters/*").splitlines()
    )
    for file, mode in modes:
        assert mode == ("444" if file.rpartition("/")[2] in FIXED else "644")
    for bad in ("8", "-1", "3x", "''", "4294967299"):
        assert change(tuned, path_retry=bad) != 0
    assert parameters(tuned) == DEFAULTS and "path_retry=8 is out of range" in tuned.log()

    with traffic(tuned, plain) as flows:
        assert change(tuned, path_retry=3, rnr_retry=5, packet_lifetime=21, packing=0) == 0
        assert change(tuned, max_sgl=8) == 0
        flows()
        assert limits(tuned, plain)[0] == "7"
        tuned.run(f"rust-ib reset {plain.address} -W 180")
        flows()
        assert (limits(tuned, plain)[:3], limits(plain, tuned)[1]) == (["3", "7", "22"], "5")
        assert int(limits(tuned, plain)[3]) >= 8
        assert tuned.connection(plain.address)["framing"] == "single"


@pytest.mark.on("stock-single")
def test_a_new_limit_applies_at_once_and_takes_nothing_away(hosts):
    (host,) = hosts
    with endpoint(host) as user:
        for name, size in (("rds_ib_mr_8k_pool_size", 100), ("rds_ib_mr_1m_pool_size", 100_000)):
            for limit, granted in ((4, 3), (1, 0), (8, 3)):
                assert change(host, **{name: limit}) == 0
                assert user("register_all", size) == f"{granted} EAGAIN"

        assert user("ping", host.address) == "answered"
        assert change(host, max_connections=0) == 0
        assert user("ping", host.address) == "answered"
        assert user("connect_all", host.address, 1) == "0 ENOSPC"
        assert change(host, max_connections=100, local_rendezvous_threshold=0) == 0
        assert host.counters()["ib_local_handed_over"] == 0
        user("send", ADDR2, 9, "text")
        assert user("ping", ADDR2) == "answered"
        assert host.counters()["ib_local_handed_over"] == 1
