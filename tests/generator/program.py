"""A whole program, and the case that a runner is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from . import reference
from .step import Names, Step, constant, indented, types
from .tensors import Value


def needed(steps: Sequence[Step], outputs: Sequence[Value]) -> list[Step]:
    wanted, kept = set(outputs), []
    for step in reversed(steps):
        if wanted.intersection(step.results):
            wanted.update(step.uses())
            kept.append(step)
    return kept[::-1]


def free_values(steps: Sequence[Step], outputs: Sequence[Value]) -> list[Value]:
    """The values that are used and that no step makes, in the order of their first use."""
    made = {result for step in steps for result in step.results}
    used = [value for step in steps for value in step.uses()] + list(outputs)
    return [value for value in dict.fromkeys(used) if value not in made]


@dataclass
class Program:
    steps: list[Step]
    outputs: list[Value]
    # The free values that are not among these are parameters.
    constants: set[Value]

    def __post_init__(self) -> None:
        self.steps = needed(self.steps, self.outputs)

    def parameters(self) -> list[Value]:
        return [value for value in free_values(self.steps, self.outputs) if value not in self.constants]

    def text(self) -> str:
        names = Names()
        parameters = ", ".join(f"{names[value]}: {value.type}" for value in self.parameters())
        body = [constant(value, names) for value in free_values(self.steps, self.outputs) if value in self.constants]
        body += [line for step in self.steps for line in step.lines(names)]
        body += [f"return {names.of(self.outputs)} : {types(self.outputs)}"]
        return "\n".join([f"func.func @main({parameters}) -> ({types(self.outputs)}) {{", *indented(body), "}\n"])

    def case(self, seed: int) -> dict[str, Any]:
        text = self.text()
        return {
            "seed": seed,
            "text": text,
            "formats": {name: code.hex() for name, code in reference.formats(text).items()},
            "inputs": [value.to_json() for value in self.parameters()],
            "outputs": [value.to_json() for value in self.outputs],
        }
