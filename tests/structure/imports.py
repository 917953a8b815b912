"""Finds which source files of a Rust crate import from which, and the cycles among them.

A file imports from another if a `use` or a path in its code leads to an item that the other defines.
Re-exports are followed to the definition, so a `mod.rs` that only declares and re-exports its
children takes no part in a cycle. Tests do not count, since they may use anything. Method calls do
not count either: only the compiler knows which `impl` block they reach.
"""

import re
from collections.abc import Iterator
from pathlib import Path

# The path of a module within its crate. The crate's root is the empty tuple.
Module = tuple[str, ...]
Graph = dict[Module, set[Module]]

COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|\bb?r(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'""", re.DOTALL
)
TEST_MODULE = re.compile(r"#\[cfg\(test\)\]\s*(pub\S* )?mod \w+ \{.*", re.DOTALL)
USE = re.compile(r"^ *(pub\S* )?use ([^;]*);", re.MULTILINE)
PATH = re.compile(r"(?<![\w:])(?<!\(in )[a-z_][a-z0-9_]*(?:::\w+)+")


def flatten(tree: str) -> Iterator[str]:
    """Turns `a::{self, b::{c, d as e}}` into `a`, `a::b::c` and `a::b::d as e`."""
    prefix, brace, rest = " ".join(tree.split()).partition("{")
    if not brace:
        yield prefix
        return
    depth, branch = 0, ""
    for character in rest.removesuffix("}") + ",":
        if character == "," and depth == 0:
            leaves = flatten(branch) if branch.strip() else ()
            yield from ((prefix + leaf).replace("::self", "") for leaf in leaves)
            branch = ""
        else:
            depth += {"{": 1, "}": -1}.get(character, 0)
            branch += character


class Crate:
    def __init__(self, sources: dict[Module, str]) -> None:
        self.code = {
            module: TEST_MODULE.sub("", COMMENT_OR_LITERAL.sub("", text))
            for module, text in sources.items()
            if "tests" not in module
        }

    @classmethod
    def read(cls, folder: Path) -> "Crate":
        def module(file: Path) -> Module:
            parts = file.relative_to(folder).with_suffix("").parts
            is_root = parts in [("lib",), ("main",)]
            return parts[:-1] if is_root or parts[-1] == "mod" else parts

        return cls({module(file): file.read_text() for file in folder.rglob("*.rs")})

    def uses(self, module: Module, with_reexports: bool) -> Iterator[str]:
        for visibility, tree in USE.findall(self.code[module]):
            if with_reexports or not visibility:
                yield from flatten(tree)

    def resolve(self, module: Module, path: str) -> Module | None:
        """The file that defines what `path` means in `module`, unless another crate does."""
        names = path.split(" as ")[0].split("::")
        for index, name in enumerate(names):
            if name in ("crate", "super", "self"):
                module = {"crate": (), "super": module[:-1], "self": module}[name]
            elif (*module, name) in self.code:
                module = (*module, name)
            elif index == 0:
                return None
            else:
                for use in self.uses(module, with_reexports=True):
                    if re.split("::| as ", use)[-1] == name:
                        original = [use.split(" as ")[0], *names[index + 1 :]]
                        return self.resolve(module, "::".join(original))
                # An inline module holds generated code or re-exports, and depends on nothing here.
                return None if f"mod {name} {{" in self.code[module] else module
        return module

    def file_graph(self) -> Graph:
        graph: Graph = {}
        for module, code in self.code.items():
            paths = [*self.uses(module, with_reexports=False), *PATH.findall(USE.sub("", code))]
            targets = (self.resolve(module, path) for path in paths)
            graph[module] = {target for target in targets if target is not None} - {module}
        return graph

    def cycles(self) -> set[frozenset[Module]]:
        """Those among files, and those among sibling modules, each with all the files beneath it."""
        files = self.file_graph()
        siblings: Graph = {}
        for source, targets in files.items():
            for target in targets:
                differing = [i for i, (a, b) in enumerate(zip(source, target)) if a != b]
                if differing:
                    end = differing[0] + 1
                    siblings.setdefault(source[:end], set()).add(target[:end])
        return strongly_connected(files) | strongly_connected(siblings)


def strongly_connected(graph: Graph) -> set[frozenset[Module]]:
    """The groups of modules in which each can be reached from every other."""

    def reachable(start: Module) -> set[Module]:
        seen: set[Module] = set()
        pending = [start]
        while pending:
            new = graph.get(pending.pop(), set()) - seen
            seen |= new
            pending += new
        return seen

    reach = {module: reachable(module) for module in graph}
    groups = (frozenset(b for b in reach[a] if a in reach.get(b, ())) for a in graph)
    return set(filter(None, groups))
