"""A kernel bound to one signature: all that is left for a call is to allocate, pack and launch."""

from __future__ import annotations

import ctypes
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

from autofuse.ir.graph import Graph, Parameter
from autofuse.ir.signature import Signature
from autofuse.runtime import faults
from autofuse.runtime.kernels import Compiled
from autofuse.runtime.libraries import Gpu, Library

Launch = Callable[[Sequence[Any]], list[Any]]
"""Takes an address or a number for each graph input. Returns new arrays for the outputs without `into`."""


def bind_launch(name: str, graph: Graph, signature: Signature, code: Compiled, library: Library, gpu: Gpu) -> Launch:
    """Compiles and loads `code` if that is still to do. `name` is for error messages."""
    binding = code.program.bind(signature)
    fresh = [output.node.dtype for output in graph.outputs if output.into is None]
    allocators = [library.allocator(dtype, layout, gpu) for dtype, layout in zip(fresh, binding.outputs, strict=True)]
    output_count, blocks, sizes = len(fresh), tuple(binding.blocks), tuple(binding.sizes)
    if binding.scratch_bytes:
        allocators.append(library.scratch_allocator(binding.scratch_bytes, gpu))

    inputs = "".join("d" if isinstance(node, Parameter) and node.dtype.kind == "f" else "q" for node in graph.inputs)
    null_scratch = "" if binding.scratch_bytes else "8x"
    pack = struct.Struct(f"={inputs}{len(allocators)}q{null_scratch}q{len(sizes)}q").pack
    launch, address, queue, call = code.module(gpu).launch, library.address, library.queue(gpu), operator.call
    may_fault = code.program.may_fault
    flag = faults.flag_address(name, gpu) if may_fault and gpu is not None else 0

    def run(words: Sequence[Any], flag: int = flag) -> list[Any]:
        if gpu is not None:
            faults.raise_pending()
        arrays = list(map(call, allocators))
        launch(pack(*words, *map(address, arrays), flag, *sizes), blocks, queue())
        return arrays[:output_count]

    def run_checked(words: Sequence[Any]) -> list[Any]:
        fault = ctypes.c_int32()
        outputs = run(words, ctypes.addressof(fault))
        if fault.value:
            raise faults.gather_error(name)
        return outputs

    return run_checked if may_fault and gpu is None else run
