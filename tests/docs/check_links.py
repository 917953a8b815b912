#!/usr/bin/env python3
"""Checks that every relative link in the repository's Markdown files leads somewhere.

A link must name a file or folder that exists. If it has an anchor into a Markdown file, that file
must have a heading with that anchor, by GitHub's rules. Links to other sites are not followed.
"""

import functools
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

ROOT = Path(__file__).resolve().parents[2]
# What builds and package managers leave behind has Markdown files of its own.
GENERATED = {"target", "node_modules"}

FENCED_BLOCK = re.compile(r"^ *(`{3,}|~{3,}).*?^ *\1", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"(`+)(?!`)(?:(?!\n\n).)+?(?<!`)\1(?!`)", re.DOTALL)
HEADING = re.compile(r"^#{1,6} +(.*)$", re.MULTILINE)
# Either `[text](target)` or a definition, `[label]: target`.
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)|^ *\[[^\]^]+\]: +(\S+)", re.MULTILINE)
EXTERNAL = re.compile(r"[a-z][a-z0-9+.-]*:|//")


def markdown_files(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(
            name for name in subfolders if name not in GENERATED and not name.startswith(".")
        )
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(".md"))


def without(pattern: re.Pattern[str], text: str) -> str:
    """Removes the matches but not their line ends, so that line numbers stay right."""
    return pattern.sub(lambda match: "\n" * match[0].count("\n"), text)


def prose(page: Path) -> str:
    return without(FENCED_BLOCK, page.read_text(encoding="utf-8"))


@functools.cache
def anchors(page: Path) -> set[str]:
    """The anchors of the page's headings. A repeated heading gets `-1`, `-2` and so on."""
    seen: Counter[str] = Counter()
    found = set()
    for heading in HEADING.findall(prose(page)):
        text = re.sub(r"\]\([^)]*\)", "", heading).strip().lower()
        anchor = re.sub(r"[^\w\- ]", "", text).replace(" ", "-")
        found.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return found


def fault_of(page: Path, link: str) -> str | None:
    """Why the link on this page is broken, if it is."""
    if EXTERNAL.match(link):
        return None
    path, _, anchor = map(unquote, link.partition("#"))
    target = (page.parent / path).resolve() if path else page
    if not target.exists():
        return "no such file"
    if anchor and target.suffix == ".md" and anchor not in anchors(target):
        return "no such heading"
    return None


def main() -> int:
    checked = broken = 0
    for page in markdown_files(ROOT):
        text = without(CODE_SPAN, prose(page))
        for match in LINK.finditer(text):
            link = match[1] or match[2]
            checked += 1
            if fault := fault_of(page, link):
                line = text.count("\n", 0, match.start()) + 1
                print(f"{page.relative_to(ROOT)}:{line}: {link}: {fault}", file=sys.stderr)
                broken += 1
    print(f"{checked} links checked, {broken} broken")
    return 1 if broken or not checked else 0


if __name__ == "__main__":
    sys.exit(main())
