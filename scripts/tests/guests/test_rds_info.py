# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""What rds-info shows."""

import pytest


@pytest.mark.on("mixed")
def test_the_records_mirror_those_of_rds_rdma(hosts):
    ours, peer = hosts
    ours.run(f"rds-check ping {ours.address} {peer.address} --tos 3")
    ours.run(f"rds-check ping {ours.address_v6} {peer.address_v6}")
    for option, count in (("", 1), ("--v6", 2)):
        here, there = (
            sorted(
                host.guest.records(f"rds-check connections {option}"), key=lambda each: each["tos"]
            )
            for host in hosts
        )
        # rds_rdma also lists the connections of earlier tests.
        there = [each for each in there if each["dst_addr"] in {it["src_addr"] for it in here}]
        assert len(here) == count
        for record, theirs in zip(here, there, strict=True):
            for field in ("addr", "gid"):
                assert record[f"src_{field}"] == theirs[f"dst_{field}"] != "::"
                assert record[f"dst_{field}"] == theirs[f"src_{field}"]
            for field in ("tos", "max_send_wr", "max_recv_wr", "rdma_mr_max", "rdma_mr_size"):
                assert record[field] == theirs[field], field
            assert (record["sl"], record["max_send_sge"]) == (record["tos"], "1")
