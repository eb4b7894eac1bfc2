# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The benchmark's plain client, whose figures mean something only if it does its work."""

import pytest

from support import programs


def follow(leader, follower, work):
    """Start a follower, and return it with the arguments for its leader."""
    arguments = f"{work} --count 5 {leader.address} {follower.address} --role"
    job = follower.start(f"{programs.c_program('rds_bench')} {arguments} follower")
    job.expect("ready")
    return job, f"{arguments} leader"


@pytest.mark.on("cx3-mixed", fresh=False)
@pytest.mark.parametrize("work", ["round-trip", "stream --size 70000", "rdma --size 70000"])
def test_it_works_with_rds_rdma_at_either_end(hosts, work):
    for leader, follower in (hosts, reversed(hosts)):
        following, arguments = follow(leader, follower, work)
        leader.run(f"{programs.c_program('rds_bench')} {arguments}")
        following.finish()


@pytest.mark.on("cx3-mixed", fresh=False)
@pytest.mark.parametrize(("size", "complaint"), [(64, "0 is wrong"), (65, "65 bytes, not 64")])
def test_it_notices_a_wrong_message(hosts, size, complaint):
    leader, follower = hosts
    following, arguments = follow(leader, follower, "round-trip")
    leading = leader.start(f"rds-check bench {arguments} --size {size}")
    assert following.wait() == 1
    leading.kill()
    assert complaint in following.stderr
