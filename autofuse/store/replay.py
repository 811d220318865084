"""Turns a record back into a schedule and its generated code. It needs no device and compiles nothing."""

from __future__ import annotations

from dataclasses import dataclass

from autofuse.codegen import Program, loop_nest, lower
from autofuse.ir.concretize import concretize
from autofuse.ir.schedule import Schedule
from autofuse.space import propose
from autofuse.store import rows
from autofuse.store.records import Best, Choices, Problem, Trial


@dataclass(frozen=True)
class Launch:
    kernel: str
    blocks: int
    threads: int
    cluster: int
    shared_bytes: int


@dataclass(frozen=True)
class Replay:
    problem: Problem
    schedule: Schedule
    choices: Choices | None
    program: Program

    @property
    def loop_nest(self) -> str:
        return loop_nest(self.schedule)

    @property
    def launches(self) -> list[Launch]:
        grids = self.program.bind(self.problem.signature).blocks
        return [
            Launch(kernel.name, blocks, kernel.threads, kernel.cluster, kernel.shared_bytes)
            for kernel, blocks in zip(self.program.kernels, grids, strict=True)
        ]


def replay(problem: Problem, record: Best | Trial | None) -> Replay:
    """What this version of the compiler makes of a record; of None, the default schedule.

    Raises:
        StoreError: the record is damaged, or its steps are not legal for this compiler.
    """
    with rows.decoding("This schedule", "does not replay"):
        concrete = concretize(problem.graph, problem.signature)
        if record is not None and record.steps is not None:
            schedule, choices = Schedule.from_json(concrete, problem.device, record.steps), record.choices
        else:
            proposal = propose(concrete, problem.device, (record and record.choices) or {})
            schedule, choices = proposal.schedule, {name: knob.value for name, knob in proposal.knobs.items()}
        return Replay(problem, schedule, choices, lower(schedule))
