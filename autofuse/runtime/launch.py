"""A kernel bound to one signature: all that is left for a call is to allocate, pack and launch."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from autofuse.frontend.source import Source
from autofuse.ir.graph import Graph, Parameter
from autofuse.ir.signature import Signature
from autofuse.runtime import faults
from autofuse.runtime.kernels import Compiled
from autofuse.runtime.libraries import Gpu, Library
from autofuse.runtime.modules import pack_words

Launch = Callable[[Sequence[Any]], list[Any]]
"""Takes the words of a call: an address or a number for each value. Returns new arrays for outputs without `into`."""


def bind_launch(
    name: str, graph: Graph, signature: Signature, code: Compiled, library: Library, gpu: Gpu, sources: tuple[int, ...]
) -> Launch:
    """Compiles and loads `code` if that is still to do.

    `sources` holds the position of each graph input among a call's words. `name` is for error messages.
    """
    binding = code.program.bind(signature)
    fresh = [output.node.dtype for output in graph.outputs if output.into is None]
    allocators = [library.allocator(dtype, layout, gpu) for dtype, layout in zip(fresh, binding.outputs, strict=True)]
    if binding.scratch_bytes:
        allocators.append(library.scratch_allocator(binding.scratch_bytes, gpu))
    inputs = "".join("d" if isinstance(node, Parameter) and node.dtype.kind == "f" else "q" for node in graph.inputs)
    pack = struct.Struct(f"={inputs}{len(allocators)}q{'' if binding.scratch_bytes else '8x'}").pack
    may_fault, sizes = code.program.may_fault, pack_words(binding.sizes)
    flag = faults.flag_address(name, gpu) if may_fault and gpu is not None else 0

    bind = _binder(sources, len(fresh), len(allocators), library.ADDRESS, gpu is not None)
    launch: Callable[..., list[Any]] = bind(
        code.module(gpu).launch, pack, pack_words([flag]) + sizes, binding.blocks, library.queue(gpu), *allocators
    )

    def launch_and_check(words: Sequence[Any]) -> list[Any]:
        fault = ctypes.c_int32()
        outputs = launch(words, pack_words([ctypes.addressof(fault)]) + sizes)
        if fault.value:
            raise faults.gather_error(name)
        return outputs

    return launch_and_check if may_fault and gpu is None else launch


@lru_cache(maxsize=1024)
def _binder(sources: tuple[int, ...], outputs: int, allocations: int, address: str, on_gpu: bool) -> Any:
    """Straight-line code, since loops over the arguments would cost as much as the driver's launch."""
    source, arrays = Source(), [f"array{number}" for number in range(allocations)]
    words = [*(f"words[{position}]" for position in sources), *map(address.format, arrays)]
    check = f"    if {source.name(faults.boards)}: {source.name(faults.raise_pending)}()"
    return source.define(
        f"bind(run, pack, flag_and_sizes, blocks, queue, {', '.join(f'new_{array}' for array in arrays)})",
        [
            "def launch(words, flag_and_sizes=flag_and_sizes):",
            *([check] if on_gpu else []),
            *(f"    {array} = new_{array}()" for array in arrays),
            f"    run(pack({', '.join(words)}) + flag_and_sizes, blocks, queue())",
            f"    return [{', '.join(arrays[:outputs])}]",
            "return launch",
        ],
    )
