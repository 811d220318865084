"""Wraps lowered kernels into one translation unit: signatures, memory layout and, for C, the parallel loops."""

from __future__ import annotations

from collections.abc import Sequence

from autofuse.codegen.loops import Array, LoopKernel
from autofuse.codegen.printer import Printer
from autofuse.codegen.program import OPTIONS, Launch, Program
from autofuse.codegen.spelling import extent_text, magnitude, storage_type
from autofuse.errors import ScheduleError
from autofuse.ir.buffers import Buffer
from autofuse.ir.concretize import Concrete
from autofuse.ir.device import Device
from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent, ceil_div, product, tidy
from autofuse.ir.graph import Gather, Input
from autofuse.ir.signature import MAX_ALIGNMENT

SCRATCH_ALIGNMENT = 256
_FROM_WORD = {"double": "af_double_from_word({})", "int64_t": "{}"}


def assemble(concrete: Concrete, device: Device, kernels: Sequence[LoopKernel]) -> Program:
    unit = _Unit(concrete, device, kernels)
    launches = tuple(map(unit.kernel, kernels))
    if not device.is_gpu:
        unit.entry_point(kernels)
    wide_vectors = ("-mprefer-vector-width=512",) if not device.is_gpu and device.vector_bytes == 64 else ()
    return Program(
        device.target,
        "\n".join(unit.out.lines) + "\n",
        launches,
        any(isinstance(node, Gather) for node in concrete.graph.nodes),
        tuple((buffer.shape, buffer.strides) for buffer in unit.outputs),
        unit.scratch_bytes,
        concrete.sizes,
        OPTIONS[device.target] + wide_vectors,
    )


def _lay_out_scratch(kernels: Sequence[LoopKernel]) -> tuple[dict[Buffer, Extent], Extent]:
    """Offsets and the total. A buffer takes the place of a dead one of its size."""
    used = [[a.buffer for a in kernel.arrays if a.buffer and a.buffer.role == "scratch"] for kernel in kernels]
    last_use = {buffer: number for number, buffers in enumerate(used) for buffer in buffers}
    sizes = {
        buffer: tidy(ceil_div(product([*buffer.shape, buffer.dtype.itemsize]), SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT)
        for buffer in last_use
    }
    offsets: dict[Buffer, Extent] = {}
    free: dict[Extent, list[Extent]] = {size: [] for size in sizes.values()}
    total: Extent = 0
    for number, buffers in enumerate(used):
        for buffer in (buffer for buffer in buffers if buffer not in offsets):
            if free[sizes[buffer]]:
                offsets[buffer] = free[sizes[buffer]].pop()
            else:
                offsets[buffer], total = total, tidy(total + sizes[buffer])
        for buffer in (buffer for buffer in buffers if last_use[buffer] == number):
            free[sizes[buffer]].append(offsets[buffer])
    return offsets, total


class _Unit:
    def __init__(self, concrete: Concrete, device: Device, kernels: Sequence[LoopKernel]) -> None:
        self.concrete, self.device, self.out = concrete, device, Printer(device.is_gpu)
        self.outputs = [write.buffer for write in concrete.writes if write.buffer.role == "output"]
        self.offsets, self.scratch_bytes = _lay_out_scratch(kernels)

    def kernel(self, kernel: LoopKernel) -> Launch:
        out, threads = self.out, kernel.thread.extent
        parameters = [f"{kind} {name}" for kind, name in self._words({array.name for array in kernel.written})]
        if self.device.is_gpu:
            cluster = f"__cluster_dims__({kernel.cluster}, 1, 1) " if kernel.cluster > 1 else ""
            bounds = f"{threads}, {kernel.occupancy}" if kernel.occupancy else threads
            out.line(f'extern "C" __global__ void {cluster}__launch_bounds__({bounds})')
            head = f"{kernel.name}({', '.join(parameters)})"
        else:
            head = f"static void {kernel.name}({', '.join(parameters)}, int64_t block)"
        with out.block(head):
            for size in self.concrete.sizes:
                out.line(f"const {out.counter_type(size.high)} {size} = {size}_word;")
            if self.device.is_gpu:
                out.line(f"const {out.counter_type(magnitude(kernel.block.extent))} block = blockIdx.x;")
                out.line("const int thread = threadIdx.x;")
            for loop, (_, value) in kernel.bound.items():
                out.line(f"const {out.counter_type(magnitude(loop.extent))} {loop} = {out.index(value)};")
            shared_bytes = self._pointers(kernel)
            out.statements(kernel.body)
        out.line("")
        return Launch(kernel.name, kernel.block.extent, threads, kernel.cluster, shared_bytes)

    def entry_point(self, kernels: Sequence[LoopKernel]) -> None:
        out = self.out
        with out.block("void run(const int64_t* words, int threads)"):
            words = [
                _FROM_WORD.get(kind, "(void*){}").format(f"words[{number}]")
                for number, (kind, _) in enumerate(self._words(set()))
            ]
            for size, word in zip(reversed([*self.concrete.sizes]), reversed(words), strict=False):
                out.line(f"const int64_t {size} = {word};")
            for kernel in kernels:
                if kernel.block.extent != 1:
                    out.line("#pragma omp parallel for num_threads(threads) schedule(static)")
                with out.block(f"for (int64_t block = 0; block < {extent_text(kernel.block.extent)}; block++)"):
                    out.line(f"{kernel.name}({', '.join(words)}, block);")

    def _words(self, written: set[str]) -> list[tuple[str, str]]:
        """The type and the name of each parameter."""

        def pointer(name: str, dtype: DType) -> tuple[str, str]:
            return f"{'' if name in written else 'const '}{storage_type(dtype)}* __restrict__", name

        return [
            *(
                pointer(node.name, node.dtype)
                if isinstance(node, Input)
                else ("double" if node.dtype.kind == "f" else "int64_t", node.name)
                for node in self.concrete.graph.inputs
            ),
            *(pointer(buffer.name, buffer.dtype) for buffer in self.outputs),
            ("char* __restrict__", "scratch"),
            ("int32_t* __restrict__", "fault"),
            *(("int64_t", f"{size}_word") for size in self.concrete.sizes),
        ]

    def _pointers(self, kernel: LoopKernel) -> int:
        """Declares the scratch and shared arrays, and returns the bytes of shared memory."""

        def declare(array: Array, base: str, offset: Extent) -> None:
            kind = f"{storage_type(array.dtype)}*"
            self.out.line(f"{kind} const {array.name} = ({kind})({base} + {extent_text(offset)});")

        shared_bytes = 0
        for array in kernel.arrays:
            if array.memory == "shared":
                declare(array, "af_shared_memory()", shared_bytes)
                shared_bytes += -(-array.size * array.dtype.itemsize // MAX_ALIGNMENT) * MAX_ALIGNMENT
            elif array.buffer in self.offsets:
                declare(array, "scratch", self.offsets[array.buffer])
        if shared_bytes > self.device.shared_bytes:
            raise ScheduleError(
                f"{kernel.name} needs {shared_bytes} bytes of shared memory and {self.device.name} has "
                f"{self.device.shared_bytes}. Use smaller tiles, or compute its reductions at an inner loop."
            )
        return shared_bytes
