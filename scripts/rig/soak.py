# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""`make soak`: starts the fault campaign, which lives with the tests."""

import sys

from . import errors, sandbox


def main() -> int:
    sandbox.enter(["python3", "scripts/tests/soak.py", *sys.argv[1:]])


if __name__ == "__main__":
    errors.exit_with(main)
