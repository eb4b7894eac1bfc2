# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Which release of Debian's kernel the guests get."""

import pytest

from rig.debian_kernel import SERIES, choose
from rig.errors import RigError

OFFERED = [f"{SERIES}.12", f"{SERIES}.9"]


def test_a_named_release_is_used_while_it_is_offered_and_then_the_newest():
    assert choose(OFFERED, f"{SERIES}.9") == f"{SERIES}.9"
    assert choose(OFFERED, f"{SERIES}.8") == f"{SERIES}.12"


def test_another_series_or_an_empty_archive_is_an_error():
    with pytest.raises(RigError, match="not a release of Linux"):
        choose(OFFERED, "6.12.1")
    with pytest.raises(RigError, match="no complete set"):
        choose([], f"{SERIES}.9")
