"""Element types."""

from __future__ import annotations

import re
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np


class DType(Enum):
    BOOL = "bool"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT8_E4M3FN = "float8_e4m3fn"
    FLOAT8_E5M2 = "float8_e5m2"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    def __str__(self) -> str:
        return self.value

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if not hasattr(np, self.value):
            import ml_dtypes  # noqa: F401  (teaches NumPy the name; slow to import)
        dtype: np.dtype[Any] = np.dtype(self.value)
        return dtype

    @cached_property
    def itemsize(self) -> int:
        bits = re.search(r"\d+", self.value)
        return int(bits[0]) // 8 if bits else 1

    @cached_property
    def kind(self) -> str:
        """One of "b", "i", "u" and "f". NumPy's own answer for bfloat16 is "V"."""
        return "f" if "float" in self.value else self.value[0]

    @cached_property
    def compute(self) -> DType:
        """The type that holds a value between operations: narrow floats are carried as float32."""
        return DType.FLOAT32 if self.kind == "f" and self.itemsize < 4 else self

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value."""
        if self.kind in "iu":
            info = np.iinfo(self.numpy)
            return int(info.min), int(info.max)
        return (False, True) if self.kind == "b" else (-np.inf, np.inf)

    def convert(self, value: float) -> bool | int | float:
        """The Python number that `value` becomes in this type's compute type. Integers wrap; infinity saturates."""
        if self.kind in "iu":
            low, high = self.limits
            if isinstance(value, float) and np.isinf(value):
                return int(high if value > 0 else low)
            return int((int(value) - low) % (high - low + 1) + low)
        with np.errstate(over="ignore"):
            converted: bool | float = self.compute.numpy.type(value).item()
        return converted
