# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Telling known reports from others, as the kernel really prints them."""

import pytest

from rig import build
from rig.errors import RigError


@pytest.mark.on("no-ipv6")
def test_a_warning_passes_only_with_a_known_stack(hosts):
    guest = hosts[0].guest
    module = build.c_module("look_alike", guest.machine.kernel)
    guest.run(f"insmod {module} known=1; rmmod look_alike")
    guest.check_kernel()
    notes = guest.console.with_suffix(".known")
    *real, planted = notes.read_text().splitlines(keepends=True)
    notes.write_text("".join(real))
    assert planted.startswith("rxe_sched_task: Soft-RoCE")

    guest.run(f"insmod {module}; rmmod look_alike")
    with pytest.raises(RigError, match=r"WARNING: .* at rxe_sched_task"):
        guest.check_kernel()
