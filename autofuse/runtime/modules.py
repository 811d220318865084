"""Launching on raw pointers, the same way for both targets."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import TYPE_CHECKING

from autofuse.runtime.binary import Binary
from autofuse.runtime.cpu import CpuModule
from autofuse.runtime.cuda import CudaModule

if TYPE_CHECKING:
    from autofuse.codegen import Program

Module = CudaModule | CpuModule
"""`module.launch(words, binding.blocks, queue)`, where `queue` is a CUDA stream or a number of CPU threads."""


def load(program: Program, binary: Binary, index: int = 0) -> Module:
    """Loads a compiled program, on the GPU numbered `index` if it is CUDA."""
    return CudaModule(program, binary, index) if program.target == "cuda" else CpuModule(binary)


def pack_words(values: Iterable[int | float]) -> bytes:
    """Kernel arguments: a float as float64; an address, integer or bool as int64."""
    return b"".join(struct.pack("d" if isinstance(value, float) else "q", value) for value in values)
