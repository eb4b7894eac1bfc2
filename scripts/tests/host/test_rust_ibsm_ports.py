# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""How rust-ibsm chooses its ports, as far as ibsim's one port for each program can show."""

import os
import re
import subprocess

import pytest

from rig import ibsim, topologies
from support.managers import RUST_IBSM, assert_sound, eventually, running

TOPOLOGY = topologies.two_levels(2)


@pytest.fixture
def subnet(tmp_path):
    with ibsim.simulate(TOPOLOGY, tmp_path) as simulator:
        yield simulator


def guid_of(subnet):
    return subnet.run("ibstat", "--port_list").strip()


def test_a_guid_must_be_a_local_ports(subnet):
    guid = guid_of(subnet)
    for option in ("--guid=0x77", "--ports=0x77,0x78"):
        done = subnet.attempt(*RUST_IBSM, "--once", option)
        assert done.returncode == 1 and f"there are ibsim0 port 1 ({guid})" in done.stderr
    assert set(subnet.read_back().lids().values()) == {0}
    subnet.run(*RUST_IBSM, "--once", f"--guid={guid[2:]}")


def test_a_ports_files_have_its_guid_and_the_plain_names_lead_to_them(subnet):
    guid, folder = guid_of(subnet), subnet.folder / "H0"
    log = folder / "log"
    with running(subnet, *RUST_IBSM, "--every-port", "--dump", f"--log-file={log}") as manager:
        manager.until_up(guid=guid, device="ibsim0", port=1)
        for name in ("rust-ibsm.json", "opensm-subnet.lst", "opensm.fdbs", "opensm.mcfdbs"):
            eventually((folder / name).exists, name)
            assert str((folder / name).readlink()) == name.replace(".", f".{guid}.")
    assert (manager.process.returncode, manager.status()["state"]) == (0, "stopped")
    assert_sound(ibsim.judge(folder), TOPOLOGY.hosts)
    assert (folder / "guid2lid").read_text() == (folder / f"guid2lid.{guid}").read_text()
    assert re.search(rf"^\[\S+Z INFO \] {guid}: SUBNET UP", log.read_text(), re.M)

    subnet.run(*RUST_IBSM, "--once")
    assert not (folder / "rust-ibsm.json").is_symlink()


def test_a_manager_stops_when_its_supervisor_is_killed(subnet):
    with running(subnet, *RUST_IBSM, "--every-port") as manager:
        manager.until_up()
        manager.process.kill()
        eventually(lambda: manager.status()["state"] == "stopped", "it stops")


@pytest.mark.parametrize(
    ("ports", "options", "complaint"),
    [
        ("NONE", ["--every-port"], "`NONE` leaves no port"),
        ("NONE", ["--every-port", "--device=mlx4_0"], "`NONE` leaves no port"),
        ("0x21 mlx4_0", ["--every-port"], "`mlx4_0` is not a GUID"),
        ("NONE", ["--every-port", "--ports=ALL"], None),
        ("NONE", ["--every-port", "--device=mlx4_0", "--port=1"], None),
        ("NONE", [], None),
    ],
)
def test_debians_list_counts_unless_the_settings_replace_it(ports, options, complaint, tmp_path):
    done = subprocess.run(
        ["rust-ibsm", "--check", f"--cache-dir={tmp_path}", *options],
        env=os.environ | {"PORTS": ports},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == bool(complaint) and (complaint or "") in done.stderr
