"""Reports out-of-range gathers on the GPU without waiting for it.

A kernel raises a flag in page-locked host memory, and every later launch looks at the flags first.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import warnings
import zlib
from collections import defaultdict

from autofuse.runtime.cuda import beside_capture, on_device, runtime_api

_FLAGS = 64
_FLAG_BYTES = 4
_ALL_CLEAR = bytes(_FLAGS * _FLAG_BYTES)

boards: list[ctypes.Array[ctypes.c_char]] = []
"""One for each GPU that has run a gather."""
_owners: defaultdict[int, set[str]] = defaultdict(set)


def gather_error(name: str) -> IndexError:
    return IndexError(f"An index was out of range in {name}.")


def flag_address(name: str, gpu: int) -> int:
    """The flag for the kernels of the function called `name`."""
    flag = zlib.crc32(name.encode(errors="replace")) % _FLAGS
    _owners[flag].add(name)
    return ctypes.addressof(_board(gpu)) + flag * _FLAG_BYTES


def raise_pending() -> None:
    """Raises IndexError if a kernel has raised its flag since the last time."""
    for board in boards:
        if board.raw != _ALL_CLEAR:
            flags = memoryview(board).cast("B").cast("i")
            raised = [flag for flag in range(_FLAGS) if flags[flag]]
            for flag in raised:
                flags[flag] = 0
            names = " or ".join(sorted(name for flag in raised for name in _owners[flag]))
            raise gather_error(f"an earlier GPU call of {names}, whose results are invalid")


@functools.cache
def _board(gpu: int) -> ctypes.Array[ctypes.c_char]:
    runtime = runtime_api()
    with on_device(gpu), beside_capture():
        address = runtime.hostAlloc(len(_ALL_CLEAR), runtime.hostAllocMapped)
    board = (ctypes.c_char * len(_ALL_CLEAR)).from_address(address)
    board.raw = _ALL_CLEAR
    boards.append(board)
    return board


@atexit.register
def _warn_of_unreported() -> None:
    try:
        raise_pending()
    except IndexError as error:
        warnings.warn(str(error), RuntimeWarning, stacklevel=1)
