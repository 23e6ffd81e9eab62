"""Writes the tests' programs, with their inputs and JAX's results: export.py FOLDER.

Inputs are small integers, so that results are exact on any processor.
"""

# JAX leaves some of its functions untyped.
# mypy: allow-untyped-calls

import io
import json
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.update(JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1")

import jax
import jax.numpy as jnp
import numpy as np
from jax import export, lax
from jax._src.interpreters import mlir
from jax._src.lib import _jax
from jax.extend import backend
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from numpy.typing import NDArray

Array = NDArray[np.float32]
NOT_HLO = {"dense_resource", "index_attribute", "quantized"}
# jaxlib itself folds these wrongly, or crashes, as it converts them.
NOT_HLO |= {"added-zero", "boolean-add", "boolean-clamp", "constant-order"}
NOT_HLO |= {"unsigned-index", "unsigned-slice", "zero-remainder"}


def array(*dims: int) -> Array:
    """Unordered values, which differ from shape to shape."""
    values = (np.arange(math.prod(dims)) * 7 + dims[0]) % 23 - 11
    return values.astype(np.float32).reshape(dims)


def describe(arrays: Any) -> list[dict[str, Any]]:
    leaves = map(np.asarray, jax.tree.leaves(arrays))
    return [{"dims": a.shape, "values": a.ravel().tolist()} for a in leaves]


def record(path: Path, inputs: Any, outputs: Any) -> None:
    case = {"inputs": describe(inputs), "outputs": describe(outputs)}
    path.with_suffix(".json").write_text(json.dumps(case) + "\n")


def write(path: Path, function: Any, *inputs: Array) -> None:
    """Writes a jitted function as text, as bytecode and as an HLO proto."""
    lowered = function.lower(*inputs)
    path.with_suffix(".mlir").write_text(lowered.as_text())
    bytecode = export.export(function)(*inputs).mlir_module_serialized
    path.with_suffix(".mlirbc").write_bytes(bytecode)
    hlo = lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
    path.with_suffix(".pb").write_bytes(hlo)
    record(path, inputs, function(*inputs))


def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    return a @ b


def convolution(image: jax.Array, kernel: jax.Array) -> jax.Array:
    return lax.conv(image, kernel, (1, 1), "SAME")


def while_loop(x: jax.Array) -> jax.Array:
    return lax.while_loop(lambda x: x.sum() < 1000, lambda x: 2 * abs(x) + 1, x)


def sort(x: jax.Array) -> jax.Array:
    return jnp.sort(x, axis=1)


def several(a: jax.Array, b: jax.Array) -> tuple[jax.Array, ...]:
    return a + b, a.T, (a * b).sum()


def top_k(x: jax.Array) -> jax.Array:
    return lax.top_k(x, 3)[0]


def total(x: jax.Array) -> Any:
    return lax.psum(x, "x")


def write_top_k(path: Path) -> None:
    """Newer than the CPU plugin as it is, and in each form that an error advises."""
    function, x = jax.jit(top_k), array(8)
    exported = export.export(function)(x)
    path.with_suffix(".mlirbc").write_bytes(exported.mlir_module_serialized)
    text = exported.mlir_module()
    path.with_suffix(".mlir").write_text(text)
    older = stablehlo.serialize_portable_artifact_str(text, "1.13.3")
    path.with_suffix(".older.mlirbc").write_bytes(older)
    record(path, x, function(x))


def write_all_reduce(path: Path) -> None:
    """JAX itself now runs collectives over partitions, so this has no exported form."""
    x = array(4, 3)
    record(path, x, jax.pmap(total, "x")(x))


def write_sharded(folder: Path, partitioner: str) -> None:
    jax.config.update("jax_use_shardy_partitioner", partitioner == "shardy")
    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))
    specs = [PartitionSpec("x", "y"), PartitionSpec("y"), PartitionSpec(None, "x")]
    a, b, result = (NamedSharding(mesh, spec) for spec in specs)
    function = jax.jit(matmul, in_shardings=(a, b), out_shardings=result)
    write(folder / f"matmul_{partitioner}", function, array(4, 6), array(6, 8))
    mapped = jax.shard_map(
        total, mesh=mesh, in_specs=specs[0], out_specs=PartitionSpec(None, "y")
    )
    out = NamedSharding(mesh, PartitionSpec(None, "y"))
    function = jax.jit(mapped, in_shardings=a, out_shardings=out)
    write(folder / f"psum_{partitioner}", function, array(4, 6))


def write_options(path: Path) -> None:
    options = backend.get_compile_options(1, 4, np.array([[3, 2, 1, 0]]))
    path.write_bytes(options.SerializeAsString())


def write_faulty(folder: Path) -> None:
    """Writes the programs in faulty/, and the cases of `pjrt check`, in the other formats that can hold them."""
    sources = [("faulty", source) for source in Path(__file__).with_name("faulty").glob("*.mlir")]
    sources += [("case", source) for source in (Path(__file__).parents[2] / "src/check/cases").glob("*.mlir")]
    # HLO numbers its modules in the order in which they are made.
    for prefix, source in sorted(sources):
        path, text = folder / f"{prefix}_{source.stem}", source.read_text()
        if source.stem != "quantized":
            with mlir.make_ir_context():
                plain = io.BytesIO()
                ir.Module.parse(text).operation.write_bytecode(plain)
            path.with_suffix(".plain.mlirbc").write_bytes(plain.getvalue())
        if source.stem != "dense_resource":
            portable = stablehlo.serialize_portable_artifact_str(text, "1.13.3")
            path.with_suffix(".mlirbc").write_bytes(portable)
        if source.stem not in NOT_HLO:
            hlo = _jax.mlir.mlir_module_to_xla_computation(text)
            path.with_suffix(".pb").write_bytes(hlo.as_serialized_hlo_module_proto())


def main(folder: Path) -> None:
    jax.config.update("jax_num_cpu_devices", 4)
    # Locations would hold this file's path.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    folder.mkdir(parents=True, exist_ok=True)
    cases: list[tuple[Callable[..., Any], list[Array]]] = [
        (matmul, [array(2, 3), array(3, 4)]),
        (convolution, [array(1, 2, 4, 4), array(3, 2, 3, 3)]),
        (while_loop, [array(4)]),
        (sort, [array(2, 6)]),
        (several, [array(2, 3), array(2, 3) + 1]),
    ]
    for function, inputs in cases:
        write(folder / function.__name__, jax.jit(function), *inputs)
    write_top_k(folder / "top_k")
    write_all_reduce(folder / "all_reduce")
    write_sharded(folder, "gspmd")
    write_sharded(folder, "shardy")
    write_options(folder / "options.pb")
    write_faulty(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
