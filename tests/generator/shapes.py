"""Operations that move elements."""

from .builder import Builder
from .step import require
from .tensors import Dims, Value, i64s


def reshape(b: Builder, x: Value) -> Value:
    dims = x.dims
    how = b.randrange(4)
    if how == 0:
        dims.insert(b.randint(0, x.rank), 1)
    elif how == 1:
        dims = [size for size in dims if size != 1]
    elif how == 2 and x.rank > 1:
        at = b.randrange(x.rank - 1)
        dims[at : at + 2] = [dims[at] * dims[at + 1]]
    else:
        left, dims = x.data.size, []
        for _ in range(b.randint(0, 3)):
            dims.append(b.choice([n for n in range(1, left + 1) if left % n == 0] or [1]))
            left //= dims[-1]
        dims = b.shuffled([*dims, left])
    require(len(dims) <= 5)
    return b.emit("reshape", [x], dims)


def transpose(b: Builder, x: Value) -> Value:
    require(x.rank > 1)
    order = b.shuffled(range(x.rank))
    return b.emit("transpose", [x], [x.dims[d] for d in order], f"permutation = {i64s(order)}")


def broadcast(b: Builder, x: Value) -> Value:
    dims = b.sizes(x.rank + b.randint(0, 2))
    require(len(dims) <= 5)
    places = b.sample(range(len(dims)), x.rank)
    if b.chance(0.7):
        places.sort()
    for place, size in zip(places, x.dims):
        if size != 1 or b.chance(0.5):
            dims[place] = size
    return b.emit("broadcast_in_dim", [x], dims, f"broadcast_dimensions = {i64s(places)}")


def slice_of(b: Builder, x: Value, starts: Dims, limits: Dims, strides: Dims) -> Value:
    dims = [len(range(*bounds)) for bounds in zip(starts, limits, strides)]
    attributes = f"start_indices = {i64s(starts)}, limit_indices = {i64s(limits)}, strides = {i64s(strides)}"
    return b.emit("slice", [x], dims, attributes)


def part(b: Builder, size: int) -> int:
    return size if b.chance(0.4) else b.randint(min(size, 1), size)


def static_slice(b: Builder, x: Value) -> Value:
    require(x.rank)
    lengths = [0 if b.chance(0.01) else part(b, size) for size in x.dims]
    starts = [b.randint(0, size - length) for size, length in zip(x.dims, lengths)]
    strides = [b.choice([1, 1, 1, 1, 2, 3]) for _ in x.dims]
    return slice_of(b, x, starts, [start + length for start, length in zip(starts, lengths)], strides)


def dynamic_slice(b: Builder, x: Value) -> Value:
    require(x.rank)
    dims = [part(b, size) for size in x.dims]
    starts = b.starts([size - length for size, length in zip(x.dims, dims)])
    return b.emit("dynamic_slice", [x, *starts], dims, f"slice_sizes = {i64s(dims)}", indices=range(1, x.rank + 1))


def update(b: Builder, target: Value, new: Value) -> Value:
    starts = b.starts([size - length for size, length in zip(target.dims, new.dims)])
    return b.emit("dynamic_update_slice", [target, new, *starts], target.dims, indices=range(2, target.rank + 2))


def fits(inner: Value, outer: Value) -> bool:
    is_alike = inner.element is outer.element and inner.rank == outer.rank
    return is_alike and all(small <= large for small, large in zip(inner.dims, outer.dims))


def dynamic_update_slice(b: Builder, x: Value) -> Value:
    require(x.rank)
    how = b.randrange(4)
    if how == 0:
        return update(b, x, b.choice([static_slice, dynamic_slice])(b, x))
    if how == 1:
        return update(b, b.choice([value for value in [x, *b.pool] if fits(x, value)]), x)
    if how == 2:
        return update(b, b.operand(x.element, [size + b.choice([0, 0, 1, 3]) for size in x.dims]), x)
    return update(b, x, b.operand(x.element, [part(b, size) for size in x.dims]))


def update_a_slice(b: Builder, x: Value) -> Value:
    """Takes a slice out, changes it, and puts it back."""
    require(x.rank)
    dims = [part(b, size) for size in x.dims]
    starts = b.starts([size - length for size, length in zip(x.dims, dims)])
    old = b.emit("dynamic_slice", [x, *starts], dims, f"slice_sizes = {i64s(dims)}", indices=range(1, x.rank + 1))
    new = reverse(b, old) if b.chance(0.3) else update(b, old, b.operand(x.element, [part(b, n) for n in dims]))
    return b.emit("dynamic_update_slice", [x, new, *starts], x.dims, indices=range(2, x.rank + 2))


def concatenate(b: Builder, x: Value) -> Value:
    require(x.rank)
    axis = b.randrange(x.rank)

    def along(size: int) -> list[int]:
        return [*x.dims[:axis], size, *x.dims[axis + 1 :]]

    def piece() -> Value:
        if b.chance(0.3):
            start, limit = sorted(b.randint(0, x.dims[axis]) for _ in range(2))
            return slice_of(b, x, [start * (d == axis) for d in range(x.rank)], along(limit), [1] * x.rank)
        return b.operand(x.element, along(b.choice([x.dims[axis], b.size()])))

    pieces = [piece() for _ in range(b.randint(1, 2))]
    pieces.insert(b.randint(0, len(pieces)), x if b.chance(0.8) else piece())
    return b.emit("concatenate", pieces, along(sum(p.dims[axis] for p in pieces)), f"dimension = {axis} : i64")


def reverse(b: Builder, x: Value) -> Value:
    require(x.rank)
    axes = b.sample(range(x.rank), b.randint(1, x.rank))
    return b.emit("reverse", [x], x.dims, f"dimensions = {i64s(axes)}")


def pad_with(b: Builder, x: Value, filler: Value, low: Dims, high: Dims, interior: Dims) -> Value:
    dims = [size + max(size - 1, 0) * gap + lo + hi for size, lo, hi, gap in zip(x.dims, low, high, interior)]
    attributes = f"edge_padding_low = {i64s(low)}, edge_padding_high = {i64s(high)}"
    return b.emit("pad", [x, filler], dims, f"{attributes}, interior_padding = {i64s(interior)}")


def pad(b: Builder, x: Value) -> Value:
    require(x.rank)
    edges = [0, 0, 0, 1, 2] + b.choice([[], [-1, -1, -2]])
    gaps = b.choice([[0], [0, 0, 1, 2]])
    filler = b.leaf(x.element, 0, 0.9) if b.chance(0.6) else b.operand(x.element, [])
    return pad_with(b, x, filler, b.choices(edges, k=x.rank), b.choices(edges, k=x.rank), b.choices(gaps, k=x.rank))
