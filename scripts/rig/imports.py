# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Finding import cycles among the files of a Rust crate: `python3 imports.py CRATE_ROOT_FILE...`.

A file imports another if it has a private `use`, or a path in its code, that leads to something
which the other defines. `mod` and `pub use` lines import nothing, but a path is followed through
them. Method calls and the expansions of macros are not seen.
"""

import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

RustPath = tuple[str, ...]
# For each file, the files that it imports, each with one path that shows it.
Graph = dict[Path, dict[Path, str]]

_TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/
    | [bc]?r(\#*)".*?"\1 | [bc]?"(?:\\.|[^"\\])*" | b?'(?:\\.[^']*|[^'\\])'
    | :: | '?\w+ | \S""",
    re.DOTALL | re.VERBOSE,
)
_DEFINERS = {"struct", "enum", "union", "trait", "type", "fn", "const", "static"}


@dataclass(eq=False)
class _Module:
    file: Path
    # Where the files of its children are.
    folder: Path
    parent: "_Module | None"
    children: dict[str, "_Module"] = field(default_factory=dict)
    items: set[str] = field(default_factory=set)
    aliases: dict[str, RustPath] = field(default_factory=dict)
    globs: list[RustPath] = field(default_factory=list)
    references: set[RustPath] = field(default_factory=set)

    def walk(self) -> Iterator["_Module"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


def _tokens(file: Path) -> deque[str]:
    found = (match[0] for match in _TOKEN.finditer(file.read_text()))
    return deque(token for token in found if not token.startswith(("//", "/*")))


def _use_tree(tokens: deque[str], prefix: RustPath) -> Iterator[tuple[str, RustPath]]:
    """Take one tree, and yield each name that it binds with its path. A glob's name is `*`."""
    path = prefix
    while tokens[0] not in {",", "}", ";", "as"}:
        token = tokens.popleft()
        if token == "*":
            yield token, path
            return
        if token == "{":
            while tokens[0] != "}":
                yield from _use_tree(tokens, path)
                if tokens[0] == ",":
                    tokens.popleft()
            tokens.popleft()
            return
        if token != "::" and not (token == "self" and path):
            path += (token,)
    if tokens[0] == "as":
        tokens.popleft()
        yield tokens.popleft(), path
    else:
        yield path[-1], path


def _read_use(module: _Module, tokens: deque[str], is_public: bool) -> None:
    for name, path in _use_tree(tokens, ()):
        if name == "*":
            module.globs.append(path)
        else:
            module.aliases[name] = path
        if not is_public:
            module.references.add(path)


def _read_mod(module: _Module, tokens: deque[str], path_attribute: str | None) -> None:
    name = tokens.popleft()
    child = _Module(module.file, module.folder / name, module)
    if tokens.popleft() == ";":
        child.file = module.folder / f"{name}.rs"
        if path_attribute:
            child.file = Path(os.path.normpath(module.file.parent / path_attribute))
            child.folder = child.file.parent
        elif not child.file.exists():
            child.file = child.folder / "mod.rs"
        tokens = _tokens(child.file)
    module.children[name] = child
    _read(child, tokens)


def _read(module: _Module, tokens: deque[str]) -> None:
    """Take tokens up to the end of the module."""
    depth, is_public, path_attribute, last = 0, False, None, ""
    while tokens and depth >= 0:
        token = tokens.popleft()
        following = tokens[0] if tokens else ""
        if token == "use" and following != "<":
            _read_use(module, tokens, is_public)
        elif token == "mod" and following.isidentifier():
            _read_mod(module, tokens, path_attribute)
            token = ";"
        elif (last, token, following) == ("[", "path", "="):
            path_attribute = tokens[1].strip('"')
        elif token in _DEFINERS and depth == 0:
            module.items.add(following)
        elif token.isidentifier() and last not in {"::", "."}:
            path = [token]
            while len(tokens) > 1 and tokens[0] == "::" and tokens[1].isidentifier():
                tokens.popleft()
                path.append(tokens.popleft())
            # Only the name of a type or a constant is surely not a local variable's.
            if len(path) > 1 or token[0].isupper():
                module.references.add(tuple(path))
        depth += (token == "{") - (token == "}")
        is_public = token == "pub" or (is_public and token not in {";", "{", "}", ","})
        if token in {";", "{"}:
            path_attribute = None
        last = token


_Visited = frozenset[tuple[_Module, str]]


def _look_up(module: _Module, name: str, visited: _Visited) -> tuple[_Module, bool] | None:
    """Return the module that `name` is and True, or the one that defines it and False."""
    if name in module.children:
        return module.children[name], True
    if name in module.items:
        return module, False
    if (module, name) in visited:
        return None
    visited |= {(module, name)}
    if name in module.aliases:
        return _resolve(module, module.aliases[name], visited)
    found = (_resolve(module, (*glob, name), visited, may_guess=False) for glob in module.globs)
    return next(filter(None, found), None)


def _resolve(
    module: _Module, path: RustPath, visited: _Visited = frozenset(), may_guess: bool = True
) -> tuple[_Module, bool] | None:
    """Like `_look_up`, for a path. It is None for something of another crate's."""
    for position, name in enumerate(path):
        if name == "crate":
            while module.parent:
                module = module.parent
        elif name == "super" and module.parent:
            module = module.parent
        elif name != "self":
            found = _look_up(module, name, visited)
            if not found:
                # What the module neither shows nor imports, a macro in it has defined.
                is_here = may_guess and position > 0 and name not in module.aliases
                return (module, False) if is_here else None
            module, is_module = found
            if not is_module:
                return found
    return module, True


def _crate(root: Path) -> _Module:
    crate = _Module(root, root.parent, None)
    _read(crate, _tokens(root))
    return crate


def graph(root: Path) -> Graph:
    """The imports among the files of the crate that starts at `root`."""
    imports: Graph = {}
    for module in _crate(root).walk():
        targets = imports.setdefault(module.file, {})
        for path in sorted(module.references):
            found = _resolve(module, path)
            # Naming a module imports nothing until something in it is named.
            if found and not found[1] and found[0].file != module.file:
                targets.setdefault(found[0].file, "::".join(path))
    return imports


def roots(folder: Path) -> list[Path]:
    """The files below `folder` that no other declares as a module."""
    files = set(folder.rglob("*.rs"))
    likely_first = sorted(files, key=lambda it: (it.stem not in {"lib", "main"}, len(it.parts), it))
    for file in likely_first:
        if file in files:
            files -= {module.file for module in _crate(file).walk()} - {file}
    return sorted(files)


def _shortest_cycle(imports: Graph, start: Path) -> list[Path]:
    ways, seen = deque([[start]]), set()
    while ways:
        way = ways.popleft()
        for target in imports[way[-1]]:
            if target == start:
                return way
            if target not in seen:
                seen.add(target)
                ways.append([*way, target])
    return []


def cycles(root: Path) -> list[str]:
    """Describe the shortest cycle through each file that is in one."""
    imports = graph(root)
    found = {frozenset(way): way for file in imports if (way := _shortest_cycle(imports, file))}
    return [
        ", ".join(
            f"{os.path.relpath(file, root.parent)} uses {imports[file][target]}"
            for file, target in zip(way, [*way[1:], way[0]], strict=True)
        )
        for way in found.values()
    ]


if __name__ == "__main__":
    report = [f"{root}: {cycle}" for root in sys.argv[1:] for cycle in cycles(Path(root))]
    print(*report or ["no cycles"], sep="\n")
    sys.exit(bool(report))
