# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Documentation/abi.rst lists exactly the interfaces that the source defines."""

import re

import pytest

from rig.paths import CHECKOUT

PAGE = CHECKOUT / "Documentation/abi.rst"
# These folders of rust/ hold programs, which use the ABI and do not define it.
NOT_THE_MODULE = {"tools", "rig", "fuzz", "tests", "target"}
COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)


def source(folder, *suffixes):
    """The text of the module's files under `folder`, without the examples in their comments."""
    return "\n".join(
        COMMENT.sub("", file.read_text())
        for file in sorted((CHECKOUT / folder).rglob("*"))
        if file.suffix in suffixes and NOT_THE_MODULE.isdisjoint(file.relative_to(CHECKOUT).parts)
    )


def rows(title):
    """The words of each table row that starts with a literal, in the section with this title."""
    sections = re.split(r"^(.+)\n=+$", PAGE.read_text(), flags=re.MULTILINE)
    section = sections[sections.index(title) + 1]
    lines = re.findall(r"^``\S+``  .*", section, re.MULTILINE)
    return [line.replace("``", "").split() for line in lines]


def parameters():
    return re.findall(r'\bparameter!\s*\(\s*\w+,\s*c?"(\w+)"', source("rust", ".rs"))


def sysctls():
    text = source("rust", ".rs")
    (folder,) = set(re.findall(r'c"(net/[\w/]+)"', text))
    names = re.findall(r'\b(?:Setting|Sysctl)::new\(\s*c"(\w+)"', text)
    return [f"{folder.replace('/', '.')}.{name}" for name in names]


def symbols():
    return re.findall(r"\bEXPORT_SYMBOL\w*\(\s*(\w+)", source("rust", ".c"))


def ioctls(text):
    """The number in each use of `_IO` or its relatives, or of their stand-ins in rust/proto."""
    macro = r"_IO[WR]*(?:::<[^(]+>)?\(\s*[\w:]+,"
    stand_in = r"(?:read_write::<\w+>\(|encode::<[\w()]+>\(\w+,)"
    found = re.findall(rf"\b(?:{macro}|{stand_in})\s*(0x[0-9a-f]+|\d+)", text)
    return {int(number, 0) for number in found}


@pytest.mark.parametrize(
    ("title", "find"),
    [("Module parameters", parameters), ("Sysctls", sysctls), ("Exported symbols", symbols)],
)
def test_the_page_and_the_source_have_the_same_names(title, find):
    defined = set(find())
    assert defined, "the search no longer matches the way in which the source declares them"
    assert {row[0] for row in rows(title)} == defined


def test_the_page_and_the_source_have_the_same_ioctl_numbers():
    defined = ioctls(source("rust", ".rs")) | ioctls(source("include", ".h"))
    assert sorted(int(row[1], 0) for row in rows("Ioctls")) == sorted(defined)


def test_the_page_and_the_headers_give_each_ioctl_the_same_name():
    macros = re.findall(r"^#define\s+(\w+)\s+(_IO[WR]*\(.*)", source("include", ".h"), re.MULTILINE)
    declared = {name: ioctls(definition) for name, definition in macros}
    # The kernel's own header declares those of ib_umad.
    ours = [row for row in rows("Ioctls") if not row[0].startswith("IB_USER_MAD_")]
    assert {row[0]: {int(row[1], 0)} for row in ours} == declared
