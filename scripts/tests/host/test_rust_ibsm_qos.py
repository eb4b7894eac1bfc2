# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""QoS on ibsim: the same files give the same tables and paths as with OpenSM."""

import json
import re
import signal
import subprocess
from contextlib import contextmanager

import pytest

from rig import ibsim, paths
from support.managers import (
    OPENSM,
    QUICK_POLLS,
    RUST_IBSM,
    eventually,
    opensm_up,
    port_info,
    record,
    running,
)

NET = """\
Switch 4 "S0" # "S0" enhanced port 0
[1] "H0"[1]
[2] "H1"[1]
[3] "S1"[1]

Switch 5 "S1"
[1] "S0"[3]
[2] "H2"[1]
[3] "H3"[1]
[4] "R0"[1]

Hca 1 "H0"
[1] "S0"[1]

Hca 1 "H1"
[1] "S0"[2]

Hca 1 "H2" # "db HCA-1"
[1] "S1"[2]

Hca 1 "H3" # "web HCA-1"
[1] "S1"[3]

rtguid=0x300000
Rt 1 "R0"
[1] "S1"[4]
"""
ROUTES = {"H0": "0", "H1": "0,1,2", "H2": "0,1,3,2", "H3": "0,1,3,3", "R0": "0,1,3,4"}
PORTS = [(route, 1) for route in ROUTES.values()]
PORTS += [(route, port) for route in ("0,1", "0,1,3") for port in range(5)]
SITE = "qos TRUE\npartition_config_file partitions.conf\nqos_policy_file qos-policy.conf\n"
TABLES = """\
qos_max_vls 2
qos_sl2vl 0,1,2,3,4,5,6,7,8,9,10,11,12,15,14,7
qos_vlarb_high 0:4, 9:010,0x2:255
qos_ca_vlarb_low 0:1,1:2,2:3,3:4,4:5,5:6,6:7,7:8,8:9,9:10
qos_swe_sl2vl 7,6,5,4,3,2,1,0,0,1,2,3,4,5,15,7
qos_sw0_sl2vl 1,1,2
qos_sw0_vlarb_low 3:33
qos_rtr_sl2vl 3,3,3,3
qos_rtr_vlarb_high 1:1
"""
PARTITIONS = """\
Default=0x7fff, ipoib : ALL=full;
storage=0x20, ipoib, sl=3 : ALL_CAS=full;
backup=0x31 : {H1}=full, {H3};
"""
POLICY = """\
qos-ulps
    default : 1
    sdp, port-num 300-200, 400 : 2
    sdp : 3
    rds, port-num 16385 : 4
    RDS : 5
    iser : 6
    ipoib, pkey 0x8020 : 7
    any, service-id 0x77 : 13    # The adapters drop it,
    any, service-id 0x78 : 14    # and the switches this one.
    any, source-target-port-guid {H2}, {H3} : 8
    srp, target-port-guid {H3} : 9
    any, source-port-guid {H2} : 10
end-qos-ulps
port-groups
    port-group
        name: Data Bases
        use: only the quoted name, which keeps its blank
        port-name: "db HCA-1/P1", web HCA-1/P1
    end-port-group
    port-group
        name: backup
        partition: backup
    end-port-group
    port-group
        name: management
        node-type: SELF, switch
    end-port-group
end-port-groups
qos-setup
end-qos-setup
qos-levels
    qos-level
        name: narrow
        sl: 11
        mtu-limit: 2
        rate-limit: 2
        packet-life: 010
    end-qos-level
    qos-level
        name: tenant
        sl: 12
        mtu-limit: 5
        rate-limit: 16
        pkey: 0x31,
              0x8020
    end-qos-level
end-qos-levels
qos-match-rules
    qos-match-rule
        qos-class: 7-9
        destination: databases, management
        qos-level-name: Narrow
    end-qos-match-rule
    qos-match-rule
        source: backup
        service-id: 0x10648ca
        qos-class: 3
        qos-level-name: tenant
    end-qos-match-rule
end-qos-match-rules
"""
RDS = "--service_id 0x10648ca"
# The ends, the rest of the query, and the SL of the path if there is one.
QUERIES = [
    ("H1", "H0", "", 1),
    ("H1", "H0", "--pkey 0xffff", 1),
    ("H1", "H0", "--service_id 0x100fa", 2),
    ("H1", "H0", "--service_id 0x1ffff", 3),
    ("H1", "H0", "--service_id 0x1064001", 4),
    ("H1", "H0", RDS, 5),
    ("H1", "H0", "--service_id 0x1060cbc", 6),
    ("H1", "H0", "--pkey 0x8020", 7),
    ("H1", "H0", "--service_id 0x77", None),
    ("H1", "H0", "--service_id 0x78", None),
    ("H1", "H1", "--service_id 0x78", 14),
    ("H2", "H3", "", 8),
    ("H1", "H3", "", 9),
    ("H2", "H1", "", 10),
    ("H3", "H1", "", 1),
    ("H1", "H2", "--qos_class 8", 11),
    ("H1", "H0", "--qos_class 9", 11),
    ("H1", "S1", "--qos_class 7", 11),
    ("H0", "H0", "--qos_class 7", 11),
    ("H1", "H3", "--qos_class 8", 9),
    ("H1", "H2", "--qos_class 8 --sl 11", 11),
    ("H1", "H2", "--qos_class 8 --sl 2", None),
    ("H1", "H2", "--qos_class 8 --mtu 0x84", None),
    ("H3", "H1", f"{RDS} --qos_class 3", 12),
    ("H3", "H1", f"{RDS} --qos_class 3 --pkey 0x8031", 12),
    ("H3", "H1", f"{RDS} --qos_class 3 --pkey 0xffff", None),
    ("H3", "S1", f"{RDS} --qos_class 3", None),
    # The way back has another SL.
    ("H1", "H2", "--qos_class 8 --sl 11 --reversible 1", None),
    ("H1", "H2", "--qos_class 8 --reversible 1", 11),
    ("H2", "H1", f"{RDS} --qos_class 3", 5),
]


@contextmanager
def site(folder, settings=TABLES, policy=POLICY):
    with ibsim.simulate(NET, folder) as simulator:
        nodes = {it: simulator.run("smpquery", "-D", "nodeinfo", ROUTES[it]) for it in ROUTES}
        guids = {it: re.search(r"PortGuid:\.+(\w+)", text)[1] for it, text in nodes.items()}
        (folder / "opensm.conf").write_text(SITE + settings)
        (folder / "partitions.conf").write_text(PARTITIONS.format(**guids))
        (folder / "qos-policy.conf").write_text(policy.format(**guids))
        yield simulator


@contextmanager
def ours_up(simulator, *options):
    with running(simulator, *RUST_IBSM, "--config=opensm.conf", *options) as ours:
        ours.until_up(is_up=True, problems=[])
        yield ours


def run_opensm(simulator):
    # Its first sweep fits the switches' tables to the VLs that their ports had before it.
    for _ in range(2):
        simulator.run(*OPENSM, "--config=opensm.conf", "--once")


def table(simulator, name, route, port):
    """The rows of numbers, which for a switch's SL-to-VL table are those of each input port."""
    text = simulator.run("smpquery", "-D", name, route, str(port))
    rows = (re.findall(r"\| ?(0x\w+|\d+) ?(?=\|)", it) for it in text.splitlines() if it[:1] != "#")
    return [[int(it, 0) for it in row] for row in rows if row]


def tables(simulator):
    return {(name, *it): table(simulator, name, *it) for name in ("sl2vl", "vlarb") for it in PORTS}


def lid(simulator, name):
    return port_info(simulator, *(("0,1,3", 0) if name == "S1" else (ROUTES[name], 1)))["Lid"]


def path(simulator, near, far, rest=""):
    ends = ("--slid", lid(simulator, near), "--dlid", lid(simulator, far))
    found = record(simulator, near, "PR", *ends, *rest.split())
    fields = ("sl", "pkey", "mtu", "rate", "pkt_life", "num_path_revers")
    return {it: int(found[it], 16) for it in fields if found}


def answers(simulator):
    group = record(simulator, "H1", "MCMR", "--mgid", "ff12:401b:8020::ffff:ffff")
    capabilities = record(simulator, "H1", "ClassPortInfo")["2"]
    found = {it[:3]: path(simulator, *it[:3]) for it in QUERIES}
    return found | {"group's SL": group["SL"], "claims QoS": int(capabilities, 16) & 2}


@pytest.mark.parametrize(
    "settings", ["", TABLES, f"{TABLES}max_op_vls 3\n"], ids=["defaults", "tables", "four-vls"]
)
def test_the_same_settings_give_the_same_tables(settings, tmp_path):
    with site(tmp_path / "theirs", settings) as simulator:
        untouched = tables(simulator)
        run_opensm(simulator)
        theirs = tables(simulator)
    assert theirs != untouched
    with site(tmp_path / "ours", settings) as simulator:
        simulator.run(*RUST_IBSM, "--config=opensm.conf", "--once")
        assert tables(simulator) == theirs


def test_the_same_policy_gives_the_same_paths(tmp_path):
    with site(tmp_path / "theirs") as simulator:
        run_opensm(simulator)
        (simulator.folder / "opensm.log").unlink()
        with opensm_up(simulator, "--config=opensm.conf", host="H0"):
            theirs = answers(simulator)
    assert [theirs[it[:3]].get("sl") for it in QUERIES] == [it[3] for it in QUERIES]
    with site(tmp_path / "ours") as simulator, ours_up(simulator) as ours:
        assert answers(simulator) == theirs
        assert "qos-policy.conf:19: `web HCA-1/P1` loses its blanks" in ours.log()


def test_a_failover_changes_no_table_and_no_path(tmp_path):
    def plan(*options):
        command = (*RUST_IBSM, "--config=opensm.conf", "--plan", *options)
        return json.loads(simulator.run(*command, host="H2"))["qos"]

    # SELF would move with the master.
    with site(tmp_path, policy=POLICY.replace("SELF, ", "")) as simulator:
        run_opensm(simulator)
        (tmp_path / "opensm.log").unlink()
        with opensm_up(simulator, "--config=opensm.conf", "--priority=5", host="H1") as opensm:
            before = tables(simulator), answers(simulator)
            assert plan("--qos-rtr-sl2vl=1") == ["the SL-to-VL tables change on 1 of the ports"]
            plain = json.loads(simulator.run(*RUST_IBSM, "--plan", host="H2"))["problems"]
            assert plain == ["the master has QoS, which this manager keeps up only with --qos"]
            # ibsim's ports do not keep the subnet timeout, so it cannot be adopted.
            options = ("--config=opensm.conf", "--subnet-timeout=18")
            with running(simulator, *RUST_IBSM, *QUICK_POLLS, *options) as ours:
                assert ours.until(state="standby", plan=bool)["plan"]["qos"] == []
                opensm.process.kill()
                ours.until_up(is_up=True)
                assert (tables(simulator), answers(simulator)) == before


def test_sighup_rereads_the_policy_and_a_bad_file_changes_nothing(tmp_path):
    file = tmp_path / "qos-policy.conf"
    with site(tmp_path) as simulator, ours_up(simulator) as ours:
        good = file.read_text()
        file.write_text(good.replace("RDS : 5", "RDS : 2").replace("iser : 6", "iser : 16"))
        ours.process.send_signal(signal.SIGHUP)
        eventually(lambda: "qos-policy.conf:7: `16` is not an SL" in ours.log(), "it is named")
        assert path(simulator, "H1", "H0", RDS)["sl"] == 5

        file.write_text(good.replace("RDS : 5", "RDS : 2"))
        ours.process.send_signal(signal.SIGHUP)
        eventually(lambda: path(simulator, "H1", "H0", RDS).get("sl") == 2, "the SL is new")


def test_without_a_policy_a_path_has_its_partitions_sl_or_the_one_asked_for(tmp_path):
    queries = ["--pkey 0xffff", "--pkey 0x8020", "--pkey 0x8020 --sl 5", "--sl 13"]
    with (
        site(tmp_path / "theirs", policy="") as simulator,
        opensm_up(simulator, "--config=opensm.conf", host="H0"),
    ):
        theirs = [path(simulator, "H1", "H2", it) for it in queries]
    assert [it.get("sl") for it in theirs] == [0, 3, 5, None]
    with site(tmp_path / "ours", policy="") as simulator, ours_up(simulator):
        assert [path(simulator, "H1", "H2", it) for it in queries] == theirs


def test_the_manuals_settings_give_each_rds_type_of_service_its_own_vl(tmp_path):
    manual = (paths.CHECKOUT / "Documentation/subnet-manager-qos.rst").read_text()
    (tmp_path / "rust-ibsm.conf").write_text(re.search(r"^    qos$(\n    .+)+", manual, re.M)[0])
    with ibsim.simulate(NET, tmp_path) as simulator:
        with running(simulator, *RUST_IBSM, "--config=rust-ibsm.conf") as ours:
            ours.until_up(is_up=True)
            # RDS gives its type of service as the path's class, and uses it as the SL.
            assert all(path(simulator, "H1", "H2", f"{RDS} --qos_class {it}") for it in range(8))
        for route, port, entry in [(ROUTES["H1"], 1, 0), ("0,1", 3, 2), ("0,1,3", 2, 1)]:
            vls = table(simulator, "sl2vl", route, port)[entry][:8]
            low_vls, low_weights, high_vls, high_weights = table(simulator, "vlarb", route, port)
            entries = zip(low_vls + high_vls, low_weights + high_weights, strict=True)
            assert len(set(vls)) == 8 and set(vls) == {vl for vl, weight in entries if weight}


def test_check_shows_the_tables_and_the_policy_however_the_file_was_saved(tmp_path):
    def check(change):
        text = POLICY.format(H2="0x21", H3="0x31")
        (tmp_path / "policy").write_bytes(change(text))
        options = ("--cache-dir=.", "--qos", "--qos-policy-file=policy", "--qos-ca-high-limit=4")
        command = ("rust-ibsm", "--check", *options)
        return json.loads(subprocess.check_output(command, cwd=tmp_path))["qos"]

    shown = check(str.encode)
    assert [it["high_limit"] for it in shown["tables"].values()] == [4, 0, 0, 0]
    assert {"service_ids": ["0x10648ca"], "level": {"sl": 5}} in shown["policy"]["rules"]
    assert shown["policy"]["port_groups"][2] == {
        "name": "management",
        "node_types": [2],
        "self": True,
    }
    assert check(lambda it: it.replace("\n", " \r\n\r\n").encode("utf-16")) == shown
