# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The functions, structures and macros of C files, as Universal Ctags finds them."""

import json
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.S)


def identifiers(text: str) -> set[str]:
    """Those of C or Rust code, outside its comments."""
    return set(re.findall(r"\w+", COMMENT.sub("", text)))


@dataclass(frozen=True)
class Definition:
    kind: str
    name: str
    file: str
    text: str

    @cached_property
    def uses(self) -> set[str]:
        return identifiers(self.text)


def find(root: Path, files: Sequence[str], kinds: str = "dfsu") -> list[Definition]:
    """`kinds` has Ctags' letters: d for macros, f functions, m members, s structs, u unions."""
    command = ["ctags", "--output-format=json", "--language-force=C", f"--kinds-C={kinds}"]
    command += ["--fields=+ne", "--sort=no", "-o", "-", *files]
    tags = map(json.loads, subprocess.check_output(command, cwd=root, text=True).splitlines())
    lines = {file: (root / file).read_text(errors="replace").split("\n") for file in files}
    return [
        Definition(
            tag["kind"],
            tag["name"],
            tag["path"],
            "\n".join(lines[tag["path"]][tag["line"] - 1 : tag.get("end", tag["line"])]) + "\n",
        )
        for tag in tags
        if tag["_type"] == "tag"
    ]
