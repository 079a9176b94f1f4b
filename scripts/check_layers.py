#!/usr/bin/env python3
"""Checks that the modules of each crate keep to the layers in layers.toml.

It fails on a path that points to a higher layer, on a circle between files, on a top-level module that has no layer,
and on an inherent `impl` outside the file of its type. A file depends on the modules that it declares and on the files
that define what it names, through any number of re-exports. Code under `#[cfg(test)]` is left out.

The check reads syntax alone. It does not expand macros, and a method call on a value is not a dependency.
"""

from __future__ import annotations

import argparse
import re
import sys
import tomllib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

PARSER = Parser(Language(tree_sitter_rust.language()))
COMMENTS = {"line_comment", "block_comment"}
STRINGS = {"string_literal", "raw_string_literal"}
NAME = re.compile(r"\$crate|(r#)?[^\W\d]\w*")
# An attribute can name code in a string, as in `#[serde(with = "crate::codec")]`.
QUOTED_PATH = re.compile(r'"((?:crate|super|self)(?:::\w+)+)"')


@dataclass(frozen=True)
class Token:
    text: str
    line: int


@dataclass(frozen=True)
class RustPath:
    """A path as it is written, such as `super::log::Commit`."""

    segments: tuple[str, ...]
    line: int

    def __str__(self) -> str:
        return "::".join(self.segments)


@dataclass(eq=False)
class Module:
    """What one module declares and names. An inline module has the file of its parent."""

    name: str
    parent: Module | None
    file: Path
    # The line of `mod name` in the parent's file.
    declared_at: int = 0
    children: dict[str, Module] = field(default_factory=dict)
    definitions: set[str] = field(default_factory=set)
    # What `use` brings into scope, by the name that it has here.
    imports: dict[str, RustPath] = field(default_factory=dict)
    globs: list[RustPath] = field(default_factory=list)
    use_paths: list[RustPath] = field(default_factory=list)
    inline_paths: list[RustPath] = field(default_factory=list)
    inherent_impls: list[RustPath] = field(default_factory=list)

    def root(self) -> Module:
        return self.parent.root() if self.parent else self

    def layer(self) -> str | None:
        """The name of the top-level module that holds this one. The crate's root has none."""
        if self.parent is None:
            return None
        return self.parent.layer() or self.name

    def folder(self) -> Path:
        """The folder that holds the files of this module's children."""
        return self.parent.folder() / self.name if self.parent else self.file.parent

    def walk(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.walk()


@dataclass(frozen=True)
class Target:
    """What a path names: a module itself, or an item that the module defines."""

    module: Module
    is_module: bool


@dataclass(frozen=True)
class Dependency:
    source: Module
    target: Module
    line: int
    written: str


@dataclass(frozen=True, order=True)
class Problem:
    file: Path
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


class UnreadableError(Exception):
    """A file is missing or does not parse, so nothing can be said about its crate."""


# Reading files into modules


def text_of(node: Node) -> str:
    return (node.text or b"").decode()


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def parse(file: Path) -> Node:
    node = root = PARSER.parse(file.read_bytes()).root_node
    if not root.has_error:
        return root
    while broken := [child for child in node.children if child.has_error]:
        node = broken[0]
    raise UnreadableError(Problem(file, line_of(node), "this does not parse as Rust"))


def children_outside_tests(node: Node) -> Iterator[Node]:
    """The children of a node, without comments and without what `cfg(test)` marks."""
    is_test = False
    for child in node.children:
        if child.type in COMMENTS:
            continue
        if child.type == "inner_attribute_item" and text_of(child) == "#![cfg(test)]":
            return
        if child.type == "attribute_item" and text_of(child) == "#[cfg(test)]":
            is_test = True
        elif not is_test:
            yield child
        elif child.type != "attribute_item":
            is_test = False


def read_module(module: Module, body: Node) -> Module:
    for item in children_outside_tests(body):
        if name := item.child_by_field_name("name"):
            module.definitions.add(text_of(name))
    read_paths(module, deque(read_tokens(module, body)))
    return module


def read_child(parent: Module, declaration: Node, name: str) -> Module:
    line = line_of(declaration)
    if body := declaration.child_by_field_name("body"):
        return read_module(Module(name, parent, parent.file, line), body)
    stem = name.removeprefix("r#")
    for file in (parent.folder() / f"{stem}.rs", parent.folder() / stem / "mod.rs"):
        if file.is_file():
            return read_module(Module(name, parent, file, line), parse(file))
    raise UnreadableError(Problem(parent.file, line, f"module {name} has no file"))


def read_tokens(module: Module, node: Node) -> Iterator[Token]:
    """Yields the module's own tokens, and notes the child modules and the inherent impls that it passes.

    Paths are read from tokens because the inside of a macro call has no syntax tree.
    """
    if node.type == "visibility_modifier":
        return
    if node.type == "mod_item" and (name := node.child_by_field_name("name")):
        module.children[text_of(name)] = read_child(module, node, text_of(name))
        return
    if node.type == "impl_item" and not node.child_by_field_name("trait"):
        module.inherent_impls.append(implemented_type(node))
    if node.type == "attribute_item":
        for quoted in QUOTED_PATH.findall(text_of(node)):
            module.inline_paths.append(RustPath(tuple(quoted.split("::")), line_of(node)))
    if node.child_count == 0 or node.type in STRINGS:
        yield Token(text_of(node), line_of(node))
        return
    for child in children_outside_tests(node):
        yield from read_tokens(module, child)


def implemented_type(impl: Node) -> RustPath:
    """The `a::T` of `impl a::T<X>` or of `impl dyn a::T`."""
    node = impl
    while inner := node.child_by_field_name("type") or node.child_by_field_name("trait"):
        node = inner
    return RustPath(tuple(text_of(node).split("::")), line_of(impl))


def take(tokens: deque[Token], text: str) -> bool:
    """Removes the next token if it is `text`, and says whether it was."""
    if not tokens or tokens[0].text != text:
        return False
    tokens.popleft()
    return True


def take_segments(tokens: deque[Token]) -> tuple[str, ...]:
    """Removes the names of `a::b::c`, with any `::` after the last one."""
    segments = []
    while tokens and NAME.fullmatch(tokens[0].text):
        segments.append(tokens.popleft().text.removeprefix("$"))
        if not take(tokens, "::"):
            break
    return tuple(segments)


def read_paths(module: Module, tokens: deque[Token]) -> None:
    while tokens:
        line = tokens[0].line
        if take(tokens, "use"):
            read_use_tree(module, tokens, prefix=())
            continue
        segments = take_segments(tokens)
        if not segments:
            tokens.popleft()
        elif len(segments) > 1:
            module.inline_paths.append(RustPath(segments, line))


def read_use_tree(module: Module, tokens: deque[Token], prefix: tuple[str, ...]) -> None:
    """Reads what follows `use`, such as `a::{self, b as c, d::*}`."""
    if not tokens:
        return
    line = tokens[0].line
    segments = prefix + take_segments(tokens)
    if take(tokens, "{"):
        read_use_tree(module, tokens, segments)
        while take(tokens, ",") and tokens[0].text != "}":
            read_use_tree(module, tokens, segments)
        take(tokens, "}")
        return
    if segments == prefix and tokens[0].text != "*":
        return
    if len(segments) > 1 and segments[-1] == "self":
        segments = segments[:-1]
    path = RustPath(segments, line)
    module.use_paths.append(path)
    if take(tokens, "*"):
        module.globs.append(path)
    elif take(tokens, "as"):
        module.imports.setdefault(tokens.popleft().text, path)
    else:
        module.imports.setdefault(segments[-1], path)


# Resolving paths

# The names whose look-up is under way. `use log::log` and globs can lead back to them.
Pending = frozenset[tuple[Module, str]]


def resolve(module: Module, segments: tuple[str, ...], pending: Pending = frozenset()) -> Target | None:
    """What a path that is written in `module` names, or None if that is outside the crate."""
    target = look_up(module, segments[0], pending) if segments else None
    for name in segments[1:]:
        if target is None or not target.is_module:
            break
        owner = target.module
        target = look_up(owner, name, pending)
        if target is None and name not in owner.imports:
            # The name is nowhere in the syntax, so one of the owner's macro calls defines it.
            return Target(owner, is_module=False)
    return target


def look_up(module: Module, name: str, pending: Pending) -> Target | None:
    if name == "crate":
        return Target(module.root(), is_module=True)
    if name == "self":
        return Target(module, is_module=True)
    if name == "super" and module.parent:
        return Target(module.parent, is_module=True)
    if name in module.children:
        return Target(module.children[name], is_module=True)
    if name in module.definitions:
        return Target(module, is_module=False)
    if (module, name) in pending:
        return None
    pending |= {(module, name)}
    if name in module.imports:
        return resolve(module, module.imports[name].segments, pending)
    for glob in module.globs:
        source = resolve(module, glob.segments, pending)
        if source and source.is_module and (target := look_up(source.module, name, pending)):
            return target
    return None


def starts_at_a_module(module: Module, path: RustPath) -> bool:
    """Whether an inline path can reach further than the `use` of its first name does."""
    first = resolve(module, path.segments[:1])
    return first is not None and first.is_module


def dependencies_of(module: Module) -> Iterator[Dependency]:
    for child in module.children.values():
        yield Dependency(module, child, child.declared_at, f"mod {child.name}")
    inline_paths = [path for path in module.inline_paths if starts_at_a_module(module, path)]
    for path in module.use_paths + inline_paths:
        if target := resolve(module, path.segments):
            yield Dependency(module, target.module, path.line, str(path))


# The rules


def unlisted_modules(root: Module, layers: list[str]) -> Iterator[Problem]:
    for name, module in root.children.items():
        if name not in layers:
            yield Problem(root.file, module.declared_at, f"module {name} is not in layers.toml")
    for name in layers:
        if name not in root.children:
            yield Problem(root.file, 1, f"layers.toml lists {name}, which is not a module of this crate")


def upward_paths(dependencies: list[Dependency], layers: list[str]) -> Iterator[Problem]:
    for dependency in dependencies:
        source = dependency.source.layer()
        target = dependency.target.layer()
        if source in layers and target in layers and layers.index(target) > layers.index(source):
            message = f"{dependency.written} points up, from {source} to {target}"
            yield Problem(dependency.source.file, dependency.line, message)


def shortest_circle(start: Path, outgoing: dict[Path, list[Dependency]]) -> list[Dependency]:
    """The fewest dependencies that lead from a file back to it. The list is empty if none do."""
    routes = deque([dependency] for dependency in outgoing[start])
    reached = set()
    while routes:
        route = routes.popleft()
        end = route[-1].target.file
        if end == start:
            return route
        if end not in reached:
            reached.add(end)
            routes.extend([*route, dependency] for dependency in outgoing.get(end, []))
    return []


def circles(dependencies: list[Dependency]) -> Iterator[Problem]:
    """Reports the shortest circle through each file. Mending those can uncover longer ones."""
    outgoing: dict[Path, list[Dependency]] = {}
    for dependency in dependencies:
        if dependency.source.file != dependency.target.file:
            outgoing.setdefault(dependency.source.file, []).append(dependency)
    reported = set()
    for file in sorted(outgoing):
        circle = shortest_circle(file, outgoing)
        files = frozenset(step.source.file for step in circle)
        if circle and files not in reported:
            reported.add(files)
            steps = "".join(f"\n    {step.source.file}:{step.line}: {step.written}" for step in circle)
            yield Problem(file, circle[0].line, f"{len(circle)} files import each other in a circle{steps}")


def stray_impls(module: Module) -> Iterator[Problem]:
    for path in module.inherent_impls:
        target = resolve(module, path.segments)
        if target and target.module.file != module.file:
            yield Problem(module.file, path.line, f"impl {path} belongs with its type, in {target.module.file}")


def check_crate(folder: Path, layers: list[str]) -> list[Problem]:
    file = folder / "src/lib.rs"
    root = read_module(Module("crate", None, file), parse(file))
    dependencies = [dependency for module in root.walk() for dependency in dependencies_of(module)]
    problems = {*unlisted_modules(root, layers), *upward_paths(dependencies, layers), *circles(dependencies)}
    for module in root.walk():
        problems.update(stray_impls(module))
    return sorted(problems)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("crates", nargs="*", metavar="CRATE", help="a crate of layers.toml (default: all of them)")
    parser.add_argument("--layers", type=Path, default=Path("layers.toml"), help="default: ./layers.toml")
    arguments = parser.parse_args()
    if not arguments.layers.is_file():
        parser.error(f"there is no {arguments.layers}: run this from the project's root, or give --layers")
    crates = tomllib.loads(arguments.layers.read_text())
    for name in arguments.crates:
        if name not in crates:
            parser.error(f"there is no crate {name}; the crates are {', '.join(crates)}")

    reports: list[Problem | UnreadableError] = []
    for name in arguments.crates or crates:
        try:
            reports += check_crate(arguments.layers.parent / crates[name]["path"], list(crates[name]["layers"]))
        except UnreadableError as error:
            reports.append(error)
    for report in reports:
        print(report)
    return 1 if reports else 0


if __name__ == "__main__":
    sys.exit(main())
