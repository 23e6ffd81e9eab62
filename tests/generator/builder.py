"""The random choices that operations share, and the program so far."""

from collections.abc import Callable, Sequence
from math import prod
from random import Random
from typing import Any

import numpy as np

from .step import Step, require
from .tensors import INDEX_ELEMENTS, Array, Dims, Element, Value, i64s

MOST_ELEMENTS = 600


class Builder(Random):
    def start(self) -> None:
        self.steps: list[Step] = []
        self.constants: set[Value] = set()
        # The values that later operations may use again.
        self.pool: list[Value] = []
        # The counter of the loop whose body is being built.
        self.counter: Value | None = None
        self.constant_share = self.choice([0.0, 0.3, 0.5, 0.5, 1.0])

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def size(self) -> int:
        if self.chance(0.06):
            return self.choice([8, 8, 9, 16, 17, 33, 40, 70])
        return self.choice([1, 1, 2, 2, 3, 3, 4, 5, 6])

    def sizes(self, rank: int) -> list[int]:
        return [self.size() for _ in range(rank)]

    def shuffled(self, items: Sequence[int]) -> list[int]:
        return self.sample(items, len(items))

    def subset(self, items: Sequence[int], probability: float = 0.5) -> list[int]:
        return [item for item in items if self.chance(probability)]

    def leaf(self, element: Element, data: Array | float, constant_share: float = 0.0) -> Value:
        """A parameter or a constant, with at least the given chance of being a constant."""
        value = Value(element, np.asarray(data))
        if self.chance(max(constant_share, self.constant_share)):
            self.constants.add(value)
        return value

    def fresh(self, element: Element, dims: Dims) -> Value:
        require(prod(dims) <= MOST_ELEMENTS)
        most = self.choice([1, 2, 3] if element.high < 16 else [2, 4, 9])
        low, high = max(element.low, -most), min(element.high, most)
        if self.chance(0.12):
            return self.leaf(element, np.full(dims, self.choice([0, 1, self.randint(low, high)])))
        return self.leaf(element, np.reshape([self.randint(low, high) for _ in range(prod(dims))], dims))

    def operand(self, element: Element, dims: Dims) -> Value:
        """A value of this type: an earlier one, a new one, or a new one behind a cheap operation."""
        dims = list(dims)
        earlier = [value for value in self.pool if value.element is element and value.dims == dims]
        if earlier and self.chance(0.4):
            return self.choice(earlier)
        if dims and self.chance(0.12):
            kept = self.subset(range(len(dims)))
            source = self.fresh(element, [dims[d] for d in kept])
            return self.emit("broadcast_in_dim", [source], dims, f"broadcast_dimensions = {i64s(kept)}")
        if len(dims) > 1 and self.chance(0.08):
            order = self.shuffled(range(len(dims)))
            source = self.fresh(element, [dims[order.index(d)] for d in range(len(dims))])
            return self.emit("transpose", [source], dims, f"permutation = {i64s(order)}")
        if dims and element.kind != "b" and max(dims) <= element.high and self.chance(0.05):
            return self.iota(element, dims, self.randrange(len(dims)))
        return self.fresh(element, dims)

    def iota(self, element: Element, dims: Dims, dimension: int) -> Value:
        return self.emit("iota", [], dims, f"iota_dimension = {dimension} : i64", element)

    def index(self, element: Element, last: int, stray: float) -> int:
        """A start from 0 to `last`, or with the chance `stray` one outside that range."""
        if not self.chance(stray):
            return min(self.randint(0, last), element.high)
        outside = [-1, -2, last + 1, last + 7, element.low, element.high, element.high // 2 + 1]
        return self.choice([index for index in outside if element.low <= index <= element.high])

    def starts(self, lasts: Dims) -> list[Value]:
        element = self.counter.element if self.counter else self.choice(INDEX_ELEMENTS)
        share = self.choice([0.0, 1.0])
        return [
            self.counter
            if self.counter and self.chance(0.5)
            else self.leaf(element, np.array(self.index(element, last, 0.2), element.wide.dtype), share)
            for last in lasts
        ]

    def add(self, step: Step) -> list[Value]:
        for result, found in zip(step.results, step.evaluate({})):
            result.data = found.data
        self.steps.append(step)
        return step.results

    def emit(
        self,
        name: str,
        operands: list[Value],
        dims: Dims,
        attributes: str = "",
        element: Element | None = None,
        **details: Any,
    ) -> Value:
        """Adds an operation with one result, which has the first operand's element type unless one is given."""
        return self.add(Step(name, operands, [blank(element or operands[0].element, dims)], attributes, **details))[0]


def blank(element: Element, dims: Dims) -> Value:
    """A result that is still to be evaluated."""
    require(all(size >= 0 for size in dims) and prod(dims) <= MOST_ELEMENTS)
    return Value(element, np.zeros(dims))


Operation = Callable[[Builder, Value], Value]
