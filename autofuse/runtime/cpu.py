"""Loads compiled C and runs it."""

from __future__ import annotations

import _ctypes
import ctypes
import tempfile
import weakref
from collections.abc import Sequence

from autofuse.runtime.binary import Binary

_openmp_users: list[CpuModule] = []
"""The first module that uses OpenMP. Holding it keeps the OpenMP runtime loaded under its idle threads."""


class CpuModule:
    """A program's shared library, which is unloaded when this object is dropped."""

    def __init__(self, binary: Binary) -> None:
        with tempfile.NamedTemporaryFile(prefix="autofuse-", suffix=".so") as file:
            file.write(binary.image)
            file.flush()
            library = ctypes.CDLL(file.name)
        self._run = library.run
        self._run.argtypes = [ctypes.c_char_p, ctypes.c_int]
        self._run.restype = None
        self._close = weakref.finalize(self, _ctypes.dlclose, library._handle)
        self._close.atexit = False  # a daemon thread may still be inside the library
        if not _openmp_users and hasattr(library, "omp_pause_resource_all"):
            _openmp_users.append(self)

    def launch(self, words: bytes, blocks: Sequence[int], threads: int, /) -> None:
        """Runs the kernels to the end on `threads` threads, without the GIL."""
        self._run(words, threads)

    def unload(self) -> None:
        """Frees the library now. The module must not be launched again."""
        if self not in _openmp_users:
            self._close()
