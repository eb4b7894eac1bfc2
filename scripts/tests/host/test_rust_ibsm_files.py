# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""rust-ibsm's settings, root GUID and LID files."""

import json
import subprocess

import pytest

from rig import ibsim, topologies

FILES = {
    "settings": "# Ours\nsm_priority 3\nrouting-engine = updn\ndump TRUE\nonce no\n",
    "roots": "0x0002c90300001234\n0002:c903:0000:1235 # spine\n",
    # As OpenSM writes it, and as the first release did.
    "guid2lid": "0x0002c90300000001 0x0004 0x0007\n\n0x0002c90300000002 0x0001 0x0001\n\n",
}
COMMAND = ["rust-ibsm", "--config=settings", "--root-guid-file=roots", "--cache-dir=."]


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
    }


@pytest.mark.parametrize(
    ("name", "line", "complaint"),
    [
        ("settings", "lmc 8", "settings:6: invalid value '8' for '--lmc <LMC>': expected 0 to 7"),
        ("settings", "colour blue", "settings:6: no setting is called `colour`"),
        ("settings", "m_key", "settings:6: m_key needs a value"),
        ("roots", "1234", "roots:3: `1234` is not a GUID"),
        ("guid2lid", "0x9 0x6 0x6", "guid2lid:5: LID 0x6 already belongs to 0x0002c90300000001"),
        ("guid2lid", "0x9 0xc000 0xc000", "guid2lid:5: `0xc000` is not a LID"),
        ("guid2lid", "0x9 0x8", "guid2lid:5: expected a port's GUID"),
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
