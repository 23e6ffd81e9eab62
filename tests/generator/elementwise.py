"""Operations on each element."""

from collections.abc import Callable

import numpy as np

from .builder import Builder
from .step import require
from .tensors import ELEMENTS, I1, INTEGERS, Array, Element, Value

# With the kinds of element that each takes.
UNARY = {"negate": "if", "abs": "if", "sign": "if", "not": "biu", "popcnt": "iu", "count_leading_zeros": "iu"}
UNARY |= {"floor": "f", "ceil": "f", "round_nearest_even": "f"}
BINARY = {"add": "biuf", "multiply": "biuf", "maximum": "biuf", "minimum": "biuf", "subtract": "iuf"}
BINARY |= {"divide": "iu", "remainder": "iuf", "and": "biu", "or": "biu", "xor": "biu"}
SHIFTS = ["shift_left", "shift_right_arithmetic", "shift_right_logical"]


def choose(b: Builder, table: dict[str, str], element: Element) -> str:
    return b.choice([name for name, kinds in table.items() if element.kind in kinds])


def unary(b: Builder, x: Value) -> Value:
    name = choose(b, UNARY, x.element)
    can_overflow = name in ("negate", "abs")
    return b.emit(name, [x], x.dims, is_defined=lambda data: not can_overflow or (data != x.element.low).all())


def binary(b: Builder, x: Value) -> Value:
    element = x.element
    name = b.choice(["add", "multiply"]) if b.chance(0.3) else choose(b, BINARY, element)
    is_defined: Callable[[Array, Array], object]
    if name in ("divide", "remainder"):
        divisors = [b.choice([1, 2, 3, 4] if element.kind == "u" else [1, 2, 3, 4, -1, -2]) for _ in x.data.flat]
        data = np.full(x.dims, divisors[0]) if divisors and b.chance(0.5) else np.reshape(divisors, x.dims)
        operands = [x, b.leaf(element, data)]

        def is_defined(left: Array, right: Array) -> object:
            return not ((left == element.low) & (right == -1)).any()
    else:
        operands = [x, b.operand(element, x.dims)][:: b.choice([1, -1])]

        def is_defined(left: Array, right: Array) -> object:
            return name != "subtract" or element.holds(np.asarray(left.astype(object) - right.astype(object), float))

    return b.emit(name, operands, x.dims, accumulates=name in ("add", "multiply"), is_defined=is_defined)


def shift(b: Builder, x: Value) -> Value:
    require(x.element.kind in "iu")
    amounts = np.reshape([b.randrange(min(x.element.bits, 8)) for _ in x.data.flat], x.dims)
    return b.emit(b.choice(SHIFTS), [x, b.leaf(x.element, amounts)], x.dims)


def compare(b: Builder, x: Value) -> Value:
    direction = f"#stablehlo<comparison_direction {b.choice(['EQ', 'NE', 'LT', 'LE', 'GT', 'GE'])}>"
    operands = [x, b.operand(x.element, x.dims)][:: b.choice([1, -1])]
    attributes = f"comparison_direction = {direction}"
    if b.chance(0.5):
        kind = {"f": "FLOAT", "i": "SIGNED"}.get(x.element.kind, "UNSIGNED")
        attributes += f", compare_type = #stablehlo<comparison_type {kind}>"
    return b.emit("compare", operands, x.dims, attributes, I1)


def select(b: Builder, x: Value) -> Value:
    if x.element is I1 and b.chance(0.7):
        element = b.choice(ELEMENTS)
        return b.emit("select", [x, b.operand(element, x.dims), b.operand(element, x.dims)], x.dims, "", element)
    which = compare(b, x) if b.chance(0.5) else b.operand(I1, b.choice([x.dims, x.dims, []]))
    choices = [x, b.operand(x.element, x.dims)][:: b.choice([1, -1])]
    return b.emit("select", [which, *choices], x.dims, "", x.element)


def clamp(b: Builder, x: Value) -> Value:
    low, high = (b.operand(x.element, b.choice([x.dims, []])) for _ in range(2))
    return b.emit("clamp", [low, x, high], x.dims)


def convert_to(b: Builder, x: Value, element: Element) -> Value:
    return b.emit("convert", [x], x.dims, "", element, is_defined=lambda data: element is I1 or element.holds(data))


def convert(b: Builder, x: Value) -> Value:
    if x.element.kind in "iu" and b.chance(0.15):
        twin = next(e for e in INTEGERS if e.bits == x.element.bits and e is not x.element)
        return b.emit("bitcast_convert", [x], x.dims, "", twin)
    return convert_to(b, x, b.choice(ELEMENTS))
