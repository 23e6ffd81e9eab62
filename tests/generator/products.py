"""Matrix products and convolutions."""

from .builder import Builder
from .reductions import Window, extents, require_cheap
from .step import require
from .tensors import F32, I32, U32, Element, Value, i64s, pairs


def result_element(b: Builder, element: Element) -> Element:
    if element.bits < 32 and b.chance(0.4):
        return {"f": F32, "i": I32, "u": U32}.get(element.kind, element)
    return element


def dot_general(b: Builder, x: Value) -> Value:
    # The interpreter aborts on an empty contraction.
    require(x.data.size)
    order = b.shuffled(range(x.rank))
    batched = b.choice([0, 0, 0, 1, 1, 2])
    shared = order[: batched + b.choice([0, 1, 1, 1, 1, 2])]
    dims = b.sizes(len(shared) + b.choice([0, 1, 1, 2]))
    places = b.sample(range(len(dims)), len(shared))
    for place, d in zip(places, shared):
        dims[place] = x.dims[d]
    sides = [(x, shared), (b.operand(x.element, dims), places)][:: b.choice([1, -1])]
    result = [x.dims[d] for d in shared[:batched]]
    result += [size for value, used in sides for d, size in enumerate(value.dims) if d not in used]
    require(len(result) <= 5)
    require_cheap(result, [x.dims[d] for d in shared[batched:]])
    numbers = ", ".join(
        f"{side}_batching_dimensions = {used[:batched]}, {side}_contracting_dimensions = {used[batched:]}"
        for side, (_, used) in zip(["lhs", "rhs"], sides)
    )
    operands = [value for value, _ in sides]
    attributes = f"dot_dimension_numbers = #stablehlo.dot<{numbers}>"
    return b.emit("dot_general", operands, result, attributes, result_element(b, x.element), accumulates=True)


def divisor(b: Builder, number: int) -> int:
    return b.choice([n for n in range(1, number + 1) if number % n == 0])


def convolution(b: Builder, x: Value) -> Value:
    require(x.rank >= 2 and x.data.size)
    spatial = [str(d) for d in range(x.rank - 2)]

    def arrangement(first: str, second: str) -> list[str]:
        usual = [[first, second, *spatial], [first, *spatial, second], [*spatial, first, second]]
        return b.choice([*usual, b.sample(usual[0], x.rank)])

    image_order, kernel_order, result_order = arrangement("b", "f"), arrangement("i", "o"), arrangement("b", "f")
    if b.chance(0.3):
        image_order = result_order = ["b", *spatial, "f"]
        kernel_order = [*spatial, "i", "o"]
    grouping = b.choice(["none", "none", "feature", "batch"])
    is_image = b.chance(0.75)
    if is_image:
        image = dict(zip(image_order, x.dims))
        feature_groups = divisor(b, image["f"]) if grouping == "feature" else 1
        batch_groups = divisor(b, image["b"]) if grouping == "batch" else 1
        kernel = dict(zip(spatial, extents(b, [image[d] for d in spatial])))
        kernel |= {"i": image["f"] // feature_groups, "o": feature_groups * batch_groups * b.choice([1, 1, 2, 3])}
        operands = [x, b.operand(x.element, [kernel[d] for d in kernel_order])]
    else:
        kernel = dict(zip(kernel_order, x.dims))
        feature_groups = divisor(b, kernel["o"]) if grouping == "feature" else 1
        batch_groups = divisor(b, kernel["o"]) if grouping == "batch" else 1
        image = {d: kernel[d] + b.randint(0, 3) for d in spatial}
        image |= {"f": kernel["i"] * feature_groups, "b": batch_groups * b.randint(1, 2)}
        operands = [b.operand(x.element, [image[d] for d in image_order]), x]
    window = Window(b, [image[d] for d in spatial], [kernel[d] for d in spatial])
    result = dict(zip(spatial, window.counts)) | {"b": image["b"] // batch_groups, "f": kernel["o"]}
    require_cheap(list(result.values()), [kernel[d] for d in ["i", *spatial]])
    numbers = "[{}]x[{}]->[{}]".format(*map(", ".join, [image_order, kernel_order, result_order]))
    attributes = (
        f"dimension_numbers = #stablehlo.conv<{numbers}>, "
        f"feature_group_count = {feature_groups} : i64, batch_group_count = {batch_groups} : i64"
    )
    if spatial:
        reverses = b.chance(0.2)
        reversal = ", ".join(str(reverses and b.chance(0.7)).lower() for _ in spatial)
        attributes += (
            f", window_strides = {i64s(window.strides)}, padding = {pairs(window.padding)}, "
            f"lhs_dilation = {i64s(window.base_dilations)}, rhs_dilation = {i64s(window.dilations)}, "
            f"window_reversal = array<i1: {reversal}>"
        )
    dims = [result[d] for d in result_order]
    return b.emit("convolution", operands, dims, attributes, result_element(b, x.element), accumulates=True)
