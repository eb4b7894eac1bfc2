# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Which of the kernel's reports fail a test."""

import pytest

from rig import reports

RECEIVING = ["rxe_resp_queue_pkt", "rxe_rcv", "rxe_udp_encap_recv"]


def warning(function, callers, module="rdma_rxe"):
    """In the kernel's layout. A caller without an offset is in `module`."""
    place = f"{function}+0x6b/0x70 [{module}]"
    lines = [
        f"WARNING: some/file.c:249 at {place}, CPU#1: ksoftirqd/1/23",
        "Modules linked in: rust_ib(OE) rds rdma_rxe",
        f"RIP: 0010:{place}",
        "Call Trace:",
        " <IRQ>",
        *(f" {it}" if "+" in it else f" {it}+0x1f/0x90 [{module}]" for it in callers),
        " </IRQ>",
        "---[ end trace 0000000000000000 ]---",
    ]
    return "".join(f"[   12.345678] {line}\n" for line in lines)


def verdicts(log):
    return [bool(report.known) for report in reports.find(log)]


@pytest.mark.parametrize("known", reports.KNOWN)
def test_each_listed_stack_is_known(known):
    (report,) = reports.find(warning(known.stack[0], ["between", *known.stack[1:], "outside"]))
    assert report.known == known


@pytest.mark.parametrize(
    "log",
    [
        warning("rxe_sched_task", ["rxe_post_send"]),
        warning("rxe_sched_task", ["? rxe_udp_encap_recv+0x1/0x2 [rdma_rxe]"]),
        warning("refcount_warn_saturate", ["rxe_sched_task", *RECEIVING]),
        warning("rxe_sched_task", [*RECEIVING, "_RNvCs1_7rust_ib4poll+0x1/0x2 [rust_ib]"]),
        warning("rxe_sched_task", [*RECEIVING, "? _RNvCs1_7rust_ib4poll+0x1/0x2 [rust_ib 12ab]"]),
        warning("rxe_sched_task", RECEIVING).replace("WARNING:", "BUG: KASAN:"),
    ],
)
def test_another_stack_or_one_with_a_frame_of_ours_is_not(log):
    assert verdicts(log) == [False]


def test_a_known_report_hides_no_other():
    known = warning("rxe_sched_task", RECEIVING)
    other = "[   13.000000] BUG: sleeping function called from invalid context\n"
    assert verdicts(f"{known}{other}{known}") == [True, False, True]
    assert verdicts(known.replace("[   12.345678]  </IRQ>\n", other)) == [False, False]


def test_half_of_a_known_report_is_waited_for():
    (report,) = reports.find(warning("rxe_sched_task", RECEIVING).partition("</IRQ>")[0])
    assert report.is_unfinished and not report.known
