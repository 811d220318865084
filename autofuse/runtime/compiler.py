"""A program to native code, for either target."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from autofuse.runtime import cc, nvrtc
from autofuse.runtime.binary import Binary
from autofuse.runtime.binary_cache import cached

if TYPE_CHECKING:
    from autofuse.codegen import Program
    from autofuse.ir.device import Device


def compile_program(program: Program, device: Device, *, cache: bool = True) -> Binary:
    """Compiles `program`. CUDA compiles for `device` anywhere; C compiles for the processor it runs on.

    A search passes `cache=False`, so that its losers do not crowd out the kernels in use.

    Raises:
        CompileError: the compiler rejected the source, or there is no C compiler.
        DeviceError: NVRTC is not installed.
    """
    if program.target == "cuda":
        build = partial(nvrtc.compile_cuda, program.source, program.options, device.capability)
    else:
        build = partial(cc.compile_c, program.source, program.options)
    return cached("\0".join([find_compiler(device), *program.options, program.source]), build) if cache else build()


def find_compiler(device: Device) -> str:
    """Loads the native compiler, or raises if there is none. Returns what tells its binaries from another's."""
    return f"{nvrtc.identity()} sm_{device.capability}" if device.is_gpu else cc.identity()
