"""Operations that take a scalar function: reductions, windows and sorts."""

from math import prod

from .builder import Builder, blank
from .step import Step, require
from .tensors import ELEMENTS, I32, Element, Value, i64s, pairs, tensor


def combiner(name: str) -> str:
    return f"^bb0(%a: $T, %b: $T):\n  %c = stablehlo.{name} %a, %b : $T\n  stablehlo.return %c : $T"


def comparator(direction: str, others: str = "") -> str:
    return (
        f"^bb0(%a: $T, %b: $T{others}):\n"
        f"  %c = stablehlo.compare {direction}, %a, %b : ($T, $T) -> tensor<i1>\n"
        "  stablehlo.return %c : tensor<i1>"
    )


def monoid(b: Builder, element: Element) -> tuple[str, float]:
    """An operation and its identity. How often an initial value is used is implementation-defined."""
    choices = [("add", 0.0)] * 3 + [("maximum", element.extreme(-1)), ("minimum", element.extreme(1))]
    choices += [("multiply", 1)]
    if element.kind != "f":
        choices += [("or", 0), ("xor", 0), ("and", -1 if element.kind == "i" else element.high)]
    return b.choice(choices)


def accumulates(name: str) -> bool:
    return name in ("add", "multiply")


def reduce(b: Builder, x: Value) -> Value:
    require(x.rank)
    axes = b.sample(range(x.rank), b.randint(1, x.rank))
    name, identity = monoid(b, x.element)
    return b.emit(
        "reduce",
        [x, b.leaf(x.element, identity, 0.8)],
        [size for d, size in enumerate(x.dims) if d not in axes],
        f"dimensions = {i64s(axes)}",
        regions=[combiner(name)],
        accumulates=accumulates(name),
    )


ARGMAX = """^bb0(%a: $T, %i: tensor<i32>, %b: $T, %j: tensor<i32>):
  %above = stablehlo.compare GT, %a, %b : ($T, $T) -> tensor<i1>
  %equal = stablehlo.compare EQ, %a, %b : ($T, $T) -> tensor<i1>
  %before = stablehlo.compare LT, %i, %j : (tensor<i32>, tensor<i32>) -> tensor<i1>
  %tie = stablehlo.and %equal, %before : tensor<i1>
  %first = stablehlo.or %above, %tie : tensor<i1>
  %c = stablehlo.select %first, %a, %b : tensor<i1>, $T
  %k = stablehlo.select %first, %i, %j : tensor<i1>, tensor<i32>
  stablehlo.return %c, %k : $T, tensor<i32>"""


def argmax(b: Builder, x: Value) -> Value:
    require(x.rank)
    axis = b.randrange(x.rank)
    dims = x.dims[:axis] + x.dims[axis + 1 :]
    initial = [b.leaf(x.element, x.element.extreme(-1), 0.8), b.leaf(I32, I32.high, 0.8)]
    operands = [x, b.iota(I32, x.dims, axis), *initial]
    results = [blank(x.element, dims), blank(I32, dims)]
    return b.choice(b.add(Step("reduce", operands, results, f"dimensions = {i64s([axis])}", [ARGMAX])))


class Window:
    """A window over dimensions of given sizes. Each feature is left out of most, so that it is also met alone."""

    def __init__(self, b: Builder, sizes: list[int], extents: list[int], dilates: bool = True) -> None:
        def some(share: float) -> list[int]:
            return b.choices([1, 2, 2, 3] if b.chance(share) else [1], k=len(sizes))

        self.strides = some(0.4)
        self.base_dilations = some(0.25 * dilates)
        self.dilations = some(0.25 * dilates)
        edges = b.choice([[0], [0, 0, 1, 2], [0, 0, 1, 2], [0, 0, 0, 1, 2, -1, -1, -2]])
        self.padding = [(b.choice(edges), b.choice(edges)) for _ in sizes]
        if b.chance(0.15):
            self.padding = [b.choice([(n - 1, 0), (0, n - 1), ((n - 1) // 2, n // 2)]) for n in extents]
        elif b.chance(0.15):
            # A shift: one side gains what the other loses.
            self.padding = [(-n, n) for n in b.choices([0, 1, -1], k=len(sizes))]
        self.counts = []
        for d, (size, extent) in enumerate(zip(sizes, extents)):
            padded = (size and (size - 1) * self.base_dilations[d] + 1) + sum(self.padding[d])
            reach = (extent - 1) * self.dilations[d] + 1
            require(padded >= 0 and (padded >= reach or b.chance(0.03)))
            self.counts.append(max((padded - reach) // self.strides[d] + 1, 0))


def extents(b: Builder, sizes: list[int]) -> list[int]:
    if b.chance(0.15):
        return [1] * len(sizes)
    return [max(b.choice([1, 1, 1, 2, 2, 3, size]), 1) for size in sizes]


def reduce_window(b: Builder, x: Value) -> Value:
    require(x.rank)
    sizes = extents(b, x.dims)
    window = Window(b, x.dims, sizes)
    name, identity = monoid(b, x.element)
    attributes = (
        f"window_dimensions = {i64s(sizes)}, window_strides = {i64s(window.strides)}, "
        f"base_dilations = {i64s(window.base_dilations)}, window_dilations = {i64s(window.dilations)}, "
        f"padding = {pairs(window.padding)}"
    )
    require_cheap(window.counts, sizes)
    operands = [x, b.leaf(x.element, identity, 0.8)]
    regions = [combiner(name)]
    return b.emit("reduce_window", operands, window.counts, attributes, regions=regions, accumulates=accumulates(name))


def require_cheap(*factors: list[int]) -> None:
    """Keeps the interpreter's work for one operation to some milliseconds."""
    require(prod(prod(sizes) for sizes in factors) <= 3000)


def select_and_scatter(b: Builder, x: Value) -> Value:
    require(x.rank and x.data.size and x.element.kind != "b")
    sizes = extents(b, x.dims)
    window = Window(b, x.dims, sizes, dilates=False)
    # A window that covers only padding has nothing to select.
    for size, extent, (low, high) in zip(x.dims, sizes, window.padding):
        require(max(low, high) < extent and size + min(low, 0) + min(high, 0) > 0)
    require_cheap(window.counts, sizes)
    return b.emit(
        "select_and_scatter",
        [x, b.operand(x.element, window.counts), b.leaf(x.element, 0, 0.8)],
        x.dims,
        f"window_dimensions = {i64s(sizes)}, window_strides = {i64s(window.strides)}, "
        f"padding = {pairs(window.padding)}",
        regions=[comparator(b.choice(["GE", "LE"])), combiner("add")],
        is_defined=lambda _, source, __: abs(source.astype(float)).sum() <= x.element.high,
    )


def sort(b: Builder, x: Value) -> Value:
    require(x.rank and x.data.size)
    axis = b.randrange(x.rank)
    operands, others = [x], ""
    if b.chance(0.5):
        operands.append(b.iota(I32, x.dims, axis) if b.chance(0.5) else b.operand(b.choice(ELEMENTS), x.dims))
        others = ", %i: {0}, %j: {0}".format(tensor(operands[1].element))
    is_stable = len(operands) > 1 or b.chance(0.5)
    attributes = f"dimension = {axis} : i64, is_stable = {str(is_stable).lower()}"
    results = [blank(operand.element, x.dims) for operand in operands]
    return b.choice(b.add(Step("sort", operands, results, attributes, [comparator(b.choice(["LT", "GT"]), others)])))
