"""Prints one program a line, as JSON."""

import argparse
import json

from .generate import generate


def main() -> None:
    parser = argparse.ArgumentParser(prog="generator", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1, help="how many seeds")
    arguments = parser.parse_args()
    for seed in range(arguments.first, arguments.first + arguments.count):
        print(json.dumps(generate(seed).case(seed)), flush=True)


main()
