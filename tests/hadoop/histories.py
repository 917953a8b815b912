"""Seeded random histories of a directory with snapshots, and what makes a diff of two of them right.

A tree is a dict from a path, which is a tuple of names, to a `Node`. The snapshots' directory is
`("root",)`, and `("outside",)` is its sibling.
"""

import dataclasses
import itertools
import random

ROOT, OUTSIDE = ("root",), ("outside",)
WEIGHTS = {
    "mkdir": 6, "create": 8, "overwrite": 2, "append": 3, "truncate": 2, "delete": 3, "rename": 10,
    "chmod": 2, "setrep": 1, "xattr": 2, "touch": 1, "snapshot": 4, "forget": 1,
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Node:
    """A file, or a directory if `data` is None. Nodes are equal if their copies would be."""

    inode: int = dataclasses.field(compare=False)
    data: str | None = None
    mode: str = ""
    replication: int = 1
    xattr: str = ""


def is_within(path, top):
    return path[: len(top)] == top


class History:
    """`steps` are words for `Snapshots.step`, and `snapshots` the trees that they leave, the oldest
    first. The last, under the empty name, is the directory at the end."""

    def __init__(self, seed, top, length=70):
        self.draw, self.top, self.numbers = random.Random(seed), top, itertools.count(1)
        self.tree, self.steps, self.snapshots = {}, [], {}
        for path in [ROOT, OUTSIDE]:
            self.tree[path] = Node(next(self.numbers))
            self.record("mkdir", path)
        self.record("allow", ROOT)
        for verb in self.draw.choices(["mkdir", "create"], k=12) + ["snapshot"]:
            self.act(verb)
        for verb in self.draw.choices(list(WEIGHTS), WEIGHTS.values(), k=length):
            self.act(verb)
        self.snapshots[""] = self.picture()

    def text(self, path):
        return "/".join([self.top, *path])

    def record(self, verb, path, *more):
        self.steps.append([verb, self.text(path), *map(str, more)])

    def picture(self):
        return {path[1:]: node for path, node in self.tree.items() if is_within(path, ROOT)}

    def pick(self, wanted):
        paths = sorted(path for path, node in self.tree.items() if wanted(path, node))
        inside = [path for path in paths if is_within(path, ROOT)]
        return self.draw.choice((self.draw.random() < 0.6 and inside) or paths or [None])

    def place(self):
        """Names are few, so that they are often used again."""
        return (*self.pick(lambda _, node: node.data is None), self.draw.choice("abcd"))

    def change(self, verb, path, argument, **fields):
        self.tree[path] = dataclasses.replace(self.tree[path], **fields)
        self.record(verb, path, argument)

    def act(self, verb):
        """Takes one step, unless the choices that it draws do not allow it."""
        number, draw = next(self.numbers), self.draw
        file = self.pick(lambda _, node: node.data is not None)
        anything = self.pick(lambda path, _: path != OUTSIDE)
        movable, new = self.pick(lambda path, _: len(path) > 1), self.place()
        data, old = f"<{number}>" * draw.randrange(3), self.tree.get(file, Node(0)).data
        match verb:
            case "mkdir" if new not in self.tree:
                self.tree[new] = Node(number)
                self.record("mkdir", new)
            case "create" | "overwrite" if (
                path := new if verb == "create" and new not in self.tree else file
            ):
                self.tree[path] = Node(number, data)
                self.record("write", path, data)
            case "append" if file:
                self.change(verb, file, data, data=old + data)
            case "truncate" if old:
                length = draw.choice([0, 0, 0, len(old) // 2])
                self.change(verb, file, length, data=old[:length])
            case "delete" if movable:
                self.move(movable, None)
                self.record(verb, movable)
            case "rename" if movable and self.may_rename(movable, new):
                self.move(movable, new)
                self.record(verb, movable, self.text(new))
            case "chmod":
                mode = draw.choice(["700", "750", "777"])
                self.change(verb, anything, mode, mode=mode)
            case "setrep" if file:
                count = draw.randint(1, 2)
                self.change(verb, file, count, replication=count)
            case "xattr":
                self.change(verb, anything, number, xattr=str(number))
            case "touch":
                self.record(verb, anything, number)
            case "snapshot":
                self.snapshots[f"s{number}"] = self.picture()
                self.record(verb, ROOT, f"s{number}")
            case "forget" if len(self.snapshots) > 1:
                del self.snapshots[name := draw.choice(list(self.snapshots))]
                self.record(verb, ROOT, name)

    def may_rename(self, source, target):
        replaced = [self.tree[source], self.tree.get(target, Node(0))]
        is_free = target not in self.tree or all(node.data is not None for node in replaced)
        return is_free and not is_within(target, source)

    def move(self, source, target):
        for path in [path for path in self.tree if is_within(path, source)]:
            node = self.tree.pop(path)
            if target:
                self.tree[target + path[len(source) :]] = node


def parse(diff):
    """The set of (label, path, target) in what `Snapshots.diff` returns."""

    def entry(label, path, _arrow=None, target=None):
        return label, tuple(path.split("/")[1:]), target and tuple(target.split("/")[1:])

    return {entry(*line.split()) for line in diff.split(",") if line}


def flip(diff):
    """The diff in the other direction, as HDFS gives it: only the ends of a rename move."""
    other = {"+": "-", "-": "+", "M": "M"}
    return {("R", to, path) if to else (other[label], path, to) for label, path, to in diff}


def without_needless(diff, old, new):
    """Drops each rename that ends where it began, and each modification of what is as it was."""
    now_at = {node.inode: path for path, node in new.items()}

    def entries(tree, directory):
        return {
            path[-1]: node.inode for path, node in tree.items() if path and path[:-1] == directory
        }

    def is_needless(label, path, to):
        if label == "R":
            return (old[path[:-1]].inode, path[-1]) == (new[to[:-1]].inode, to[-1])
        if label != "M" or (to := now_at.get(old[path].inode)) is None:
            return False
        return (old[path], entries(old, path)) == (new[to], entries(new, to))

    return {entry for entry in diff if not is_needless(*entry)}


def mirrors(diff, old, new):
    """Whether a copy of `old` becomes `new` if it follows the diff, and fetches only what that
    calls created or modified. Each rename must also be one that has happened."""
    if any(to and old[path].inode != new.get(to, Node(0)).inode for _, path, to in diff):
        return False
    moves = {path: to for label, path, to in diff if label in "-R"}

    def place(path):
        if path in moves or not path:
            return moves.get(path, path)
        parent = place(path[:-1])
        return parent if parent is None else parent + path[-1:]

    kept = [(place(path), node) for path, node in old.items() if place(path) is not None]
    copy = dict(kept)
    if len(copy) < len(kept):
        return False
    for label, path, _ in diff:
        if label == "M" and place(path) is not None:
            copy[place(path)] = new.get(place(path))
        elif label == "+" and place(path[:-1]) is not None:
            top = place(path[:-1]) + path[-1:]
            moved_in = [to for to in moves.values() if to and to != top and is_within(to, top)]
            fetched = [one for one in new if is_within(one, top)]
            copy |= {
                one: new[one] for one in fetched if not any(is_within(one, to) for to in moved_in)
            }
    return copy == new
