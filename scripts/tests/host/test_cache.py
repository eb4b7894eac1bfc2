# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The cache of set-up steps."""

import pytest

from rig import cache, paths
from rig.errors import RigError


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "CACHE", tmp_path)


def entry(fill, inputs=("a",)):
    return cache.entry("thing", inputs, title="a thing", seconds=1, fill=fill)


def test_a_step_runs_once_for_each_set_of_inputs():
    runs = []
    first = entry(runs.append)
    assert entry(runs.append) == first
    assert entry(runs.append, ["b"]) != first
    assert len(runs) == 2


def test_an_interrupted_step_starts_over():
    def interrupted(step):
        (step.folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        entry(interrupted)
    folder = entry(lambda step: (step.folder / "whole").touch())
    assert [file.name for file in folder.glob("[!.]*")] == ["whole"]


def test_a_failed_step_shows_the_end_of_its_log():
    with pytest.raises(RigError, match=r"(?s)a thing failed.*\n42$"):
        entry(lambda step: step.run("sh", "-c", "echo $((6 * 7)); exit 1"))
