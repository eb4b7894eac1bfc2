# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The Makefile's targets that need the environment."""

import subprocess
import sys

from . import bench, build, deb, demo, errors, lint, sandbox, suite


def _tools() -> int:
    build.tools()
    return 0


def _format() -> int:
    return max(subprocess.run(command, check=False).returncode for command in lint.formatters())


TASKS = {
    "deb": deb.run,
    "demo": demo.run,
    "test": suite.test,
    "test-slow": suite.test_slow,
    "check": suite.check,
    "bench": bench.run,
    "tools": _tools,
    "format": _format,
}


def main() -> int:
    sandbox.ensure_inside()
    return TASKS[sys.argv[1]]()


if __name__ == "__main__":
    errors.exit_with(main)
