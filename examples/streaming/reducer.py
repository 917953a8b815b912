#!/usr/bin/env python3
"""Sums the counts of each word. It also serves as the combiner."""

import sys
from itertools import groupby


def main() -> None:
    pairs = (line.rstrip("\n").split("\t") for line in sys.stdin)
    for word, group in groupby(pairs, key=lambda pair: pair[0]):
        print(word, sum(int(count) for _, count in group), sep="\t")


if __name__ == "__main__":
    main()
