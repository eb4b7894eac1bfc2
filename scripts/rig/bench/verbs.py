# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Guest instructions of posting and polling through libmlx4exp, beside plain libibverbs."""

from .. import build, cluster
from .common import boot, print_table

# The arguments of exp_bench. The peer is the same work with "plain" as the first.
WORKS = {
    "OFED's verbs": "ofed",
    "OFED's, inline": "ofed inline",
    "OFED's, inline, 256 B": "ofed inline long",
    "OFED's, inline, 512 B": "ofed inline longest",
    "OFED's, inline, 64 MRs": "ofed inline own-mrs",
    "OFED's, inline, 16 a poll": "ofed inline batch",
    "OFED's, inline, time stamps": "ofed inline stamps",
    "OFED's, SRQ": "ofed srq",
    "OFED's, masked atomic": "ofed atomic",
    "Ordinary, inline": "library inline",
    "Extended, inline, time stamps": "library inline stamps",
}
STEPS = ("post_recv", "post_send", "poll send", "poll recv")


def run() -> None:
    build.tools()
    program = build.c_program("exp_bench", "mlx4exp", "mlx4")
    rows = [["Work", *STEPS, "all four", "ratio", "empty poll"]]
    with boot("verbs", cluster.Config(fabric="cx3", icount=True)) as (guest,):

        def count(*words: str) -> list[int]:
            *steps, empty = map(int, guest.run(f"{program} {' '.join(words)}").split())
            return [*steps, sum(steps), empty]

        for name, arguments in WORKS.items():
            calls, *words = arguments.split()
            ours, plain = count(calls, *words), count("plain", *words)
            *cells, empty = (f"{a}, {b}" if b else "-" for a, b in zip(ours, plain, strict=True))
            rows.append([name, *cells, f"{ours[-2] / plain[-2]:.2f}", empty])
        guest.check_kernel()
    print_table(
        "Guest instructions per message in each verb, on the adapter model: first through\n"
        "libmlx4exp, and then with plain libibverbs, which has no inline receive and no masks.",
        rows,
    )
