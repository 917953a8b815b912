"""Random calls by several users, in words that a local disk and Hadoop's client both take."""

from pathlib import PurePath
from typing import NamedTuple

# Each user's first group has their name.
GROUPS_OF = {"ann": ["red"], "bob": ["red", "blue"], "cy": ["blue"], "di": []}
USERS = list(GROUPS_OF)
GROUPS = [*USERS, "red", "blue"]
UMASKS = ["000", "002", "022", "027", "077"]
CHANGES = {"setfacl": 30, "chmod": 8, "chown": 3, "chgrp": 4, "create": 8, "mkdir": 8}
CHANGES |= {"rename": 5, "delete": 4, "write": 5}
WEIGHTS = CHANGES | {"read": 5, "list": 5, "access": 12, "getfacl": 3}


class Inode(NamedTuple):
    is_directory: bool
    owner: str


class Step(NamedTuple):
    user: str
    umask: str
    verb: str
    path: str
    arguments: tuple = ()

    def named(self):
        return [self.path, *self.arguments] if self.verb == "rename" else [self.path]

    def paths(self):
        """All that the step names or passes through."""
        named = self.named()
        parents = [f"./{parent}" for path in named for parent in PurePath(path).parents[:-1]]
        return sorted({*named, *parents})

    def __str__(self):
        return " ".join([self.user, self.umask, self.verb, self.path, *self.arguments])


class Steps:
    """Picks steps that mostly make sense for a tree, so that rights decide their answers."""

    def __init__(self, dice, special_bits):
        self.dice, self.special_bits = dice, special_bits

    def pick(self, tree, user=None):
        """A step by `user`, or else by anyone. `tree` has the inodes below the top, by path."""
        dice = self.dice
        (verb,) = dice.choices(list(WEIGHTS), WEIGHTS.values())
        directories = [path for path, inode in tree.items() if inode.is_directory]
        files = [path for path in tree if path not in directories]
        paths = {"read": files, "write": files, "list": directories}.get(verb, list(tree))
        if not paths:
            verb = dice.choice(["create", "mkdir"])
        if verb in ["create", "mkdir"]:
            path, inode = self.new_path(tree), Inode(verb == "mkdir", None)
        else:
            own = [path for path in paths if tree[path].owner == user]
            path = dice.choice(own if own and dice.random() < 0.5 else paths)
            inode = tree[path]
        user = user or self.user(verb, inode)
        return Step(user, dice.choice(UMASKS), verb, path, self.arguments(verb, inode, tree))

    def user(self, verb, inode):
        if verb in ["setfacl", "chmod", "chown", "chgrp"] and self.dice.random() < 0.8:
            return self.dice.choice([inode.owner, inode.owner, "root"])
        return self.dice.choice([*USERS, *USERS, "root"])

    def new_path(self, tree):
        parents = [path for path in tree if tree[path].is_directory and path.count("/") < 3]
        return f"{self.dice.choice(['.', *parents])}/{self.dice.choice('abcd')}"

    def arguments(self, verb, inode, tree):
        match verb:
            case "setfacl":
                return self.setfacl(inode)
            case "chmod" | "create" | "mkdir":
                return (self.mode(inode),)
            case "chown":
                return (self.dice.choice(USERS),)
            case "chgrp":
                return (self.dice.choice(GROUPS),)
            case "rename":
                return (self.new_path(tree),)
            case "access":
                return (letters(self.dice.randrange(1, 8)),)
        return ()

    def rights(self, inode):
        """Random rights. A directory's are generous, or little below it could be reached."""
        if inode.is_directory and self.dice.random() < 0.7:
            return self.dice.choice([5, 7, 7])
        return self.dice.randrange(8)

    def mode(self, inode):
        special = self.dice.choice(self.special_bits) if self.dice.random() < 0.25 else 0
        # A write clears a file's set-group-id bit in more cases on a disk than FUSE passes on.
        if special == 2 and not inode.is_directory:
            special = 0
        return f"{special}{self.rights(inode)}{self.rights(inode)}{self.rights(inode)}"

    def setfacl(self, inode):
        dice = self.dice
        (flag,) = dice.choices(["-m", "-x", "--set", "-b", "-k"], [10, 4, 4, 1, 1])
        if flag in ["-b", "-k"]:
            return (flag,)
        base = ["user::", "group::", "other::"]
        others = [*(f"user:{name}:" for name in USERS), *(f"group:{name}:" for name in GROUPS)]
        scopes = [""]
        # A file takes no default entries, and must say so.
        if dice.random() < (0.6 if inode.is_directory else 0.05):
            scopes = dice.choice([["default:"], ["", "default:"]])
        entries = []
        for scope in scopes:
            names = dice.sample(others, dice.randint(1, 3))
            names += ["mask::"] * (dice.random() < 0.3)
            # Now and then `--set` lacks an entry that every ACL needs, or `-x` names one.
            chance = {"-m": 0.2, "-x": 0.03, "--set": 0.97}[flag]
            names += [name for name in base if dice.random() < chance]
            entries += [scope + name for name in names]
        dice.shuffle(entries)
        if flag != "-x":
            entries = [entry + letters(self.rights(inode)) for entry in entries]
        return flag, ",".join(entries)


def letters(rights):
    return "".join(letter if rights & bit else "-" for letter, bit in zip("rwx", [4, 2, 1]))
