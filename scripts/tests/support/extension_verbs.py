# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The extended attributes of the model's two adapters, and the manual's example."""

import functools
import re
import textwrap

from rig import build, paths

PAGE = paths.CHECKOUT / "Documentation/ofed-verbs.rst"
ALWAYS = 1 << 3 | 1 << 6 | 1 << 15
FULL = {
    "exp_comp_mask": ALWAYS | 1 << 1 | 1 << 2 | 1 << 8 | 1 << 19,
    "device_cap_flags2": 1 << 4,
    "inline_recv_sz": 512,
    "atomic_arg_sizes": 1 << 3,
    "max_fa_bit_boudary": 64,
    "log_max_atomic_inline_arg": 3,
    "max_device_ctx": 2048 - 130,
}
BASIC = dict.fromkeys(FULL, 0) | {
    "exp_comp_mask": ALWAYS,
    "inline_recv_sz": 256,
    "max_device_ctx": 256 - 130,
}


def expected(host):
    return BASIC if host.config.model.capabilities == "basic" else FULL


def numbers(text):
    return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", text)}


@functools.cache
def example():
    """Build the program at the end of the page."""
    program = paths.BUILD / "programs/ofed"
    source = program.with_suffix(".c")
    source.parent.mkdir(exist_ok=True)
    source.write_text(textwrap.dedent(PAGE.read_text().partition("The program is::")[2]))
    return build.compile_c(program, source, *build.library_flags("mlx4exp"))
