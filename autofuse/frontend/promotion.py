"""NumPy 2's dtype rules. NumPy itself answers, with float16 standing in for the narrow floats that it lacks."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from autofuse.errors import TraceError
from autofuse.frontend.array import Array
from autofuse.frontend.scalar import Scalar
from autofuse.ir.dtypes import DType

_BY_NAME = {element.value: element for element in DType}
_HALF = np.dtype(np.float16)

Kind = Any  # a dtype, or the class int or float for a Python number, which is weak: it adapts to the other operands


def is_supported(dtype: np.dtype[Any]) -> bool:
    return _element(dtype) is not None


def element_of(dtype: Any) -> DType:
    """Anything that NumPy accepts as a dtype, or its name."""
    element = (_BY_NAME.get(dtype) if isinstance(dtype, str) else None) or _element(np.dtype(dtype))
    if not element:
        raise TraceError(f"the dtype {np.dtype(dtype)} is not supported. Use bool, an integer or a real floating type")
    return element


def float_info(dtype: np.dtype[Any]) -> Any:
    """`finfo` of any float. Importing ml_dtypes can take most of a second, so only its own dtypes do."""
    return (np if issubclass(dtype.type, np.floating) else importlib.import_module("ml_dtypes")).finfo(dtype)


def kind_of(operand: Any) -> Kind:
    if isinstance(operand, Array):
        return operand.dtype
    value = operand.example if isinstance(operand, Scalar) else operand
    if isinstance(value, np.generic | bool | complex):
        return element_of(type(value)).numpy
    return int if isinstance(value, int) else float


def is_weak(kind: Kind) -> bool:
    return isinstance(kind, type)


def common_element(*kinds: Kind) -> DType:
    result = np.result_type(*(kind() if is_weak(kind) else _as_known(kind) for kind in kinds))
    return _restored(result, kinds)


def loop_elements(ufunc: np.ufunc, kinds: Sequence[Kind], dtype: Any, casting: Any) -> list[DType]:
    """The dtypes of the operands and results of the loop that NumPy would run."""
    options: dict[str, Any] = {"casting": casting}
    deciding = kinds
    if dtype is not None:
        deciding = [element_of(dtype).numpy]
        options["signature"] = (None,) * ufunc.nin + (_as_known(deciding[0]),) * ufunc.nout
    loop = ufunc.resolve_dtypes((*map(_as_known, kinds), *[None] * ufunc.nout), **options)
    return [_restored(dtype, deciding) for dtype in loop]


def require_castable(source: DType, target: DType, casting: Any) -> None:
    if source is not target and not np.can_cast(_as_known(source.numpy), _as_known(target.numpy), casting):
        raise TypeError(f"cannot cast from {source} to {target} with casting rule {casting!r}")


@cache
def _element(dtype: np.dtype[Any]) -> DType | None:
    return _BY_NAME.get(dtype.name) if dtype.isnative else None


def _is_narrow(kind: Kind) -> bool:
    element = None if is_weak(kind) else _element(kind)
    return element is not None and element.compute is not element


def _as_known(kind: Kind) -> Kind:
    return _HALF if _is_narrow(kind) else kind


def _restored(result: np.dtype[Any], kinds: Sequence[Kind]) -> DType:
    """Two different narrow floats meet in float32, as neither holds the other."""
    narrow = set(filter(_is_narrow, kinds))
    if result != _HALF or not narrow:
        return element_of(result)
    return element_of(*narrow) if len(narrow) == 1 else DType.FLOAT32
