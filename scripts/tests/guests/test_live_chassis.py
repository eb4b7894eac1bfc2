# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""`rust-ib chassis check` through the MAD device, on a modelled chassis."""

import json
import subprocess

import pytest

from rig import cluster, cx3, paths
from support.rigs import SEED

CHECK = "rust-ib chassis check IS5100 --timeout 20"


@pytest.mark.slow
def test_a_chassis_is_checked_whole_and_with_a_link_cut(tmp_path):
    export = ["rust-ib", "chassis", "topology", "IS5100", "--host", "node1=L4/P2,L1/P1"]
    (tmp_path / "chassis.net").write_bytes(subprocess.check_output(export))
    model = cx3.Options(strict=SEED, topology=tmp_path / "chassis.net")
    logs = paths.BUILD / "logs/test/chassis"
    with cluster.boot(cluster.Config(fabric="cx3", managed=False, model=model), logs) as (guest,):
        whole = guest.run(f"test ! -d /sys/module/ib_umad; {CHECK}")
        assert whole == "IS5100, entered at L4/P2: 9 of 9 chips, and 108 of 108 links good\n"

        cx3.control(guest, "link SYS/leaf2/U1 20 down")
        cut = guest.start(f"{CHECK} --json")
        assert cut.wait() == 3
        (fault,) = json.loads(cut.stdout)["faults"]
        assert (fault["fault"], fault["at"]) == ("missing", "leaf2/U1 port 20")
        assert fault["panel_ports"] == "L2/P1 to L2/P18" and fault["to"].startswith("spine")

        pulled = guest.run(f"{CHECK} --cfg leaf2=R --port 2 --entry L1/P1")
        assert "8 of 8 chips, and 90 of 90 links good" in pulled
        guest.check_kernel()
