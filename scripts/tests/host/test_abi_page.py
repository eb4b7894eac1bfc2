# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Documentation/abi.rst lists exactly the interfaces that the source defines."""

import re

import pytest
import yaml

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


def test_all_descriptions_of_the_netlink_family_agree():
    def numbered(names, first=1):
        return {name.replace("-", "_").upper(): at for at, name in enumerate(names, first)}

    def snake(name):
        return re.sub(r"(?<!^)(?=[A-Z])", "_", name).upper()

    spec = yaml.safe_load((CHECKOUT / "Documentation/rust_ib.yaml").read_text())
    states, features = (it["entries"] for it in spec["definitions"])
    lists = {"CMD": spec["operations"]["list"]}
    lists |= {f"A_{it['name'].upper()}": it["attributes"] for it in spec["attribute-sets"]}
    groups = {name: numbered(it["name"] for it in items) for name, items in lists.items()}

    page = (CHECKOUT / "Documentation/netlink.rst").read_text()
    assert re.findall(r"^``(\w+)``  ", page, re.MULTILINE) == [
        n for g in groups.values() for n in g
    ]

    groups["STATE"] = numbered(states, 0)
    groups["FEATURE"] = {name: 1 << bit for name, bit in numbered(features, 0).items()}
    header = (CHECKOUT / "include/uapi/rust_ib_netlink.h").read_text()
    assert {name: int(value) for name, value in re.findall(r"RUST_IB_(\w+) = (\d+)", header)} == {
        f"{group}_{name}": value for group, items in groups.items() for name, value in items.items()
    }
    rust = (CHECKOUT / "rust/proto/rds/netlink.rs").read_text()
    enums = [re.findall(r"(\w+) = (\d+),", it) for it in rust.split("pub enum")[1:]]
    assert [{snake(k): int(v) for k, v in it} for it in enums] == list(groups.values())
