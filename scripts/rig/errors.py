# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Failures that the user can act on, shown without a traceback."""

import sys
from collections.abc import Callable
from typing import NoReturn

# What env(1) and timeout(1) return for a failure of their own, as opposed to the command's.
OWN_FAILURE = 125
INTERRUPTED = 130


class RigError(Exception):
    """A step failed. The message says which, and where to look."""


def exit_with(main: Callable[[], int]) -> NoReturn:
    """Run a program's main function and exit with its status."""
    try:
        sys.exit(main())
    except RigError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(OWN_FAILURE)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
