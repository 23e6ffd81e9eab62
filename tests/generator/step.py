"""One operation of a program: its text, and its results for given operands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from . import reference
from .tensors import F64, I64, Element, Value, tensor


class Unsuitable(Exception):
    """The operation does not fit its operands, or its result would be inexact or implementation-defined."""


def require(condition: object) -> None:
    if not condition:
        raise Unsuitable


class Names(dict[Value, str]):
    def __missing__(self, value: Value) -> str:
        self[value] = f"%v{len(self)}"
        return self[value]

    def of(self, values: Sequence[Value]) -> str:
        return ", ".join(self[value] for value in values)


def types(values: Sequence[Value]) -> str:
    return ", ".join(value.type for value in values)


def constant(value: Value, names: Names) -> str:
    return f"{names[value]} = stablehlo.constant {value.literal()} : {value.type}"


def indented(lines: Sequence[str]) -> list[str]:
    return [f"  {line}" for line in lines]


@dataclass(eq=False)
class Step:
    name: str
    operands: list[Value]
    results: list[Value]
    attributes: str = ""
    # In these, `$T` is a scalar of the first operand's element type.
    regions: Sequence[str] = ()
    # The positions of the operands that are indices.
    indices: Sequence[int] = ()
    # Whether it adds or multiplies, so that an intermediate result could be inexact.
    accumulates: bool = False
    # Given the operands' data, whether the result is defined.
    is_defined: Callable[..., object] = field(default=lambda *_: True)

    def uses(self) -> list[Value]:
        return self.operands

    def lines(self, names: Names) -> list[str]:
        text = f'"stablehlo.{self.name}"({names.of(self.operands)})'
        if self.attributes:
            text += f" <{{{self.attributes}}}>"
        if self.regions:
            regions = ", ".join(f"{{\n{region}\n}}" for region in self.regions)
            text += f" ({regions.replace('$T', tensor(self.operands[0].element))})"
        return f"{names.of(self.results)} = {text} : ({types(self.operands)}) -> ({types(self.results)})".split("\n")

    def evaluate(self, given: dict[Value, Value]) -> list[Value]:
        """The results when operands have the values in `given`, and otherwise their own."""
        operands = [given.get(operand, operand) for operand in self.operands]
        require(self.is_defined(*(operand.data for operand in operands)))
        # The interpreter reads every index as signed, and can overflow as it adds to one.
        for at in self.indices:
            operands[at] = Value(I64, np.clip(operands[at].data.astype(float), -(2**40), 2**40))
        elements = [result.element for result in self.results]
        if self.accumulates and elements[0].kind != "b":
            magnitudes = [x if at in self.indices else self.magnitude(x) for at, x in enumerate(operands)]
            [bound] = self.interpret(magnitudes, [F64])
            require((bound.data <= min(elements[0].high, F64.high)).all())
        results = self.interpret(operands, elements)
        require(all(result.element.holds(result.data) for result in results))
        return results

    def magnitude(self, operand: Value) -> Value:
        # A zero among the factors would hide a large partial product.
        least = any("multiply" in region for region in self.regions)
        return Value(F64, np.maximum(abs(operand.data.astype(float)), least))

    def interpret(self, operands: list[Value], elements: Sequence[Element]) -> list[Value]:
        names = Names()
        results = [Value(element, result.data) for element, result in zip(elements, self.results)]
        wide = [Value(result.element.wide, result.data) for result in results]
        lines = [constant(operand, names) for operand in dict.fromkeys(operands)]
        lines += replace(self, operands=operands, results=results).lines(names)
        lines += [f"{names[y]} = stablehlo.convert {names[x]} : ({x.type}) -> {y.type}" for x, y in zip(results, wide)]
        lines += [f"return {names.of(wide)} : {types(wide)}"]
        arrays = reference.evaluate("\n".join([f"func.func @main() -> ({types(wide)}) {{", *lines, "}"]))
        return [Value(result.element, array.reshape(result.dims)) for result, array in zip(results, arrays)]
