# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""rust-ibsm's settings, partition, root GUID and LID files."""

import json
import re
import subprocess
import time

import pytest

from rig import ibsim, topologies

FILES = {
    "settings": "# Ours\nsm_priority 3\nrouting-engine = updn\ndump TRUE\nonce no\n",
    "roots": "0x0002c90300001234\n0002:c903:0000:1235 spine # top\n",
    "partitions": "# Ours\nstorage = 0x8010, sl=2 : SELF=full,\n  0x21;\n",
    # As OpenSM writes it, and as the first release did.
    "guid2lid": "0x0002c90300000001 0x0004 0x0007\n\n0x0002c90300000002 0x0001 0x0001\n\n",
}
COMMAND = ["rust-ibsm", "--config=settings", "--root-guid-file=roots", "--cache-dir=."]
COMMAND += ["--partition-config-file=partitions"]


def check(folder, *options):
    command = ["rust-ibsm", "--check", "--cache-dir=.", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def write(folder, change=str.encode):
    for name, text in FILES.items():
        (folder / name).write_bytes(change(text))


@pytest.mark.parametrize(
    "change",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("utf-16"),
        lambda text: text.replace(" ", " \t").replace("\n", " \n\n  ").rstrip().encode(),
        lambda text: text.replace("# Ours", "# Unsere Grüße").encode("cp1252"),
    ],
)
def test_files_as_people_save_them_say_the_same(change, tmp_path):
    write(tmp_path, change)
    assert json.loads(subprocess.check_output([*COMMAND, "--check"], cwd=tmp_path)) == {
        "settings": ["--sm-priority=3", "--routing-engine=updn", "--dump"],
        "roots": ["0x0002c90300001234", "0x0002c90300001235"],
        "lids": {"0x0002c90300000001": [4, 7], "0x0002c90300000002": [1, 1]},
        "partitions": {
            "rules": [
                {"pkey": "0x0010", "ports": ports, "membership": membership, "indx0": False}
                for ports, membership in [("SELF", "full"), (f"{0x21:#018x}", "limited")]
            ],
            "groups": [],
            "levels": {"0x0010": 2},
        },
    }


@pytest.mark.parametrize(
    ("name", "line", "complaint"),
    [
        ("settings", "lmc 8", "settings:6: invalid value '8' for '--lmc <LMC>': expected 0 to 7"),
        ("settings", "colour blue", "settings:6: no setting is called `colour`"),
        ("settings", "m_key", "settings:6: m_key needs a value"),
        ("roots", "1234", "roots:3: `1234` is not a GUID"),
        ("partitions", "more=3 : host7;", "partitions:4: `host7` is not a port's GUID"),
        ("guid2lid", "0x9 0xc000 0xc000", "guid2lid:5: `0xc000` is not a LID"),
        ("guid2lid", "0x9 0x8\n", "guid2lid:5: expected a port's GUID"),
    ],
)
def test_a_bad_line_is_named_and_changes_nothing(name, line, complaint, tmp_path):
    write(tmp_path)
    (tmp_path / name).write_text(FILES[name] + line)
    with ibsim.simulate(topologies.two_levels(1), tmp_path) as simulator:
        done = simulator.attempt(*COMMAND, "--once")
        assert done.returncode == 1 and complaint in done.stderr
        assert set(simulator.read_back().lids().values()) == {0}
    assert (tmp_path / name).read_text() == FILES[name] + line


def test_the_lids_of_absent_ports_are_kept(tmp_path):
    write(tmp_path)
    with ibsim.simulate(topologies.two_levels(1), tmp_path) as simulator:
        simulator.run("rust-ibsm", "--cache-dir=.", "--once")
        assert sorted(simulator.read_back().lids().values()) == [2, 3, 8, 9, 10]
    assert (tmp_path / "guid2lid").read_text().endswith(FILES["guid2lid"])


def test_a_lid_file_that_a_crash_cut_short_is_read_with_a_warning(tmp_path):
    (tmp_path / "guid2lid").write_text(FILES["guid2lid"][:-3] + "\0" * 100)
    done = check(tmp_path)
    assert json.loads(done.stdout)["lids"] == {"0x0002c90300000001": [4, 7]}
    assert "guid2lid:3: the file is cut short" in done.stderr


def test_opensms_names_and_defaults_are_orders_in_its_own_file(tmp_path):
    text = "lmc 0\nmax_wire_smps 4\nlog_file x\ndump_files_dir /tmp\nsm_priority 010\n"
    (tmp_path / "rust-ibsm.conf").write_text(text)
    assert json.loads(check(tmp_path, "--config=rust-ibsm.conf").stdout)["settings"] == [
        *("--lmc=0", "--max-wire-smps=4", "--log-file=x"),
        *("--dump-files-dir=/tmp", "--sm-priority=010"),
    ]


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ([], []),
        (
            ["--lmc=2", "--priority=9", "--routing_engine=updn", "--smkey=0x1234"],
            ["--sm-key=0x1234", "--lmc=2", "--routing-engine=updn", "--sm-priority=9"],
        ),
        (["--qos"], ["--qos"]),
    ],
)
def test_the_file_that_opensm_writes_configures_only_what_it_was_told(options, settings, tmp_path):
    subprocess.run(["opensm", *options, "-c", tmp_path / "site"], capture_output=True, check=True)
    assert json.loads(check(tmp_path, "--config=site").stdout)["settings"] == settings


def test_opensms_settings_that_are_not_implemented_stop_it_until_ignored(tmp_path):
    (tmp_path / "opensm.conf").write_text("lmc_esp0 TRUE\nlmc 1\nrouting_engine ftree\n")
    done = check(tmp_path, "--config=opensm.conf")
    assert done.returncode == 1
    assert re.findall(r"opensm.conf:(\d): (\w+)", done.stderr) == [
        ("1", "lmc_esp0"),
        ("3", "routing_engine"),
    ]
    done = check(tmp_path, "--config=opensm.conf", "--ignore-setting=lmc_esp0", "-R", "up-down")
    assert json.loads(done.stdout)["settings"] == ["--lmc=1"]


def test_ignoring_qos_keeps_the_sls_of_partitions(tmp_path):
    (tmp_path / "opensm.conf").write_text("qos TRUE\nlmc 1\nqos_sl2vl 1\n")
    done = check(tmp_path, "--config=opensm.conf", "--ignore-setting=qos")
    assert json.loads(done.stdout)["settings"] == ["--lmc=1", "--partition-sl"]


ODD_PARTITIONS = """\
a=2, ipoib, mtu=5, rate=7, sl=2, TClass=9, FlowLabel=6 :
    mgid=ff12:601b::1, sl=3
    mgid=ff12:401b:8003::2, sl=3
    mgid=ff12:401b::3, mtu=4
    mgid=ff12:401b::4, s=5
    mgid=ff12::5, m=1, scope=5, scope=2
    mgid=ff12::5, scope=8
    mgid=ff15::6, Q_Key=010
    ALL=f;
b, i, Q_Key=7 : ALL=limi; c, mtu=2048, ipoib : ALL=Full;
d=0x40, ipoib : NONE;
48, def=full : ALL;
b : ALL=full;
Default, ipoib, rate=16 : ALL=full
"""


def test_partitions_mean_what_they_mean_to_opensm(tmp_path):
    (tmp_path / "odd").write_text(ODD_PARTITIONS)
    done = check(tmp_path, "--Pconfig=odd")
    assert re.findall(r"odd:(\d+):", done.stderr) == ["3", "4", "5", "7", "8", "10", "10"]
    ours = json.loads(done.stdout)["partitions"]
    is_full = {int(it["pkey"], 16): it["membership"] == "full" for it in ours["rules"]}

    with ibsim.simulate(topologies.two_levels(1), tmp_path) as simulator:
        manager = simulator.start("opensm", "--qos", "--Pconfig=odd", "--log_file=log", "-d2")
        try:
            deadline, log = time.monotonic() + 60, tmp_path / "log"
            while not log.exists() or "SUBNET UP" not in log.read_text():
                assert time.monotonic() < deadline
                time.sleep(0.05)
            table = simulator.run("smpquery", "-D", "pkeys", "0")
            # The simulator has no RMPP, so each answer must be a single record.
            records = [
                simulator.run("saquery", "MCMR", "--mlid", hex(mlid), host="H1")
                for mlid in range(0xC000, 0xC010)
            ]
        finally:
            manager.kill()
            manager.wait()

    pkeys = {int(it, 16) for it in re.findall(r"0x\w{4}", table)} - {0}
    assert pkeys == {pkey | full << 15 for pkey, full in is_full.items()}
    theirs = [dict(re.findall(r"(\w+)\.{3,}(\S+)", it)) for it in records if it]
    fields = ("pkey", "qkey", "mtu", "rate", "SL", "TClass", "FlowLabel", "HopLimit")
    exactly = 0x80
    assert {it["MGID"]: [int(it[name], 16) for name in fields] for it in theirs} == {
        it["mgid"]: [
            *(int(it["pkey"], 16), int(it["qkey"], 16), exactly | it["mtu"], exactly | it["rate"]),
            *(it["sl"], it["tclass"], it["flow_label"], it["hop_limit"]),
        ]
        for it in ours["groups"]
    }
