# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The links that rust-ibsm sets up on ibsim, beside those that OpenSM does."""

import re

import pytest

from rig import ibsim
from rig.topologies import two_levels
from support.managers import OPENSM, RUST_IBSM, port_info, running

# A SwitchX and two ConnectX-3, which OpenSM asks about FDR10.
NET = """\
devid=0xc738
Switch 4 "S0"
[1] "H0"[1] # "H0" lid 0 4x{speed}
[2] "H1"[1] # "H1" lid 0 4x{speed}

devid=0x1003
Hca 1 "H0"
[1] "S0"[1] # lid 0 lmc 0 "S0" lid 0 4x{speed}

devid=0x1003
Hca 1 "H1"
[1] "S0"[2] # lid 0 lmc 0 "S0" lid 0 4x{speed}
"""
PORTS = [("0", 1), ("0,1", 1), ("0,1", 2), ("0,1,2", 1)]
FIELDS = ("LinkState", "OperVLs", "NeighborMTU", "LinkWidthEnabled", "LinkSpeedEnabled")
FIELDS += ("LinkWidthActive", "LinkSpeedActive", "LinkSpeedExtEnabled")


def links(simulator):
    found = {}
    for route, port in PORTS:
        info = port_info(simulator, route, port)
        text = simulator.run("smpquery", "-D", "mlnxextportinfo", route, str(port))
        found[route, port] = {name: info[name] for name in FIELDS}
        found[route, port]["FDR10"] = re.findall(r"(?:StateChangeEnable|Enabled):\.+(\w+)", text)
    return found


def bring_up(folder, manager, settings, speed):
    with ibsim.simulate(NET.format(speed=speed), folder) as simulator:
        (folder / "opensm.conf").write_text(settings)
        simulator.run(*manager, "--config=opensm.conf", "--once")
        return links(simulator)


@pytest.mark.parametrize(
    ("settings", "speed", "field"),
    [
        ("max_op_vls 2", "QDR", "OperVLs"),
        ("force_link_speed 3", "QDR", "LinkSpeedEnabled"),
        ("force_link_width 1", "QDR", "LinkWidthEnabled"),
        ("force_link_speed_ext 1", "EDR", "LinkSpeedExtEnabled"),
        ("fdr10 2", "FDR10", "FDR10"),
    ],
)
def test_a_setting_does_to_links_what_it_does_with_opensm(settings, speed, field, tmp_path):
    plain, ours = (
        bring_up(tmp_path / name, RUST_IBSM, text, speed)
        for name, text in [("plain", ""), ("ours", settings)]
    )
    assert plain == bring_up(tmp_path / "their-plain", OPENSM, "", speed)
    assert ours == bring_up(tmp_path / "theirs", OPENSM, settings, speed)
    assert [it[field] for it in ours.values()] != [it[field] for it in plain.values()]


def test_taking_links_down_for_their_vls_costs_no_second_sweep(tmp_path):
    with ibsim.simulate(two_levels(2), tmp_path) as simulator:
        assert port_info(simulator, "0", 1)["OperVLs"] == "VL0-7"
        with running(simulator, *RUST_IBSM, "--sweep-interval=1", "--max-op-vls=2") as ours:
            status = ours.until_up(is_up=True, light_sweeps=(2).__le__)
        assert port_info(simulator, "0", 1)["OperVLs"] == "VL0-1"
    assert status["heavy_sweeps"] == 1
