# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Usage: kbuild KDIR STORE MAKE [ARGUMENT...]"""

import os
import sys
from pathlib import Path

from . import checks, supplement
from .kernel import Kernel, Obstacle


def main() -> None:
    folder, store, make, *arguments = sys.argv[1:]
    try:
        kernel = Kernel.at(Path(folder))
        checks.check_kernel(kernel)
        checks.check_rdma_stack(kernel)
        variables = supplement.complete(kernel, checks.compilers(kernel), Path(store))
    except Obstacle as obstacle:
        sys.exit(f"rust_ib cannot be built.\n  Cause: {obstacle.cause}\n  Cure:  {obstacle.cure}")
    os.execvp(make, [make, *variables, *arguments])


main()
