"""Lowering: schedule -> stages -> loop IR -> CUDA or C text."""

from __future__ import annotations

from autofuse.codegen.arrange import arrange
from autofuse.codegen.frame import Frame
from autofuse.codegen.loops import LoopKernel
from autofuse.codegen.numerics import Numerics
from autofuse.codegen.outline import outline
from autofuse.codegen.program import Binding, Program
from autofuse.codegen.regions import partition_vector_loops
from autofuse.codegen.scalarize import scalarize
from autofuse.codegen.unit import assemble
from autofuse.ir.kernel import Kernel
from autofuse.ir.nest import Mode
from autofuse.ir.schedule import Schedule

__all__ = ["VERSION", "Binding", "Program", "loop_nest", "lower", "lower_to_loops"]

VERSION = 1  # raise it when generated code changes enough to make stored timings stale


def lower(schedule: Schedule) -> Program:
    """Raises ScheduleError if the schedule asks for more than the device has."""
    return assemble(schedule.concrete, schedule.device, lower_to_loops(schedule))


def loop_nest(schedule: Schedule) -> str:
    return "\n\n".join(map(outline, lower_to_loops(schedule)))


def lower_to_loops(schedule: Schedule) -> list[LoopKernel]:
    concrete, kernels = schedule.concrete, schedule.kernels
    written = set(concrete.arrays)
    for kernel in kernels:
        assert all(read.buffer in written for read in kernel.accesses if not read.is_write), "kernels are out of order"
        written.update(write.buffer for write in kernel.writes)
        written.update(buffer for partial in kernel.partials.values() for buffer in partial.buffers)
    numerics = Numerics(concrete.graph, is_gpu=any(kernel.device.is_gpu for kernel in kernels))
    return [_lower_kernel(f"kernel{number}", kernel, numerics) for number, kernel in enumerate(kernels)]


def _lower_kernel(name: str, kernel: Kernel, numerics: Numerics) -> LoopKernel:
    frame = Frame(kernel)
    body = arrange(frame, scalarize(frame, numerics))
    if not frame.is_gpu:
        body = partition_vector_loops(body)
    written = {frame.array_of(write.buffer) for write in kernel.writes}
    cluster = kernel.nest.count(Mode.CLUSTER)
    return LoopKernel(
        name, frame.block, frame.thread, cluster, kernel.occupancy, frame.bound_loops(), frame.arrays, written, body
    )
