# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The layers of the Rust code: no import cycles, and nothing shipped that needs the rig."""

import tomllib

import pytest

from rig import imports, paths

RUST = paths.CHECKOUT / "rust"


@pytest.mark.parametrize("root", imports.roots(RUST), ids=lambda it: str(it.relative_to(RUST)))
def test_no_crate_has_an_import_cycle(root):
    assert imports.cycles(root) == []


def test_what_ships_needs_the_rig_only_for_its_tests():
    workspace = tomllib.loads((RUST / "tools/Cargo.toml").read_text())["workspace"]
    tables = [(RUST / "tools", workspace["dependencies"])]
    for file in [RUST / "proto/Cargo.toml", *RUST.glob("tools/*/Cargo.toml")]:
        manifest = tomllib.loads(file.read_text())
        tables += [(file.parent, manifest.get(f"{it}dependencies", {})) for it in ("", "build-")]
    used = {
        (folder / entry["path"]).resolve()
        for folder, table in tables
        for entry in table.values()
        if isinstance(entry, dict) and "path" in entry
    }
    assert RUST / "proto" in used
    assert [it for it in used if it.is_relative_to(RUST / "rig")] == []


def crate(folder, second):
    """One whose a.rs imports b/mod.rs."""
    files = {
        "lib.rs": "mod a; mod b; pub use a::{A, make}; pub use b::B;",
        "a.rs": "use crate::b::B; pub struct A(B); pub fn make() {}",
        "b/mod.rs": f"pub struct B; {second}",
        "b/c.rs": "use crate::A; pub struct C(A);",
    }
    (folder / "b").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder / "lib.rs"


@pytest.mark.parametrize(
    "second",
    [
        "use crate::a::A;",
        "use crate::{B as Own, A as Other};",
        "use super::*; struct D(A);",
        "use crate::a::{self}; fn f() { a::make() }",
        "fn f<'a>(_: &'a str) -> char { crate::make(); '\"' }",
        "mod inner { use super::super::a::A; }",
        "mod c; struct D(c::C);",
        "mod c; pub use c::C; struct D(C);",
        '#[path = "c.rs"] mod other; use other::C;',
    ],
)
def test_a_cycle_is_caught(tmp_path, second):
    (cycle,) = imports.cycles(crate(tmp_path, second))
    assert "a.rs uses " in cycle
    assert "b/mod.rs uses " in cycle


@pytest.mark.parametrize(
    "second",
    [
        "mod c; pub(crate) use c::C;",
        '/// See [`crate::A`].\nconst TEXT: &str = "use crate::A;";',
        "use std::fmt::Write as A; fn f(_: impl A) {}",
    ],
)
def test_what_is_no_import_makes_no_cycle(tmp_path, second):
    assert imports.cycles(crate(tmp_path, second)) == []


def test_a_file_that_no_crate_declares_is_a_root(tmp_path):
    assert imports.roots(crate(tmp_path, "").parent) == [tmp_path / "b/c.rs", tmp_path / "lib.rs"]
