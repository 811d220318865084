"""Runs lowered programs on NumPy arrays, below the dispatcher, so that a test can choose the schedule."""

import enum
import importlib
import math
from dataclasses import dataclass

import numpy as np

from autofuse.frontend.arguments import ArrayInfo
from autofuse.frontend.tracer import trace
from autofuse.frontend.trees import flatten
from autofuse.ir.dtypes import DType
from autofuse.ir.signature import MAX_ALIGNMENT, Layout, Signature
from autofuse.runtime.compiler import compile_program
from autofuse.runtime.modules import load, pack_words

GUARD_BYTES = 256
POISON = 0xFF


def signature_of(arguments, integers=()):
    layouts = (
        Layout(a.shape, tuple(step // a.itemsize for step in a.strides), math.gcd(a.ctypes.data, MAX_ALIGNMENT))
        for a in arguments
        if isinstance(a, np.ndarray)
    )
    return Signature(tuple(layouts), tuple(integers))


def _poisoned(layout, dtype):
    memory = np.full(math.prod(layout.shape) * dtype.itemsize, POISON, np.uint8)
    strides = [step * dtype.itemsize for step in layout.strides]
    return np.ndarray(layout.shape, dtype, memory, 0, strides) if memory.size else np.empty(layout.shape, dtype)


class Use(enum.IntEnum):
    """What kernels may do with an array. The emulator's state.h mirrors it."""

    READ_ONLY = 0
    UPDATED = 1
    OUTPUT = 2  # every byte must be written
    SCRATCH = 3
    FLAG = 4  # threads may race to set it


@dataclass(frozen=True)
class Pointer:
    """An array argument. Kernels get a copy of exactly the bytes that it spans, at the same alignment."""

    array: np.ndarray
    use: Use

    @property
    def span(self):
        """The address of the array's lowest byte, and the number of bytes up to its highest."""
        if not self.array.size:
            return self.array.ctypes.data, 0
        low, high = np.lib.array_utils.byte_bounds(self.array)
        return low, high - low

    @property
    def first(self):
        """The position of element 0 in the span."""
        return self.array.ctypes.data - self.span[0]

    def view(self, memory):
        array = self.array
        return np.ndarray(array.shape, array.dtype, memory, self.first, array.strides) if array.size else array.copy()

    def memory(self, poison):
        """The spanned bytes, poisoned between the elements and wherever a kernel must write first."""
        memory = bytearray([poison]) * self.span[1]
        if self.use not in (Use.OUTPUT, Use.SCRATCH):
            self.view(memory)[...] = self.array
        return memory

    def read_back(self, memory, poison):
        """The array as the kernels left it in `memory`, having checked that they changed no other byte."""
        allowed = self.memory(poison)
        if self.use is not Use.READ_ONLY:
            self.view(allowed)[...] = self.view(memory)
        assert memory == allowed, "a kernel wrote to an input, or between the elements of an array"
        return self.view(memory)


class Call:
    """The words that a program's kernels take, given an array or a scalar for each of the graph's inputs."""

    def __init__(self, program, concrete, arguments, signature=None):
        binding, outputs = program.bind(signature or concrete.signature), concrete.graph.outputs
        updated, layouts = {output.into for output in outputs}, iter(binding.outputs)
        self.blocks = binding.blocks
        self._fault = np.zeros(1, np.int32)
        self._results = [
            _poisoned(next(layouts), output.node.dtype.numpy) if output.into is None else arguments[output.into]
            for output in outputs
        ]
        self.words = [
            *(
                Pointer(value, Use.UPDATED if i in updated else Use.READ_ONLY)
                if isinstance(value, np.ndarray)
                else value
                for i, value in enumerate(arguments)
            ),
            *(Pointer(a, Use.OUTPUT) for a, output in zip(self._results, outputs, strict=True) if output.into is None),
            Pointer(np.empty(binding.scratch_bytes, np.uint8), Use.SCRATCH),
            Pointer(self._fault, Use.FLAG),
            *binding.sizes,
        ]

    def results(self):
        if self._fault.any():
            raise IndexError("a gather was out of range")
        return self._results


def allocate_exactly():
    """Does without guard bands and CuPy's pool, which would hide stray accesses from compute-sanitizer."""
    global GUARD_BYTES
    GUARD_BYTES = 0
    importlib.import_module("cupy").cuda.set_allocator(None)


def run_natively(program, concrete, arguments, device, signature=None, threads=3):
    """Like `tests.emulator.emulate`, but compiled for `device` and run on it, between guard bands."""
    xp = importlib.import_module("cupy") if device.is_gpu else np
    call, band = Call(program, concrete, arguments, signature), bytes([POISON]) * GUARD_BYTES
    words, copies = [], []
    for word in call.words:
        if isinstance(word, Pointer):
            lead = band + band[: word.span[0] % MAX_ALIGNMENT]
            memory = xp.array(np.frombuffer(lead + word.memory(POISON) + band, np.uint8))
            copies.append((word, lead, memory))
            word = (memory.data.ptr if device.is_gpu else memory.ctypes.data) + len(lead) + word.first
        words.append(word)
    module = load(program, compile_program(program, device, cache=False))
    module.launch(pack_words(words), call.blocks, 0 if device.is_gpu else threads)
    for pointer, lead, memory in copies:
        after = bytearray(memory.tobytes())
        assert after.startswith(lead) and after.endswith(band), "a kernel wrote outside its arrays"
        values = pointer.read_back(after[len(lead) : len(after) - len(band)], POISON)
        if pointer.use is not Use.READ_ONLY:
            pointer.array[...] = values
    module.unload()
    return call.results()


def traced(function, arguments):
    """The graph of a call on NumPy arrays and scalars, the value of each of its inputs, and their signature."""

    def describe(a):
        if not isinstance(a, np.ndarray):
            return None
        return ArrayInfo(DType(a.dtype.name), *signature_of([a]).layouts[0][:2], a.ctypes.data)

    leaves, structure = flatten((tuple(arguments), {}))
    result = trace(function, structure, leaves, describe)
    values = (*leaves, *result.captured, *result.example_scalars)
    inputs = [values[source] for source in result.sources]
    return result.graph, inputs, signature_of(inputs, (values[source] for source in result.integers))
