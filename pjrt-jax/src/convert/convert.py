"""Rewrites an export for one platform, one size and one StableHLO version: convert.py FOLDER.

The folder has request.json and input.jax, and gets output.jax. The module is edited in place of being
exported again, so that it needs no devices and keeps its donations and shardings.
"""

# JAX leaves some of its functions untyped.
# mypy: allow-untyped-calls

import contextlib
import dataclasses
import json
import sys
from pathlib import Path
from typing import Any

import jax
from jax import export
from jax._src.interpreters import mlir
from jax._src.lib import _jax
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo


def register_stand_in(name: str) -> None:
    """Lets a node of the user's own class pass through, without importing the user's code."""

    @dataclasses.dataclass
    class Node:
        children: Any
        data: bytes

    jax.tree_util.register_pytree_node(
        Node, lambda node: (node.children, node.data), lambda data, children: Node(children, data)
    )
    # JAX has registered some names itself.
    with contextlib.suppress(ValueError):
        export.register_pytree_node_serialization(
            Node, serialized_name=name, serialize_auxdata=bytes, deserialize_auxdata=bytes
        )


def function(module: Any, name: str) -> Any:
    table = ir.SymbolTable(module.operation)
    return table[name] if name in table else None  # noqa: SIM401


def update_type(main: Any) -> None:
    inputs = [argument.type for argument in main.arguments]
    main.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, main.type.results))


def fix_platform(main: Any, index: int) -> None:
    """Replaces the first parameter by a constant."""
    parameter = main.arguments[0]
    value = ir.IntegerAttr.get(parameter.type.element_type, index)
    parameter.replace_all_uses_with(stablehlo.constant(ir.DenseElementsAttr.get_splat(parameter.type, value)))
    main.entry_block.erase_argument(0)
    if "arg_attrs" in main.attributes:
        main.attributes["arg_attrs"] = ir.ArrayAttr.get(list(main.attributes["arg_attrs"])[1:])


def fix_shape(parameter: Any, shape: tuple[int, ...]) -> None:
    """Gives a parameter a static type. Its users keep the dynamic one, until the module is refined."""
    dynamic = parameter.type
    if dynamic.has_static_shape:
        return
    # A PRNG key has one more axis in the module than in JAX.
    parameter.set_type(ir.RankedTensorType.get([*shape, *dynamic.shape[len(shape) :]], dynamic.element_type))
    widened = stablehlo.convert(dynamic, parameter)
    parameter.replace_all_uses_except(widened, widened.owner.operation)


def expand_fmuladd(module: Any) -> None:
    """`lax.fmuladd` may round twice, so an older StableHLO can do without `fma`. `lax.fma` may not."""
    found = []

    def visit(operation: Any) -> Any:
        if operation.name == "stablehlo.fma" and 'fmuladd"' in str(operation.location):
            found.append(operation)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    for operation in found:
        a, b, c = operation.operands
        with ir.InsertionPoint(operation), operation.location:
            operation.result.replace_all_uses_with(stablehlo.add(stablehlo.multiply(a, b), c))
        operation.erase()


def convert(exported: Any, request: dict[str, Any]) -> Any:
    def fixed(aval: Any) -> Any:
        sizes = (dim if isinstance(dim, int) else dim._evaluate(request["dims"]) for dim in aval.shape)
        shape = tuple(map(int, sizes))
        return aval if shape == aval.shape else aval.update(shape=shape)

    in_avals, out_avals = tuple(map(fixed, exported.in_avals)), tuple(map(fixed, exported.out_avals))
    kept = [in_avals[index] for index in exported.module_kept_var_idx]
    platforms = exported.platforms
    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(exported.mlir_module())
        main = function(module, "main")
        with ir.InsertionPoint.at_block_begin(main.entry_block):
            if len(platforms) > 1:
                fix_platform(main, request["platform_index"])
                platforms = (platforms[request["platform_index"]],)
            # JAX's wrapper has no names for its parameters, and the function that it calls has.
            named = function(module, "_wrapped_jax_export_main") or main
            for aval, parameter, source in zip(kept[::-1], [*main.arguments][::-1], [*named.arguments][::-1]):
                parameter.set_location(source.location)
                fix_shape(parameter, aval.shape)
        update_type(main)
        current = stablehlo.get_current_version()
        version = stablehlo.get_smaller_version(current, request["stablehlo_version"] or current)
        if version != current:
            expand_fmuladd(module)
        if exported.uses_global_constants:
            module = mlir.refine_polymorphic_shapes(module)
        module.operation.attributes["jax.uses_shape_polymorphism"] = ir.BoolAttr.get(False, module.context)
        bytecode = _jax.mlir.serialize_portable_artifact(module, version, True)
    return dataclasses.replace(
        exported,
        in_avals=in_avals,
        out_avals=out_avals,
        platforms=platforms,
        mlir_module_serialized=bytecode,
        uses_global_constants=False,
        _get_vjp=None,
    )


def main(folder: Path) -> None:
    request = json.loads((folder / "request.json").read_bytes())
    for name in request["custom_nodes"]:
        register_stand_in(name)
    exported = export.deserialize(bytearray((folder / "input.jax").read_bytes()))
    partial = folder / "partial.jax"
    partial.write_bytes(convert(exported, request).serialize())
    partial.rename(folder / "output.jax")


try:
    main(Path(sys.argv[1]))
except Exception as error:  # noqa: BLE001
    # JAX wraps the compiler's own words in an error that only says where to find a dump.
    cause = error.__cause__ or error
    # A dump of the whole module may follow them.
    sys.exit("\n".join([*filter(None, f"{type(cause).__name__}: {cause}".splitlines())][:3]))
