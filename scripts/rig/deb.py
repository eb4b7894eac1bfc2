# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""`make deb`: the DKMS package and the tools package."""

import os
import shutil
import subprocess
import sys
import tempfile
from email.utils import formatdate
from pathlib import Path

from kbuild.series import SERIES

from . import build, paths
from .errors import RigError

OUTPUT = paths.BUILD / "deb"
PACKED = ("Kbuild", "Makefile", "README.md", "COPYING", "Documentation", "include", "rust")
PACKED_SCRIPTS = ("debian", "install", "kbuild", "system", "uninstall")
MAINTAINER_VARIABLE = "RUST_IB_MAINTAINER"


def _stage(folder: Path) -> None:
    """Lay out a source package, whose debian/ the checkout keeps below scripts/."""
    folder.mkdir()
    files = [*PACKED, *(f"scripts/{name}" for name in PACKED_SCRIPTS)]
    subprocess.run(["cp", "-r", "--parents", *files, folder], cwd=paths.CHECKOUT, check=True)
    (folder / "build").symlink_to(paths.BUILD)
    debian = (folder / "scripts/debian").rename(folder / "debian")
    shutil.copy(folder / "COPYING", debian / "copyright")
    maintainer = os.environ.get(MAINTAINER_VARIABLE, "rust_ib <root@localhost>")
    control = debian / "control"
    # apt takes the first, if none is installed.
    sources = [f"linux-source-{series}" for series in reversed(SERIES)]
    text = control.read_text().replace("@MAINTAINER@", maintainer)
    control.write_text(text.replace("@SOURCES@", " | ".join(sources)))
    triggers = [f"interest-noawait /usr/src/{source}.tar.xz\n" for source in sources]
    (debian / "rust-ib-dkms.triggers").write_text("".join(triggers))
    version = build.version()
    (debian / "changelog").write_text(
        f"rust-ib ({version}) trixie; urgency=medium\n\n  * Release {version}.\n\n"
        f" -- {maintainer}  {formatdate()}\n"
    )


def make() -> list[Path]:
    build.tools()
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        _stage(Path(scratch, "source"))
        done = subprocess.run(
            [
                "dpkg-buildpackage",
                "--build=binary",
                "--no-sign",
                "--no-pre-clean",
                "--ignore-builtin-builddeps",
            ],
            cwd=Path(scratch, "source"),
            env=os.environ | {"DEB_BUILD_OPTIONS": "noautodbgsym"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        if done.returncode:
            sys.stderr.write(done.stdout)
            raise RigError("building the packages failed")
        return [Path(shutil.copy(file, OUTPUT)) for file in sorted(Path(scratch).glob("*.deb"))]


def run() -> int:
    print(*(package.relative_to(paths.CHECKOUT) for package in make()), sep="\n")
    return 0
