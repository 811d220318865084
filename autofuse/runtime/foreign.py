"""Arrays that kernels cannot take as they are: other libraries' DLPack arrays, and NumPy's oddly stored ones."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from autofuse.frontend.trees import flatten, unflatten
from autofuse.runtime import dlpack
from autofuse.runtime.errors import ArgumentError
from autofuse.runtime.extras import import_cuda
from autofuse.runtime.libraries import is_addressable, library_of

_DLPACK_CUDA = (2, 13)  # kDLCUDA and kDLCUDAManaged


def is_foreign(value: Any) -> bool:
    return hasattr(type(value), "__dlpack__") and library_of(value) is None


def adopt(value: Any) -> Any:
    """`value` if a call can take it as it is, or else a NumPy or CuPy array with its contents."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and not is_addressable(value):
        copy = value.astype(value.dtype.newbyteorder("="))
        copy.flags.writeable = False  # an update in place would be lost
        return copy
    if not is_foreign(value):
        return value
    view = import_cuda("cupy").from_dlpack if value.__dlpack_device__()[0] in _DLPACK_CUDA else dlpack.to_numpy
    try:
        return view(value)
    except (BufferError, RuntimeError, TypeError) as error:
        raise ArgumentError(f"This {type(value).__name__} cannot be read through DLPack: {error}") from error


def hand_back(result: Any, originals: Sequence[Any], adopted: Sequence[Any]) -> Any:
    """The result of a call on `adopted` values, in the array type of the first array among the `originals`."""
    arguments = {id(new): old for old, new in zip(originals, adopted, strict=True)}
    first = next(old for old, new in zip(originals, adopted, strict=True) if library_of(new))
    from_dlpack = getattr(_namespace(first), "from_dlpack", None) if is_foreign(first) else None

    def restored(leaf: Any) -> Any:
        if id(leaf) in arguments:
            return arguments[id(leaf)]
        array = np.asarray(leaf) if isinstance(leaf, np.generic) else leaf
        return from_dlpack(dlpack.exportable(array)) if from_dlpack and library_of(array) else leaf

    leaves, structure = flatten(result)
    return unflatten(structure, map(restored, leaves))


def _namespace(array: Any) -> Any:
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    return sys.modules.get(type(array).__module__.partition(".")[0])
