"""Gather and scatter."""

from itertools import combinations
from math import prod

import numpy as np

from .builder import Builder
from .reductions import accumulates, combiner, monoid
from .shapes import part
from .step import require
from .tensors import INDEX_ELEMENTS, Value, i64s


class Slices:
    """Slices of an array at a tensor of indices, which gather and scatter describe alike."""

    def __init__(self, b: Builder, x: Value) -> None:
        require(x.rank and x.data.size)
        self.batching = b.subset(range(x.rank), b.choice([0, 0, 0.4]))
        others = [d for d in range(x.rank) if d not in self.batching]
        require(others)
        self.indexed = b.sample(others, b.choice([1, b.randint(1, len(others))]))
        if b.chance(0.6):
            self.indexed.sort()
        self.collapsed = [d for d in others if b.chance(0.6 if d in self.indexed else 0.1)]
        kept = [d for d in others if d not in self.collapsed]
        self.sizes = [part(b, size) if d in kept else 1 for d, size in enumerate(x.dims)]

        batch = b.sizes(len(self.batching) + b.choice([0, 1, 1, 2]))
        places = b.sample(range(len(batch)), len(self.batching))
        for place, d in zip(places, self.batching):
            batch[place] = x.dims[d]
        require(prod(batch) <= 80)
        element, stray = b.choice(INDEX_ELEMENTS), b.choice([0, 0, 0.3])
        self.vectors = [
            [b.index(element, x.dims[d] - self.sizes[d], stray) for d in self.indexed] for _ in range(prod(batch))
        ]
        data = np.array(self.vectors, element.wide.dtype).reshape([*batch, len(self.indexed)])
        if len(self.indexed) == 1 and b.chance(0.4):
            self.vector_dim, data = len(batch), data[..., 0]
        else:
            self.vector_dim = b.choice([len(batch), b.randint(0, len(batch))])
            data = np.moveaxis(data, -1, self.vector_dim)
        self.indices = b.leaf(element, data)
        self.index_batching = [place + (place >= self.vector_dim) for place in places]

        rank = len(batch) + len(kept)
        require(rank <= 5)
        self.window_dims = sorted(b.sample(range(rank), len(kept)))
        # The dimensions of all the slices together.
        self.dims = batch
        for place, d in zip(self.window_dims, kept):
            self.dims.insert(place, self.sizes[d])


def gather(b: Builder, x: Value) -> Value:
    s = Slices(b, x)
    attributes = (
        f"dimension_numbers = #stablehlo.gather<offset_dims = {s.window_dims}, collapsed_slice_dims = {s.collapsed}, "
        f"operand_batching_dims = {s.batching}, start_indices_batching_dims = {s.index_batching}, "
        f"start_index_map = {s.indexed}, index_vector_dim = {s.vector_dim}>, slice_sizes = {i64s(s.sizes)}"
    )
    return b.emit("gather", [x, s.indices], s.dims, attributes, indices=[1])


def scatter(b: Builder, x: Value) -> Value:
    s = Slices(b, x)
    inside = []
    for vector in s.vectors:
        spans = [(start, start + s.sizes[d], x.dims[d]) for start, d in zip(vector, s.indexed)]
        if all(start >= 0 and end <= size for start, end, size in spans):
            inside.append(vector)
        else:
            # Of a window that is partly outside, the specification writes the rest and XLA, by design, nothing.
            require(any(end <= 0 or start >= size for start, end, size in spans))
    are_apart = all(
        any(abs(i - j) >= s.sizes[d] for i, j, d in zip(one, other, s.indexed))
        for one, other in combinations(inside, 2)
    )
    name, _ = monoid(b, x.element)
    overwrites = are_apart and b.chance(0.6)
    is_unique = are_apart and len(inside) == len(s.vectors) and b.chance(0.5)
    attributes = (
        f"scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = {s.window_dims}, "
        f"inserted_window_dims = {s.collapsed}, input_batching_dims = {s.batching}, "
        f"scatter_indices_batching_dims = {s.index_batching}, scatter_dims_to_operand_dims = {s.indexed}, "
        f"index_vector_dim = {s.vector_dim}>, unique_indices = {str(is_unique).lower()}"
    )
    updates = b.operand(x.element, s.dims)
    return b.emit(
        "scatter",
        [x, s.indices, updates],
        x.dims,
        attributes,
        regions=["^bb0(%a: $T, %b: $T):\n  stablehlo.return %b : $T" if overwrites else combiner(name)],
        indices=[1],
        accumulates=accumulates(name) and not overwrites,
    )
