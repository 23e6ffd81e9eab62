"""Shrinks the program of a failing seed: `python -m generator.shrink SEED COMMAND...`.

The command reads one case as a line of JSON, and exits with 0 if its results are right. A smaller program is kept
only if the command's status stays the same. The smallest is printed as a case.
"""

import argparse
import json
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import replace

from .control import Control
from .generate import generate
from .program import Program, free_values


def smaller(program: Program) -> Iterator[Program]:
    steps, outputs, constants = program.steps, program.outputs, program.constants
    for step in steps if len(outputs) > 1 else steps[:-1]:
        for result in step.results:
            yield replace(program, outputs=[result])
    for at in range(len(outputs) if len(outputs) > 1 else 0):
        yield replace(program, outputs=outputs[:at] + outputs[at + 1 :])
    for at, step in enumerate(steps):
        # Without the step, its results are parameters or constants with the values that it gave them.
        rest = steps[:at] + steps[at + 1 :]
        yield Program(rest, outputs, constants)
        yield Program(rest, outputs, constants | set(step.results))
        for body in step.bodies if isinstance(step, Control) else []:
            yield Program(steps[:at] + body.steps, [body.result], constants)
            yield Program(steps[:at] + body.steps, [body.result], constants | set(body.parameters))
    for value in free_values(steps, outputs):
        if value in constants:
            yield replace(program, constants=constants - {value})


def shrink(program: Program, fails: Callable[[Program], bool]) -> Program:
    while found := next(filter(fails, smaller(program)), None):
        program = found
    return program


def main() -> None:
    parser = argparse.ArgumentParser(prog="generator.shrink", description=__doc__)
    parser.add_argument("--timeout", type=float, default=60, help="seconds after which the command has hung")
    parser.add_argument("seed", type=int)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()

    def status(program: Program) -> int | None:
        line = json.dumps(program.case(arguments.seed)) + "\n"
        try:
            return subprocess.run(
                arguments.command, input=line, text=True, capture_output=True, timeout=arguments.timeout, check=False
            ).returncode
        except subprocess.TimeoutExpired:
            return None

    program = generate(arguments.seed)
    failure = status(program)
    if failure == 0:
        parser.exit(1, "The seed does not fail.\n")
    print(json.dumps(shrink(program, lambda other: status(other) == failure).case(arguments.seed)))


if __name__ == "__main__":
    main()
