"""A schedule in the hands of a user."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from autofuse import codegen
from autofuse.api.cases import Case
from autofuse.errors import ScheduleError
from autofuse.ir.concretize import Concrete, concretize
from autofuse.ir.device import Device
from autofuse.ir.graph import Graph
from autofuse.ir.schedule import Schedule
from autofuse.ir.signature import Signature
from autofuse.runtime.binary import Usage
from autofuse.runtime.function import TracedFunction
from autofuse.runtime.kernels import Compiled
from autofuse.runtime.selection import Lookup, database_changed
from autofuse.store.records import Best, Problem


class HandSchedule(Schedule):
    """Has every primitive, and can be printed, compiled and stored. `describe()` lists the names that steps take."""

    def __init__(self, name: str, function: Callable[..., Any], case: Case, concrete: Concrete, device: Device) -> None:
        super().__init__(concrete, device)
        self._name, self._function, self._case = name, function, case

    def loop_nest(self) -> str:
        return codegen.loop_nest(self)

    @property
    def source(self) -> str:
        """The CUDA or C text, prelude included."""
        return codegen.lower(self).source

    def compile(self) -> ScheduledFunction:
        """The function under the steps so far. Compiling CUDA needs no GPU."""
        snapshot = Schedule.from_json(self.concrete, self.device, self.to_json())
        return ScheduledFunction(self._name, self._function, Compiled(snapshot))

    def store(self, db: str | os.PathLike[str] | None = None) -> None:
        """Makes this the exact record for its shape and device, in place of any other, until tuning beats it."""
        from autofuse.store.store import Store

        graph, signature = self._case.trace.graph, self._case.signature
        code = Compiled(Schedule.from_json(concretize(graph, signature), self.device, self.to_json()))
        best = Best(
            self.to_json(),
            str(codegen.VERSION),
            moved_bytes=code.concrete.moved_bytes,
            registers=max((kernel.registers for kernel in code.binary().usage.values()), default=None),
        )
        problem = Problem(self._name, graph, signature, self.device, list(self._case.values()))
        Store(None if db is None else os.fspath(db)).offer(problem, best, replace=True)
        database_changed()

    def __str__(self) -> str:
        """The steps as Python, with the loops that they give as a comment."""
        return f"{super().__str__()}\n{textwrap.indent(self.loop_nest(), '# ', lambda line: True)}".lstrip()


@dataclass(frozen=True, kw_only=True)
class Found(Lookup):
    """What `fn.lookup` returns."""

    new_schedule: Callable[[Concrete, Device], HandSchedule] = field(repr=False, compare=False)

    @property
    def schedule(self) -> HandSchedule:
        """A copy to print, edit or store. Editing it changes nothing that runs."""
        schedule = self.new_schedule(self.code.concrete, self.code.device)
        schedule.kernels, schedule.steps = list(self.code.schedule.kernels), list(self.code.schedule.steps)
        return schedule


class ScheduledFunction:
    """A function that always runs one list of steps. For another shape or layout they are proved again."""

    def __init__(self, name: str, function: Callable[..., Any], code: Compiled) -> None:
        self._name, self._code = name, code
        self._traced = TracedFunction(name, function, self._code_for_call)
        self.source = code.program.source
        self.usage: dict[str, Usage] = code.binary().usage
        """Registers and local memory of each CUDA kernel."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._traced.call(args, kwargs)

    def _code_for_call(self, graph: Graph, signature: Signature, device: Device, inputs: Sequence[Any]) -> Compiled:
        code = self._code
        if device.target != code.device.target:
            raise ScheduleError(
                f"This schedule of {self._name} is for {code.device.target!r}, but the arrays are on "
                f"{device.target!r}. Move them, or schedule with the other target."
            )
        if graph.key != code.concrete.traced.key:
            raise ScheduleError(
                f"With these arguments {self._name} has another graph than the one that was scheduled. "
                "Pass the same dtypes and ranks, or make a new schedule."
            )
        if (signature, device) == (code.concrete.signature, code.device):
            return code
        return Compiled(Schedule.from_json(concretize(graph, signature), device, code.schedule.to_json()))
