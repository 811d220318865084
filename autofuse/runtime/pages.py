"""Large results on the host, where faulting in fresh memory takes longer than the kernel that fills it."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable
from typing import Any

import numpy as np

LARGE_BYTES = 2**18
HUGE_BYTES = 2**22  # from where NumPy asks for huge pages by itself
_CACHE_LINE = 64

_madvise = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("madvise", ctypes.CDLL(None))
)


def aligned_array(size: int, new: Callable[..., Any], strides: tuple[int, ...]) -> Any:
    """`new(buffer, offset, strides)` at the start of a cache line, so that no vector store straddles two."""
    buffer = np.empty(size + _CACHE_LINE, np.uint8)
    return new(buffer, -buffer.ctypes.data % _CACHE_LINE, strides)


def tensor_on_huge_pages(size: int, new: Callable[[], Any]) -> Any:
    """`new()`, whose `size` bytes Linux may back with huge pages. PyTorch's allocator does not ask for them."""
    tensor = new()
    lead = -tensor.data_ptr() % mmap.PAGESIZE
    _madvise(tensor.data_ptr() + lead, size - lead, mmap.MADV_HUGEPAGE)
    return tensor
