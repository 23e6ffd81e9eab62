"""Element types and values, and how they are written."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Dims = Sequence[int]


@dataclass(frozen=True)
class Element:
    mlir: str
    xla: str
    dtype: Any
    # "b" for booleans, "i" for signed and "u" for unsigned integers, and "f" for floats.
    kind: str
    bits: int
    # The type holds every integer from `low` to `high`.
    low: int
    high: int

    @property
    def wide(self) -> "Element":
        """The type in which values of this one are kept."""
        return {"f": F64, "u": U64}.get(self.kind, I64)

    def holds(self, data: Array) -> bool:
        return data.size == 0 or (self.low <= data.min().item() and data.max().item() <= self.high)

    def extreme(self, sign: int) -> float:
        """The greatest value for a sign of 1, and the least for -1."""
        if self.kind != "f":
            return self.high if sign > 0 else self.low
        return sign * (448.0 if self is F8E4M3FN else np.inf)


def signed(bits: int, dtype: Any) -> Element:
    return Element(f"i{bits}", f"s{bits}", dtype, "i", bits, -(1 << bits - 1), (1 << bits - 1) - 1)


def unsigned(bits: int, dtype: Any) -> Element:
    return Element(f"ui{bits}", f"u{bits}", dtype, "u", bits, 0, (1 << bits) - 1)


def floating(name: str, dtype: Any, bits: int, precision: int) -> Element:
    # One bit is left spare, since a compiler may regroup the sums of neighbouring operations.
    return Element(name, name.lower(), dtype, "f", bits, -(1 << precision - 1), 1 << precision - 1)


I1 = Element("i1", "pred", np.bool_, "b", 1, 0, 1)
I4, I8, I16 = signed(4, np.int8), signed(8, np.int8), signed(16, np.int16)
I32, I64 = signed(32, np.int32), signed(64, np.int64)
U4, U8, U16 = unsigned(4, np.uint8), unsigned(8, np.uint8), unsigned(16, np.uint16)
U32, U64 = unsigned(32, np.uint32), unsigned(64, np.uint64)
F8E4M3FN = floating("f8E4M3FN", ml_dtypes.float8_e4m3fn, 8, 4)
F8E5M2 = floating("f8E5M2", ml_dtypes.float8_e5m2, 8, 3)
BF16, F16 = floating("bf16", ml_dtypes.bfloat16, 16, 8), floating("f16", np.float16, 16, 11)
F32, F64 = floating("f32", np.float32, 32, 24), floating("f64", np.float64, 64, 53)

INTEGERS = [I4, I8, I16, I32, I64, U4, U8, U16, U32, U64]
# Repeated in proportion to how often each is chosen.
ELEMENTS = [F32] * 10 + [I32] * 4 + [BF16, F16] * 2
ELEMENTS += [I1, I4, U4, I8, U8, I16, U16, U32, I64, U64, F64, F8E4M3FN, F8E5M2]
INDEX_ELEMENTS = [I32] * 6 + [U32, U32, I64, U64, I8, U8, I16, U16]


def tensor(element: Element, dims: Dims = ()) -> str:
    return f"tensor<{''.join(f'{size}x' for size in dims)}{element.mlir}>"


def i64s(numbers: Iterable[int]) -> str:
    items = ", ".join(map(str, numbers))
    return f"array<i64: {items}>" if items else "array<i64>"


def pairs(padding: Sequence[tuple[int, int]]) -> str:
    items = str([list(pair) for pair in padding]) if padding else ""
    return f"dense<{items}> : tensor<{len(padding)}x2xi64>"


@dataclass(eq=False)
class Value:
    element: Element
    data: Array

    def __post_init__(self) -> None:
        self.data = np.array(self.data, self.element.wide.dtype)

    @property
    def dims(self) -> list[int]:
        return list(self.data.shape)

    @property
    def rank(self) -> int:
        return self.data.ndim

    @property
    def type(self) -> str:
        return tensor(self.element, self.dims)

    def to_bytes(self) -> bytes:
        stored = self.data.astype(self.element.dtype)
        return (stored & 15 if self.element.bits == 4 else stored).tobytes()

    def to_json(self) -> dict[str, str]:
        return {"shape": f"{self.element.xla}[{','.join(map(str, self.dims))}]", "bytes": self.to_bytes().hex()}

    def literal(self) -> str:
        if self.data.size == 0:
            return "dense<>"
        if np.isinf(self.data).any():
            return f'dense<"0x{self.to_bytes().hex()}">'
        data = self.data.astype(bool) if self.element is I1 else self.data
        first = data.flat[0]
        return f"dense<{str((first if (data == first).all() else data).tolist()).lower()}>"
