"""From the arrays of a call to plain descriptions of them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from autofuse.frontend.arguments import ArrayInfo
from autofuse.ir.device import Device
from autofuse.ir.signature import MAX_ALIGNMENT, Layout
from autofuse.runtime.devices import cpu_device, cuda_device
from autofuse.runtime.errors import ArgumentError
from autofuse.runtime.libraries import NUMPY, Gpu, Library, library_of


def describe(value: Any) -> ArrayInfo | None:
    """None for anything but a NumPy, CuPy or PyTorch array."""
    library = library_of(value)
    return library.describe(value) if library else None


def layout_of(shape: Sequence[int], strides: Sequence[int], address: int = 0) -> Layout:
    """The layout as signatures hold it. Libraries disagree on strides that are never used, so those are made alike."""
    if 0 in shape:
        return Layout.dense(shape)
    canonical = list(strides)
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            canonical[axis] = canonical[axis + 1] * shape[axis + 1] if axis + 1 < len(shape) else 1
    return Layout(tuple(shape), tuple(canonical), math.gcd(address, MAX_ALIGNMENT))


def home_of(name: str, values: Iterable[Any]) -> tuple[Library, Gpu]:
    """The library of the first array among `values`, and the device that all of them are on."""
    homes = [(library, library.gpu(value)) for value in values if (library := library_of(value))]
    places = {"the CPU" if gpu is None else f"GPU {gpu}" for _, gpu in homes}
    if len(places) > 1:
        raise ArgumentError(f"The arrays of {name} are on {' and '.join(sorted(places))}. Move them to one device.")
    return homes[0] if homes else (NUMPY, None)


def device_of(gpu: Gpu) -> Device:
    return cpu_device() if gpu is None else cuda_device(gpu)
