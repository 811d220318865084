"""Turns a candidate into native code. This runs in Ray workers, which need neither the user's file nor a device."""

from __future__ import annotations

import contextlib
import hashlib
import json
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from autofuse.codegen import Program
from autofuse.errors import AutofuseError, ScheduleError
from autofuse.ir.concretize import Concrete, concretize
from autofuse.ir.device import Device
from autofuse.ir.schedule import Schedule
from autofuse.ir.serialize import graph_from_json, graph_to_json
from autofuse.ir.signature import Signature
from autofuse.runtime.binary import Binary
from autofuse.runtime.compiler import compile_program
from autofuse.space import Proposal, propose, seeds
from autofuse.store.records import Choices, Json, Status
from autofuse.tuner.problem import Problem

Options = tuple[int | str | bool, ...]


@dataclass(frozen=True)
class Job:
    """A problem on one device, as it travels to a worker."""

    graph: str  # JSON
    signature: Signature
    device: Device

    @staticmethod
    def of(problem: Problem, device: Device) -> Job:
        return Job(json.dumps(graph_to_json(problem.graph)), problem.signature, device)


@dataclass(frozen=True)
class Build:
    """How far a candidate got. Only an `OK` one has code."""

    status: Status
    error: str | None = None
    knobs: Mapping[str, Options] = field(default_factory=dict)
    choices: Choices = field(default_factory=dict)  # the value that each knob took, defaults included
    steps: Json = None
    digest: str | None = None
    program: Program | None = None
    binary: Binary | None = None

    @property
    def registers(self) -> int | None:
        return max((usage.registers for usage in self.binary.usage.values()), default=None) if self.binary else None

    @property
    def local_bytes(self) -> int | None:
        return max((usage.local_bytes for usage in self.binary.usage.values()), default=None) if self.binary else None

    @property
    def shared_bytes(self) -> int | None:
        if self.program is None or self.program.target != "cuda":
            return None
        return max((kernel.shared_bytes for kernel in self.program.kernels), default=0)


def wake() -> None:
    """Makes a worker import the compiler."""


def seeds_for(job: Job) -> list[Choices]:
    return [dict(choices) for choices in seeds(_concrete(job), job.device)]


def build(job: Job, choices: Choices, steps: Json = None, seen: frozenset[str] = frozenset()) -> Build:
    """Replays `steps`, or else proposes with `choices`. A program whose digest is in `seen` is not compiled."""
    result = Build(Status.OK, choices=choices)
    try:
        proposal = _schedule(job, choices, steps)
        schedule, knobs = proposal.schedule, proposal.knobs
        options = {name: knob.options for name, knob in knobs.items()}
        result = replace(result, knobs=options, choices={name: knob.value for name, knob in knobs.items()})
        program = proposal.program
        digest = hashlib.sha256(f"{program.body}{program.kernels}".encode()).hexdigest()[:16]
        if digest in seen:
            return replace(result, status=Status.DUPLICATE, digest=digest)
        result = replace(result, steps=schedule.to_json(), digest=digest, program=program)
        return replace(result, binary=compile_program(program, job.device, cache=False))
    except ScheduleError as error:
        return replace(result, status=Status.ILLEGAL, error=str(error))
    except AutofuseError as error:
        return replace(result, status=Status.COMPILE_ERROR, error=str(error))
    except Exception:  # a bug in the compiler: it is reported with the trial, and the search goes on
        return replace(result, status=Status.COMPILE_ERROR, error=traceback.format_exc(limit=-4))


def _schedule(job: Job, choices: Choices, steps: Json) -> Proposal:
    """Replayed steps have knobs only while `choices` still lead to them."""
    if steps is None:
        return propose(_concrete(job), job.device, choices)
    replayed = Schedule.from_json(_concrete(job), job.device, steps)
    with contextlib.suppress(ScheduleError):
        proposal = propose(_concrete(job), job.device, choices)
        if proposal.schedule.to_json() == replayed.to_json():
            return proposal
    return Proposal(replayed, {})


@lru_cache(maxsize=32)
def _concrete(job: Job) -> Concrete:
    return concretize(graph_from_json(json.loads(job.graph)), job.signature)
