# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""`rust-ib status`, `stats` and `ping`."""

import json

import pytest

from support.rigs import ADDR1, ADDR2
from support.tool import PATIENT, as_nobody, ask, serving


@pytest.mark.on("cx3-mixed")
def test_status_tells_paths_features_drops_and_slots(hosts):
    ours, peer = hosts
    ours.run(f"rust-ib ping {ADDR2} -c 1 -W 180; rust-ib ping {ours.address} -c 1 -W 180")
    status = ask(ours, "rust-ib status")
    assert (status["transport"], status["parameters"]["rust_ib.max_sgl"]) == ("rust_ib", "1")
    assert status["adapters"][0]["model"] == "MT4099"
    port = status["ports"][0]
    assert (port["state"], port["interfaces"], port["addresses"][0]) == (
        "ACTIVE",
        ["ib0"],
        ours.address,
    )
    local, remote = sorted(status["connections"], key=lambda it: it["remote"] == ADDR2)
    assert (local["slot"], status["same_host_slots"]) == (0, {"used": 1, "total": 256})
    assert (remote["state"], remote["version"], remote["features"]) == ("up", "4.1", ["mlx4_exp"])

    theirs = ask(peer, "rust-ib status")
    assert theirs["transport"] == "rds_rdma"
    (back,) = (it for it in theirs["connections"] if it["remote"] == ours.address)
    assert back["state"] == "up"
    assert back["remote_gid"].startswith("fe80::") and back["remote_gid"] != remote["remote_gid"]

    with serving(peer, "selftest"):
        cases = {it["case"]: it for it in ask(ours, f"rust-ib selftest {ADDR2} {PATIENT}")["cases"]}
    assert cases["get-mr"]["detail"] == "the server does not run rust_ib"
    assert cases["bad-key"]["verdict"] == "passed"
    (dropped,) = (it for it in ask(ours, "rust-ib status")["connections"] if it["last_drop"])
    # Other programs' connection has not been reset.
    assert (dropped["remote"], dropped["tos"]) == (ADDR2, 28)


@pytest.mark.on("cx3-mad")
def test_status_shows_mad_queues_and_escapes_a_description(hosts):
    (host,) = hosts
    description = "/sys/class/infiniband/mlx4_0/node_desc"
    host.run(f"cp {description} /tmp/description; printf 'a\\033[2Jb' > {description}")
    text = host.run("rust-ib status")
    host.run(f'printf %s "$(cat /tmp/description)" > {description}')
    assert "a\\u{1b}[2Jb" in text and "\033" not in text
    queues = ask(host, "rust-ib status")["mad_queues"][0]
    assert (queues["command"], queues["dropped"]) == ("opensm", 0) and "qp1_receive" in queues
    assert "Not shown" not in text

    theirs = f"{as_nobody(host)} status"
    assert "MAD queues:\nNot shown: those of other users' processes" in host.run(theirs)
    assert list(ask(host, theirs)["not_shown"]) == ["mad_queues"]


@pytest.mark.on("mixed", only=True)
def test_ping_and_stats_work_with_either_transport(hosts):
    for client, server in (hosts, hosts[::-1]):
        before = ask(server, "rust-ib stats")
        assert ask(client, f"rust-ib ping {server.address} -c 2 -i 0.01 -W 180")["answered"] == 2
        assert ask(server, "rust-ib stats")["recv_ping"] >= before["recv_ping"] + 2


@pytest.mark.on("stock-single")
def test_an_ordinary_user_can_watch_and_ping(hosts):
    (host,) = hosts
    tool = as_nobody(host)
    pinging = host.start(f"exec {tool} ping {ADDR2} -I {ADDR1} -c 100000 -i 0.01")
    pinging.expect("answered")
    lines = host.run(f"{tool} stats --watch=0.5 --count 4 --json").splitlines()
    pinging.kill()
    rates = [{it["counter"]: it["per_second"] for it in json.loads(line)} for line in lines]
    assert len(rates) == 4 and any(each.get("recv_ping") for each in rates)
    connections = ask(host, f"{tool} status")["connections"]
    assert connections and all(it["tx_messages"] for it in connections)
    assert "Not shown: those over RDMA" in host.run("unshare --net rust-ib status")
