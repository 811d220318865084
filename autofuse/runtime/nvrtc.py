"""CUDA text to a cubin. Needs no GPU.

CuPy's own compiler is not used: it needs a driver, and it flushes denormals whatever the options say.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

from autofuse.errors import CompileError
from autofuse.runtime.binary import Binary, Usage
from autofuse.runtime.errors import DeviceError
from autofuse.runtime.extras import INSTALL_CUDA, import_cuda


def identity() -> str:
    """Changes whenever the same source and options could give another binary."""
    return "nvrtc {}.{}".format(*_version())


def compile_cuda(source: str, options: Sequence[str], capability: int) -> Binary:
    """Compiles for one compute capability, such as 90. Releases the GIL meanwhile."""
    flags = [f"--gpu-architecture=sm_{capability}", "--std=c++17", "--ptxas-options=--verbose", *options]
    if _version() >= (12, 9):
        flags.append("--no-cache")  # NVRTC's own cache starts the driver, and a hit has no report
    nvrtc = _bindings()
    program = _result(nvrtc.nvrtcCreateProgram(source.encode(), b"autofuse.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        report = log.rstrip(b"\0").decode(errors="replace")
        if status:
            raise CompileError(f"{identity()} rejected the generated CUDA for sm_{capability}:\n{report[:4000]}")
        return Binary(_fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), _parse_usage(report))
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _parse_usage(report: str) -> dict[str, Usage]:
    def figure(pattern: str, section: str) -> int:
        found = re.search(pattern, section)
        return int(found[1]) if found else 0  # ptxas leaves out what is zero

    _, *parts = re.split(r"Compiling entry function '(\w+)'", report)
    return {
        name: Usage(
            registers=figure(r"Used (\d+) registers", section),
            local_bytes=figure(r"(\d+) bytes stack frame", section),
            static_shared_bytes=figure(r"(\d+) bytes smem", section),
        )
        for name, section in zip(parts[::2], parts[1::2], strict=True)
    }


def _bindings() -> Any:
    return import_cuda("cuda.bindings.nvrtc")


@functools.cache
def _version() -> tuple[int, int]:
    try:
        _, major, minor = _bindings().nvrtcVersion()
    except RuntimeError as error:  # the bindings load the library at their first call
        raise DeviceError(f"NVRTC, the CUDA compiler, is not installed.\n{INSTALL_CUDA}") from error
    return major, minor


def _fetch(program: Any, get_size: Any, get_bytes: Any) -> bytes:
    buffer = bytearray(_result(get_size(program)))
    _result(get_bytes(program, buffer))
    return bytes(buffer)


def _result(returned: tuple[Any, ...]) -> Any:
    """The bindings return (status, value)."""
    if returned[0]:
        raise CompileError(f"NVRTC failed with {returned[0].name}.")
    return returned[-1]
