"""Loops and branches, whose bodies are short chains of the other operations."""

from collections.abc import Callable
from dataclasses import dataclass, field

from .builder import Builder, Operation, blank
from .elementwise import convert_to
from .program import free_values, needed
from .shapes import fits, pad_with, slice_of, update
from .step import Names, Step, indented, types
from .tensors import I1, I32, Value


@dataclass
class Body:
    parameters: list[Value]
    steps: list[Step]
    result: Value

    def captures(self) -> list[Value]:
        return [value for value in free_values(self.steps, [self.result]) if value not in self.parameters]

    def lines(self, names: Names) -> list[str]:
        return indented([line for step in self.steps for line in step.lines(names)])

    def evaluate(self, given: dict[Value, Value], arguments: list[Value]) -> Value:
        given = given | dict(zip(self.parameters, arguments))
        for step in self.steps:
            given.update(zip(step.results, step.evaluate(given)))
        return given.get(self.result, self.result)


@dataclass(eq=False)
class Control(Step):
    bodies: list[Body] = field(default_factory=list)

    def uses(self) -> list[Value]:
        return self.operands + [value for body in self.bodies for value in body.captures()]


class Branch(Control):
    def lines(self, names: Names) -> list[str]:
        lines = [f'{names.of(self.results)} = "stablehlo.{self.name}"({names.of(self.operands)}) ({{']
        for body in self.bodies:
            lines += [*body.lines(names), f"  stablehlo.return {names[body.result]} : {body.result.type}", "}, {"]
        return [*lines[:-1], f"}}) : ({types(self.operands)}) -> {types(self.results)}"]

    def evaluate(self, given: dict[Value, Value]) -> list[Value]:
        which = int(given.get(self.operands[0], self.operands[0]).data)
        if self.name == "if":
            which = 1 - which
        return [self.bodies[which if 0 <= which < len(self.bodies) else -1].evaluate(given, [])]


class Loop(Control):
    """The operands are the counter's first value, the array's, and the counter's limit."""

    def lines(self, names: Names) -> list[str]:
        [body], (first, initial, limit) = self.bodies, self.operands
        counter, array = (names[parameter] for parameter in body.parameters)
        return [
            (
                f"{names.of(self.results)} = stablehlo.while({counter} = {names[first]}, {array} = {names[initial]})"
                f" : {types(self.results)} cond {{"
            ),
            f"  %more = stablehlo.compare LT, {counter}, {names[limit]} : (tensor<i32>, tensor<i32>) -> tensor<i1>",
            "  stablehlo.return %more : tensor<i1>",
            "} do {",
            *body.lines(names),
            "  %one = stablehlo.constant dense<1> : tensor<i32>",
            f"  %next = stablehlo.add {counter}, %one : tensor<i32>",
            f"  stablehlo.return %next, {names[body.result]} : {types(self.results)}",
            "}",
        ]

    def evaluate(self, given: dict[Value, Value]) -> list[Value]:
        counter, array, limit = (given.get(operand, operand) for operand in self.operands)
        while counter.data < limit.data:
            array = self.bodies[0].evaluate(given, [counter, array])
            counter = Value(I32, counter.data + 1)
        return [counter, array]


def like(b: Builder, x: Value, model: Value) -> Value:
    """Makes a value of the type of `model` from `x`."""
    if x.element is not model.element:
        x = convert_to(b, x, model.element)
    if x.dims == model.dims:
        return x
    if fits(x, model):
        return update(b, model, x)
    flat = b.emit("reshape", [x], [x.data.size])
    missing = model.data.size - x.data.size
    if missing > 0:
        flat = pad_with(b, flat, b.fresh(x.element, []), [0], [missing], [0])
    elif missing < 0:
        flat = slice_of(b, flat, [0], [model.data.size], [1])
    return b.emit("reshape", [flat], model.dims)


def body_of(b: Builder, parameters: list[Value], make: Callable[[], Value]) -> Body:
    outer = b.steps, b.pool, b.counter
    b.steps, b.pool = [], [*b.pool, *parameters]
    b.counter = parameters[0] if parameters else b.counter
    try:
        result = make()
        return Body(parameters, needed(b.steps, [result]), result)
    finally:
        b.steps, b.pool, b.counter = outer


def loop(b: Builder, x: Value, chain: Operation) -> Value:
    first = b.leaf(I32, b.choice([0, 0, 0, 1, -1]), 0.7)
    limit = b.leaf(I32, first.data + b.choice([0, 1, 2, 3, 4]), 0.7)
    array = Value(x.element, x.data)
    body = body_of(b, [Value(I32, first.data), array], lambda: like(b, chain(b, b.choice([array, array, x])), array))
    return b.add(Loop("while", [first, x, limit], [blank(I32, []), blank(x.element, x.dims)], bodies=[body]))[1]


def branch(b: Builder, x: Value, chain: Operation) -> Value:
    if b.chance(0.5):
        name, count, which = "if", 2, b.operand(I1, [])
    else:
        name, count, which = "case", b.randint(1, 3), b.leaf(I32, b.randint(-1, 3))
    bodies = [body_of(b, [], lambda: x if b.chance(0.2) else like(b, chain(b, x), x)) for _ in range(count)]
    return b.add(Branch(name, [which], [blank(x.element, x.dims)], bodies=bodies))[0]
