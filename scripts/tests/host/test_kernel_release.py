# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Which release of Debian's kernel the guests get."""

import pytest

from rig import debian_kernel
from rig.debian_kernel import choose
from rig.errors import RigError

OFFERED = ["7.30.1", "7.3.12", "7.3.9", "7.2.14", "7.2.6"]


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [("7.3.9", "7.3.9"), ("7.3.8", "7.3.12"), ("7.2.6", "7.2.6"), ("7.2", "7.2.14")],
)
def test_a_release_is_used_while_it_is_offered_and_else_the_newest_of_its_series(wanted, chosen):
    assert choose(OFFERED, wanted) == choose(OFFERED, wanted, may_leave_series=True) == chosen


def test_only_the_default_gives_way_to_another_series():
    assert choose(OFFERED[3:], "7.3.8", may_leave_series=True) == "7.2.14"
    with pytest.raises(
        RigError, match=r"for Linux 7\.3; RUST_IB_KERNEL may name 7\.2\.14, 7\.2\.6"
    ):
        choose(OFFERED[3:], "7.3")
    with pytest.raises(RigError, match="no complete set"):
        choose([], "7.3.8", may_leave_series=True)


@pytest.mark.parametrize("wanted", ["6.12.1", "7", "7.3.x", "7.30"])
def test_an_unsupported_name_is_an_error(wanted):
    with pytest.raises(RigError, match=f"{wanted} is not a series or a release of Linux 7"):
        debian_kernel.of(wanted)
