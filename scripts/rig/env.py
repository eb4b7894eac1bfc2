# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Run a command in the build environment, in the checkout."""

import argparse

from . import errors, sandbox


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/env", description=__doc__)
    parser.add_argument(
        "--share",
        metavar="DIR",
        action="append",
        default=[],
        help="a host folder, visible at the same path; may repeat",
    )
    parser.add_argument("command", metavar="CMD", nargs="*", help="the default is a shell")
    options = parser.parse_args()
    sandbox.enter(options.command or ["bash"], list(map(sandbox.shared_folder, options.share)))


if __name__ == "__main__":
    errors.exit_with(main)
