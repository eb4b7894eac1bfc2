# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Choosing the rows of a benchmark on the adapter model."""

import pytest

from rig.bench.model import Choice
from rig.errors import RigError


def test_each_chosen_work_is_a_row_for_each_client():
    rows = Choice(["8 KiB RDMA"]).rows()
    assert [(row.work.name, row.client) for row in rows] == [
        ("8 KiB RDMA", "rds-check"),
        ("8 KiB RDMA", "C"),
    ]


@pytest.mark.parametrize("choice", [Choice(works=["typo"]), Choice(clients=["typo"])])
def test_an_unknown_name_is_refused(choice):
    with pytest.raises(RigError, match="no typo; there are"):
        choice.rows()
