#!/usr/bin/env python3
"""Emits each word of its input in lower case, with a count of 1."""

import re
import sys


def main() -> None:
    lines = 0
    for line in sys.stdin.buffer:
        lines += 1
        for word in re.findall(rb"[a-z]+", line.lower()):
            sys.stdout.buffer.write(word + b"\t1\n")
    print(f"reporter:counter:Words,lines,{lines}", file=sys.stderr)


if __name__ == "__main__":
    main()
