"""DLPack for the narrow floats, which NumPy neither imports nor exports: they cross as unsigned integers."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from autofuse.ir.dtypes import DType

_UNSIGNED = 1
_NARROW_FLOATS = {4: DType.BFLOAT16, 10: DType.FLOAT8_E4M3FN, 12: DType.FLOAT8_E5M2}  # by DLDataTypeCode
_CODES = {dtype.value: code for code, dtype in _NARROW_FLOATS.items()}
_TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def to_numpy(array: Any) -> np.ndarray[Any, Any]:
    """A view of any DLPack array on the host."""
    relabelled = _Relabelled(array, dict.fromkeys(_NARROW_FLOATS, _UNSIGNED))
    view = np.from_dlpack(relabelled)
    return view.view(_NARROW_FLOATS[relabelled.code].numpy) if relabelled.code in _NARROW_FLOATS else view


def exportable(array: Any) -> Any:
    """What another library's `from_dlpack` can take for one of our results."""
    if isinstance(array, np.ndarray) and array.dtype.name in _CODES:
        return _Relabelled(array.view(f"u{array.itemsize}"), {_UNSIGNED: _CODES[array.dtype.name]})
    return array


class _Relabelled:
    """Exports an array with its type code replaced, and remembers the `code` that it had."""

    def __init__(self, array: Any, replacements: dict[int, int]) -> None:
        self._array, self._replacements = array, replacements
        self.code = -1

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._array.__dlpack__(**options)
        name = _capsule_name(capsule)
        code = ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _TYPE_CODE_OFFSETS[name])
        self.code = code.value
        code.value = self._replacements.get(code.value, code.value)
        return capsule
