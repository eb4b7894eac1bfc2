# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""One C program, built against Debian's libibsysapi and run on that or on ours."""

import functools
import os
import subprocess
from pathlib import Path

from . import build, paths


@functools.cache
def program() -> Path:
    source = build.PROGRAMS / "sysapi_user.c"
    return build.compile_c(paths.BUILD / "programs" / source.stem, source, "-libsysapi")


def run(*arguments: str, ours: bool) -> subprocess.CompletedProcess[str]:
    variables = os.environ | ({"LD_LIBRARY_PATH": str(build.LIBRARIES)} if ours else {})
    command = [str(program()), *arguments]
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
