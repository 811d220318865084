"""Runs a program's real CUDA text on the host, one fiber for each thread, under sanitizers.

Only the prelude's hardware.h is swapped. `EmulationError` reports accesses that are out of bounds or misaligned,
data races, divergent barriers, output bytes that are never written, and results that depend on thread order or
on unwritten memory. The emulator is a test instrument, never a target.
"""

import tempfile
from importlib import resources
from pathlib import Path

from tests.emulator.build import EmulationError, build
from tests.emulator.launch import Launch, launch
from tests.programs import Call

__all__ = ["EmulationError", "emulate"]


def emulate(program, concrete, arguments, signature=None):
    """Returns the graph's outputs, given an array or a scalar for each of its inputs. Updates `into` arrays.

    The arrays keep their real strides and alignment, whatever `signature` (by default the example's) claims.

    Raises:
        IndexError: a gather was out of range.
    """
    call = Call(program, concrete, arguments, signature)
    launches = [
        Launch(blocks, kernel.threads, kernel.cluster, kernel.shared_bytes)
        for kernel, blocks in zip(program.kernels, call.blocks, strict=True)
    ]
    hardware = (resources.files("autofuse.codegen") / "prelude" / "hardware.h").read_text()
    with tempfile.TemporaryDirectory(prefix="autofuse-emulator-") as folder:
        executable = build(program.source, [kernel.name for kernel in program.kernels], Path(folder), hardware)
        launch(executable, program.source, launches, call.words)
    return call.results()
