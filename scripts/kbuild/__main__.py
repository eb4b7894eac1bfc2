# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Usage: kbuild KDIR [STORE MAKE [ARGUMENT...]]

With KDIR alone it only checks that the module can be built.
"""

import os
import sys
from pathlib import Path

from . import checks, source, supplement
from .kernel import Kernel, Obstacle


def main() -> None:
    folder, *build = sys.argv[1:]
    try:
        kernel = Kernel.at(Path(folder))
        checks.check_kernel(kernel)
        checks.check_rdma_stack(kernel)
        compilers = checks.compilers(kernel)
        if not build:
            if not kernel.is_complete:
                source.check_version(kernel, source.find(kernel))
            return
        store, make, *arguments = build
        variables = supplement.complete(kernel, compilers, Path(store))
    except Obstacle as obstacle:
        sys.exit(f"rust_ib cannot be built.\n  Cause: {obstacle.cause}\n  Cure:  {obstacle.cure}")
    os.execvp(make, [make, *variables, *arguments])


main()
