# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The released version, from the repository's history."""

import subprocess

from rig import paths

RELEASE = "23ede34"


def released_source():
    source = paths.BUILD / f"release-{RELEASE}"
    if not source.exists():
        partial = source.with_suffix(".partial")
        partial.mkdir(exist_ok=True)
        archive = subprocess.check_output(["git", "-C", paths.CHECKOUT, "archive", RELEASE])
        subprocess.run(["tar", "-xC", partial], input=archive, check=True)
        partial.rename(source)
    return source
