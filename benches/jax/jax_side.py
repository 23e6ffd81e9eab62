"""JAX's side of the benchmark: jax_side.py FOLDER SUITE.

It saves each row's export and arguments there, and prints the rows' names. Then for each name that it reads, it
prints the median seconds of a call.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from models import MODELS
from safetensors.numpy import save_file

Row = tuple[str, Callable[..., Any], list[Any]]


def values_first(u: jax.Array, s: jax.Array, vt: jax.Array) -> tuple[jax.Array, ...]:
    return s, u, vt


# The first result of each does not depend on the signs that LAPACK chooses, and is compared.
FUNCTIONS: dict[str, Callable[[jax.Array, jax.Array], Any]] = {
    "solve": lambda a, b: (jnp.linalg.solve(a, b),),
    "eigh": lambda a, b: tuple(jnp.linalg.eigh(a)),
    "svd": lambda a, b: values_first(*jnp.linalg.svd(a)),
}


def on_dictionary(function: Callable[..., Any]) -> Callable[[dict[str, Any]], Any]:
    return lambda arrays: function(*arrays.values())


def linear_algebra(generator: np.random.Generator) -> Iterator[Row]:
    jax.config.update("jax_enable_x64", True)
    for name, function in FUNCTIONS.items():
        for dims in [(512, 512), (8, 192, 192), (16, 112, 112), (64, 48, 48), (256, 20, 20), (1000, 8, 8)]:
            size = "x".join(map(str, dims[:-1]))
            for short, dtype in [("f32", np.float32), ("f64", np.float64)]:
                a = (generator.standard_normal(dims) + 2 * dims[-1] ** 0.5 * np.eye(dims[-1])).astype(dtype)
                yield f"{name}_{size}_{short}", function, [a, generator.standard_normal((*dims[:-1], 1)).astype(dtype)]


def models(generator: np.random.Generator) -> Iterator[Row]:
    for name, (function, all_dims) in MODELS.items():
        yield name, function, [generator.standard_normal(dims).astype(np.float32) for dims in all_dims]


def main(folder: Path, suite: str) -> None:
    rows = {}
    for row, function, arguments in {"linalg": linear_algebra, "models": models}[suite](np.random.default_rng(0)):
        jitted = jax.jit(on_dictionary(function), keep_unused=True)
        arrays = {f"x{index}": array for index, array in enumerate(arguments)}
        (folder / f"{row}.jax").write_bytes(jax.export.export(jitted)(arrays).serialize())
        first = np.asarray(jax.tree.leaves(jitted(arrays))[0], np.float64)
        saved = {f"arrays.{name}": array for name, array in arrays.items()} | {"first": first}
        save_file(saved, folder / f"{row}.safetensors")
        rows[row] = jitted, jax.device_put((arrays,))
    print(*rows, flush=True)
    for line in sys.stdin:
        row, repeats = line.split()
        jitted, arguments = rows[row]
        times = []
        for _ in range(int(repeats)):
            began = time.perf_counter()
            jax.block_until_ready(jitted(*arguments))
            times.append(time.perf_counter() - began)
        print(statistics.median_high(times), flush=True)


main(Path(sys.argv[1]), sys.argv[2])
