"""Loads cubins and launches their kernels through CuPy's driver bindings."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from autofuse.runtime.extras import import_cuda

if TYPE_CHECKING:
    from autofuse.codegen import Program
    from autofuse.runtime.binary import Binary

_MAX_WORDS = 4096  # no device takes more than 32 KiB of kernel arguments
_PORTABLE_CLUSTER = 8
_ALLOW_LARGER_CLUSTERS = 14  # CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED


# These two are what `cupy.cuda.driver` and `cupy.cuda.runtime` re-export. They import much faster than the rest
# of CuPy, which CuPy 14.2 then loads anyway at the first driver call.
def driver_api() -> Any:
    return import_cuda("cupy_backends.cuda.api.driver")


def runtime_api() -> Any:
    return import_cuda("cupy_backends.cuda.api.runtime")


@functools.cache
def primary_context(index: int) -> int:
    """The context that CuPy, PyTorch and every other user of the CUDA runtime share on one device."""
    bindings = import_cuda("cuda.bindings.driver")  # CuPy can only get at it by changing the current device
    bindings.cuInit(0)
    status, context = bindings.cuDevicePrimaryCtxRetain(index)
    driver_api().check_status(int(status))
    return int(context)


@contextlib.contextmanager
def on_device(index: int) -> Iterator[None]:
    """Makes a device current in this thread, then puts back what was."""
    context, driver = primary_context(index), driver_api()
    previous = driver.ctxGetCurrent()
    driver.ctxSetCurrent(context)
    try:
        yield
    finally:
        # A new thread has no context, which the runtime reads as device 0. Keeping that one speeds up later calls.
        if previous or index:
            driver.ctxSetCurrent(previous)


@contextlib.contextmanager
def beside_capture() -> Iterator[None]:
    """Lets this thread allocate and load during a graph capture, as a function's first call may have to."""
    bindings = import_cuda("cuda.bindings.driver")
    _, mode = bindings.cuThreadExchangeStreamCaptureMode(bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        bindings.cuThreadExchangeStreamCaptureMode(mode)


class _Frame:
    """Room for a launch's words, and the table of their addresses that the driver takes."""

    def __init__(self) -> None:
        words = ctypes.create_string_buffer(8 * _MAX_WORDS)
        first = ctypes.addressof(words)
        self.words = memoryview(words).cast("B")
        self._addresses = (ctypes.c_uint64 * _MAX_WORDS)(*range(first, first + len(words), 8))
        self.table = ctypes.addressof(self._addresses)


_idle_frames: list[_Frame] = []
"""A launch releases the GIL, so each borrows a frame for itself."""


class CudaModule:
    """A program's kernels on one device.

    They stay loaded until `unload`, even if this object is dropped: a captured CUDA graph may still launch them.
    """

    def __init__(self, program: Program, binary: Binary, index: int) -> None:
        driver = driver_api()
        self._current_context, self._launch = driver.ctxGetCurrent, driver.launchKernel
        self._index, self._context = index, primary_context(index)
        self._kernels: list[tuple[int, int, int, int]] = []
        with on_device(index), beside_capture():
            self._handle = driver.moduleLoadData(binary.image)
            for position, kernel in enumerate(program.kernels):
                function = driver.moduleGetFunction(self._handle, kernel.name)
                if kernel.shared_bytes:
                    attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                    driver.funcSetAttribute(function, attribute, kernel.shared_bytes)
                if kernel.cluster > _PORTABLE_CLUSTER:
                    driver.funcSetAttribute(function, _ALLOW_LARGER_CLUSTERS, 1)
                self._kernels.append((position, function, kernel.threads, kernel.shared_bytes))

    def launch(self, words: bytes, blocks: Sequence[int], stream: int, /) -> None:
        """Queues the kernels in order on `stream`, a raw handle of the module's device."""
        if self._current_context() != self._context:
            with on_device(self._index):
                return self.launch(words, blocks, stream)
        try:
            frame = _idle_frames.pop()
        except IndexError:
            frame = _Frame()
        frame.words[: len(words)] = words
        for position, function, threads, shared_bytes in self._kernels:
            if blocks[position]:
                self._launch(function, blocks[position], 1, 1, threads, 1, 1, shared_bytes, stream, frame.table, 0)
        _idle_frames.append(frame)

    def unload(self) -> None:
        """Frees the kernels, which must have finished."""
        with on_device(self._index):
            driver_api().moduleUnload(self._handle)
        self._kernels = []
