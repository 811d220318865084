"""Turns a record back into a schedule and its generated code. It needs no device and compiles nothing."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from autofuse.codegen import Program, loop_nest, lower
from autofuse.errors import ScheduleError
from autofuse.ir.concretize import concretize
from autofuse.ir.schedule import Schedule
from autofuse.space import Proposal, propose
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
            schedule = Schedule.from_json(concrete, problem.device, record.steps)
            choices = all_choices(problem, record) if isinstance(record, Best) else record.choices
            return Replay(problem, schedule, choices, lower(schedule))
        proposal = propose(concrete, problem.device, (record and record.choices) or {})
        return Replay(problem, proposal.schedule, _values(proposal), proposal.program)


def all_choices(problem: Problem, best: Best) -> Choices | None:
    """Its choices with the defaults filled in, if they still lead to its steps."""
    if best.choices is not None:
        with suppress(ScheduleError):
            proposal = propose(concretize(problem.graph, problem.signature), problem.device, best.choices)
            if rows.encode(proposal.schedule.to_json()) == rows.encode(best.steps):
                return _values(proposal)
    return best.choices


def _values(proposal: Proposal) -> Choices:
    return {name: knob.value for name, knob in proposal.knobs.items()}
