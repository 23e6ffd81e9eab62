"""What jaxlib provides: StableHLO's reference interpreter, and its bytecode."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .tensors import Array

# Imported by name, since they have no usable type stubs.
ir: Any = importlib.import_module("jaxlib.mlir.ir")
stablehlo: Any = importlib.import_module("jaxlib.mlir.dialects.stablehlo")
extension: Any = importlib.import_module("jaxlib.mlir._mlir_libs._jax_mlir_ext")
converter: Any = importlib.import_module("jaxlib._jax")

REGISTRY = ir.DialectRegistry()
extension.register_dialects(REGISTRY)


class Parser:
    """A context keeps every constant that it has seen, so it is replaced now and then."""

    def __init__(self) -> None:
        self.uses = 0
        self.context: Any = None

    @contextmanager
    def parse(self, text: str) -> Iterator[Any]:
        if self.uses % 2000 == 0:
            self.context = ir.Context()
            self.context.enable_multithreading(False)
            self.context.append_dialect_registry(REGISTRY)
            stablehlo.register_dialect(self.context)
        self.uses += 1
        with self.context, ir.Location.unknown():
            yield ir.Module.parse(text)


PARSER = Parser()


def evaluate(text: str) -> list[Array]:
    """Runs a program that has no parameters, and whose results have 64-bit elements."""
    with PARSER.parse(text) as module:
        return [np.array(result) for result in stablehlo.eval_module(module, [])]


def formats(text: str) -> dict[str, bytes]:
    """The program as it is, in MLIR's custom forms, as portable bytecode and as an HLO proto."""
    with PARSER.parse(text) as module:
        printed, bytecode = str(module), bytes(stablehlo.serialize_portable_artifact(module, "1.12.0"))
    hlo = converter.mlir.mlir_module_to_xla_computation(text).as_serialized_hlo_module_proto()
    # jaxlib folds these wrongly as it converts them, so its proto is another program.
    if re.search(r'"stablehlo\.(add|clamp)".*i1>\)?$', text, re.MULTILINE):
        hlo = bytecode
    return {"generic": text.encode(), "custom": printed.encode(), "bytecode": bytecode, "hlo": hlo}
