"""From a seed to a program."""

from functools import partial
from math import prod

from . import control, elementwise, indexing, products, reductions, shapes
from .builder import Builder, Operation
from .program import Program
from .step import Unsuitable
from .tensors import ELEMENTS, Value

# With the weight of each.
SIMPLE: dict[Operation, int] = {
    shapes.reshape: 5,
    shapes.transpose: 4,
    shapes.broadcast: 3,
    shapes.static_slice: 4,
    shapes.dynamic_slice: 3,
    shapes.dynamic_update_slice: 4,
    shapes.concatenate: 3,
    shapes.reverse: 3,
    shapes.pad: 5,
    elementwise.unary: 2,
    elementwise.binary: 6,
    elementwise.shift: 1,
    elementwise.compare: 1,
    elementwise.select: 2,
    elementwise.clamp: 1,
    elementwise.convert: 3,
    reductions.reduce: 3,
    reductions.argmax: 1,
    reductions.reduce_window: 4,
    reductions.select_and_scatter: 2,
    reductions.sort: 2,
    products.dot_general: 4,
    products.convolution: 6,
    indexing.gather: 4,
    indexing.scatter: 4,
}


def extend(b: Builder, x: Value, operations: dict[Operation, int]) -> Value:
    """Applies one of the operations to `x`."""
    while True:
        [operation] = b.choices(list(operations), list(operations.values()))
        for _ in range(4):
            count = len(b.steps)
            try:
                result = operation(b, x)
            except Unsuitable:
                del b.steps[count:]
            else:
                b.pool.append(result)
                return result


def short_chain(b: Builder, x: Value) -> Value:
    for _ in range(b.randint(1, 2)):
        x = extend(b, x, SIMPLE)
    return x


def then(first: Operation, second: Operation) -> Operation:
    return lambda b, x: second(b, first(b, x))


ALL = SIMPLE | {partial(control.loop, chain=short_chain): 3, partial(control.branch, chain=short_chain): 2}
# Pairs that compilers merge into one operation.
ALL |= {
    then(shapes.pad, reductions.reduce_window): 2,
    then(shapes.pad, products.convolution): 2,
    then(shapes.dynamic_slice, shapes.dynamic_slice): 1,
    then(shapes.dynamic_update_slice, shapes.reshape): 2,
    shapes.update_a_slice: 1,
}


def generate(seed: int) -> Program:
    b = Builder(seed)
    b.start()
    rank = b.choice([1, 2, 2, 2, 3, 3, 3, 4, 4])
    while prod(dims := b.sizes(rank)) > 200:
        pass
    # Vectorised code takes over when the last dimension fills a register.
    if b.chance(0.12) and prod(dims[:-1]) <= 16:
        dims[-1] = b.choice([8, 16])
    x = b.operand(b.choice(ELEMENTS), dims)
    b.pool.append(x)
    # Half the programs draw on a few operations only, so that each pair of them meets often.
    operations = ALL if b.chance(0.5) else {op: ALL[op] for op in b.sample(list(ALL), 4)} | {shapes.reshape: 1}
    outputs = []
    for _ in range(b.randint(1, 6)):
        if b.chance(0.1):
            outputs.append(x)
            x = b.choice(b.pool)
        x = extend(b, x, operations)
    return Program(b.steps, [*outputs, x], b.constants)
