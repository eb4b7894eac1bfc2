# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""libibsysapi beside Debian's own, on every shipped type, and `rust-ib chassis`."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from rig import build, paths, sysapi

SHIPPED = sorted(Path("/usr/lib/x86_64-linux-gnu/ibdm1.5.7/ibnl").glob("*.ibnl"))


def names_in(file):
    line = next(it for it in file.read_text().splitlines() if it.strip().startswith("TOPSYSTEM"))
    return line.replace(",", " ").split()[1:]


def lines(*arguments, ours):
    done = sysapi.run(*arguments, ours=ours)
    assert done.returncode == 0, done.stderr
    # The original mixes its own remarks in.
    return [line for line in done.stdout.splitlines() if line and not line.startswith("-")]


def chassis(*arguments):
    return subprocess.check_output(["rust-ib", "chassis", *arguments], text=True)


def shortest_routes(description):
    """By a search that shares nothing with either library."""
    links = defaultdict(list)
    for _, node, port, far, _ in (it.split() for it in description if it.startswith("link")):
        links[node].append((port, far))
    for start in (it.split()[1] for it in description if it.startswith("node")):
        reached, frontier = set(), [(start, "0")]
        while frontier:
            yield from (f"{start} {node} {route}" for node, route in frontier)
            reached |= {node for node, _ in frontier}
            frontier = [
                (far, f"{route} {port}")
                for node, route in frontier
                for port, far in links[node]
                if far not in reached
            ]


def compare(name, cfg=""):
    description = lines("describe", name, cfg, ours=True)
    assert description and description == lines("describe", name, cfg, ours=False)
    routes = lines("routes", name, cfg, ours=True)
    assert set(routes) >= set(lines("routes", name, cfg, ours=False))
    assert sorted(routes) == sorted(shortest_routes(description))
    return description


def test_every_shipped_name_is_listed():
    listed = {name for row in json.loads(chassis("types", "--json")) for name in row["names"]}
    assert listed == {name for file in SHIPPED for name in names_in(file)}
    assert len(listed) == 71


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: file.stem)
def test_a_shipped_type_is_as_in_the_original(file):
    name, *aliases = names_in(file)
    description = compare(name)
    for alias in aliases:
        assert lines("describe", alias, ours=True) == description


@pytest.mark.parametrize(
    ("name", "cfg"),
    [("MTS3610", "leaf2=R,spine1=X,leaf3=4X"), ("Gazelle", "spine2=Removed"), ("Gnu", "main=R")],
)
def test_a_configuration_is_as_in_the_original(name, cfg):
    spaced = f" {cfg.replace(',', ' , ').replace('=', ' = ')} "
    assert compare(name, cfg) == lines("describe", name, spaced, ours=True)


def test_failures_leave_the_outputs_as_the_original_does():
    assert lines("edges", ours=True) == lines("edges", ours=False)


def test_nothing_is_written_past_a_count():
    done = sysapi.run("limits", ours=True)
    rooms = [line for line in done.stdout.splitlines() if line.startswith("room")]
    assert rooms == ["room -1: 1 -1 12345", *(f"room {n}: 0 {n} 12345" for n in range(3))]
    assert "(NULL, names): 1" in done.stdout and "(&number, NULL): 1" in done.stdout
    assert "loud" in done.stderr and "quiet" not in done.stderr
    assert "no modifier `8x`" in sysapi.run("describe", "Gnu", "leaf1=8x", ours=True).stderr


def test_our_header_serves_the_shared_and_the_static_library(tmp_path):
    source = build.PROGRAMS / "sysapi_user.c"
    archive = [f"-I{build.INCLUDE}", build.LIBRARIES / "libibsysapi.a"]
    static = build.compile_c(tmp_path / "static", source, *archive)
    ask = ["pkg-config", f"--with-path={build.PKG_CONFIG}", "--cflags", "--libs", "libibsysapi"]
    flags = subprocess.check_output(ask, text=True).split()
    for program in (static, build.compile_c(tmp_path / "shared", source, *flags)):
        routes = subprocess.check_output([program, "routes", "MTS3610"], text=True)
        assert routes.count("SYS/leaf1/U1 SYS/leaf2/U1 ") == 36


def test_a_definition_on_the_path_replaces_a_shipped_one(tmp_path, monkeypatch):
    (tmp_path / "own.ibnl").write_text("TOPSYSTEM Gnu\nNODE CA 1 chip Mine\n")
    monkeypatch.setenv("IBDM_IBNL_PATH", f"/nowhere:{tmp_path}")
    assert lines("describe", "Gnu", ours=True) == ["node SYS/Mine"]


def test_the_command_lists_draws_and_exports(tmp_path):
    assert len(json.loads(chassis("nodes", "IS5100", "--cfg", "leaf1=R", "--json"))) == 8
    assert len(json.loads(chassis("ports", "IS5100", "--json"))) == 108 + 2 * 108
    assert chassis("routes", "MTS3610", "leaf1/U1", "L2/P7").split()[:2] == ["0,19,3", "0,19,4"]
    drawing = subprocess.check_output(["dot", "-Tplain"], input=chassis("draw", "Gnu"), text=True)
    assert drawing.count("\nnode ") == 6
    (tmp_path / "net").write_text(chassis("topology", "IS5100", "--host", "a=L1/P1", "--fill"))
    listing = subprocess.check_output([paths.BUILD / "bin/cx3", "topology", tmp_path / "net"])
    assert listing.count(b"host-L") >= 107
